"""Server-sent events, as engines write them: one `data:` line each."""


class EventDecoder:
    """Splits a stream into events, however its chunks are cut."""

    def __init__(self) -> None:
        self._unfinished = b""

    def decode(self, chunk: bytes) -> list[bytes]:
        """The payload of every data line that this chunk completes."""
        *lines, self._unfinished = (self._unfinished + chunk).split(b"\n")
        return [line[5:].strip() for line in lines if line.startswith(b"data:")]
