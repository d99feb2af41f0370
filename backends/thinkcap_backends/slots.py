"""A first-come queue for an engine's slots."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class Slots:
    """Admits a turn when a slot is free and no admitted turn is between two legs.

    Between legs a turn's slot looks idle to llama-server, and a shared system prompt would draw
    the newcomer to that very slot.
    """

    def __init__(self, count: int) -> None:
        self.count = count
        self._holders: set[Ticket] = set()
        self._queue: deque[Ticket] = deque()

    @property
    def taken(self) -> int:
        return len(self._holders)

    @asynccontextmanager
    async def take(self) -> AsyncIterator["Ticket"]:
        ticket = Ticket(self)
        self._queue.append(ticket)
        self.admit()
        try:
            await ticket.admitted.wait()
            yield ticket
        finally:
            if ticket in self._holders:
                self._holders.remove(ticket)
            else:
                self._queue.remove(ticket)
            self.admit()

    def admit(self) -> None:
        if self._queue and self.taken < self.count and all(held.busy for held in self._holders):
            ticket = self._queue.popleft()
            self._holders.add(ticket)
            ticket.admitted.set()


class Ticket:
    def __init__(self, slots: Slots) -> None:
        self._slots = slots
        self.admitted = asyncio.Event()
        self.busy = False

    def set_busy(self, busy: bool) -> None:
        """Say whether the slot is sure to stay occupied while a newcomer arrives."""
        if busy != self.busy:
            self.busy = busy
            self._slots.admit()
