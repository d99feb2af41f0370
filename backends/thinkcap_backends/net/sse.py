"""Server-sent events, as engines write them: one `data:` line each."""


class EventDecoder:
    """Splits a stream into events, however its chunks are cut."""

    def __init__(self, field: bytes = b"data:") -> None:
        """With an empty `field`, every line is an event."""
        self._field = field
        self._unfinished = b""

    def decode(self, chunk: bytes) -> list[bytes]:
        """The payload of every data line that this chunk completes."""
        *lines, self._unfinished = (self._unfinished + chunk).split(b"\n")
        field = self._field
        return [line[len(field) :].strip() for line in lines if line and line.startswith(field)]
