"""Passes the opening that prompts have in common from one newcomer to the next.

In a shared context the first request to start empties all idle slots, so of the newcomers that
start together only one would find the opening there. Instead they read their prompts one after
another. Each takes over the slot of the one before, whose prompt the server first copies to RAM.
"""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from thinkcap_backends.llama_server.lane import Lane
from thinkcap_backends.llama_server.likeness import attracts, is_fetched, shared_length

_REMEMBERED = 4096  # prompts


class Openings:
    """Lines up newcomers on a model that can go back."""

    def __init__(self, lanes: set[Lane]) -> None:
        self._lanes = lanes
        self._line = asyncio.Lock()
        self._answered: deque[int] = deque(maxlen=_REMEMBERED)

    def remember(self, finished: Lane) -> None:
        self._answered.append(finished.key)

    def should_line_up(self, newcomer: Lane) -> bool:
        """Whether another has the same opening, and the prompt would be safe in RAM."""
        # The server copies no prompt to RAM that an earlier turn there begins with.
        if newcomer.rivals or newcomer.key in self._answered:
            return False
        others = self._lanes - {newcomer}
        shared = {other: shared_length(newcomer.prompt, other.prompt) for other in others}
        if is_fetched(max(shared.values(), default=0), len(newcomer.prompt) - 1):
            return False
        company = (other for other in others if self._line.locked() or not other.launched)
        return any(attracts(shared[other], len(other.prompt)) for other in company)

    @asynccontextmanager
    async def line_up(self) -> AsyncIterator[None]:
        """Around the reading of one prompt."""
        async with self._line:
            yield
        # Going to the back of the line waits for the rest, so that all think in the same batches.
        async with self._line:
            pass
