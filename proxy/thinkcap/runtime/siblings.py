"""Lets the choices of one request start together, so that an engine can read their prompt once."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager


class Siblings:
    """Counts the choices that are still making their turn."""

    def __init__(self) -> None:
        self._preparing = 0
        self._prepared = asyncio.Event()

    @contextmanager
    def preparing(self) -> Iterator[None]:
        """Nothing in here may wait for another turn."""
        self._preparing += 1
        self._prepared.clear()
        try:
            yield
        finally:
            self._preparing -= 1
            if not self._preparing:
                self._prepared.set()

    async def all_prepared(self) -> None:
        await self._prepared.wait()
