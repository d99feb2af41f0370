"""An engine's slots, of which a turn needs one."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager


class Slots:
    """Counts the turns on one engine, and says whether there is room for another."""

    def __init__(self, count: int) -> None:
        self.count = count
        self.on_room: Callable[[], None] = lambda: None
        """Called whenever a turn that was refused might now be admitted."""
        self._free = asyncio.Semaphore(count)

    @property
    def has_room(self) -> bool:
        return not self._free.locked()

    @asynccontextmanager
    async def take(self) -> AsyncIterator[None]:
        """Hold a slot. Turns from the pool's queue never wait here, and any others do in order."""
        try:
            async with self._free:
                yield
        finally:
            self.on_room()
