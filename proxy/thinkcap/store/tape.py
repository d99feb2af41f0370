"""The bytes of a stream, which any number of readers may follow from any offset."""

import asyncio
from collections.abc import AsyncGenerator

_KEPT_WHEN_TRIMMED = 256 << 10  # A client may not have received what was last written to it.
_MOST_AT_ONCE = 64 << 10


class Tape:
    """Offsets count from the stream's first byte, even once that has been trimmed away."""

    def __init__(self) -> None:
        self.start = 0
        self.done = False
        self.readers = 0
        self._data = bytearray()
        self._changed = asyncio.Event()

    @property
    def size(self) -> int:
        return len(self._data)

    @property
    def end(self) -> int:
        return self.start + len(self._data)

    def append(self, data: bytes) -> None:
        self._data += data
        self._changed.set()
        self._changed.clear()

    def close(self) -> None:
        self.done = True
        self._changed.set()

    def trim(self) -> None:
        dropped = max(len(self._data) - _KEPT_WHEN_TRIMMED, 0)
        del self._data[:dropped]
        self.start += dropped

    def after(self, mark: bytes) -> int | None:
        found = self._data.find(mark)
        return None if found < 0 else self.start + found + len(mark)

    async def follow(self, offset: int) -> AsyncGenerator[bytes, None]:
        """It raises `LookupError` if the reader falls behind what has been trimmed."""
        self.readers += 1
        try:
            while offset < self.end or not self.done:
                if (index := offset - self.start) < 0:
                    raise LookupError(offset)
                if data := bytes(self._data[index : index + _MOST_AT_ONCE]):
                    offset += len(data)
                    yield data
                else:
                    await self._changed.wait()
        finally:
            self.readers -= 1
