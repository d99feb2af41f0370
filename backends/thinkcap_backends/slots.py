"""What an engine has to share out: its slots, and the cells of a context that they share."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

_LEAST_ROOM = 64  # cells; with fewer, a leg is not worth starting
_SMALLEST_SHARE = 16  # a leg may always ask for this fraction of the context


class Slots:
    """Counts the turns on one engine, and says whether there is room for another."""

    def __init__(self, count: int) -> None:
        self.count = count
        self.cells: int | None = None
        """The size of the context that all slots share. None if each has its own."""
        self.on_room: Callable[[], None] = lambda: None
        """Called whenever a turn that was refused might now be admitted."""
        self.settled = asyncio.Event()
        """Clear while the queue in front of it is handing out room."""
        self.settled.set()
        self.holders: set[Ticket] = set()
        self.emptying: Callable[[], bool] = lambda: not self.holders
        """Whether the engine is idle, or is about to be."""
        self._queue: deque[Ticket] = deque()
        self._changed = asyncio.Event()

    @property
    def taken(self) -> int:
        return len(self.holders)

    def admits(self, tokens: int) -> bool:
        """Whether `take` would return at once for a prompt of this length."""
        return not self._queue and self._has_room(tokens)

    @asynccontextmanager
    async def take(self, tokens: int = 0) -> AsyncIterator["Ticket"]:
        """Hold a slot. Turns from the pool's queue never wait here, and any others do in order."""
        ticket = Ticket(self)
        ticket.cells = tokens + _LEAST_ROOM
        self._queue.append(ticket)
        self.admit()
        try:
            await ticket.admitted.wait()
            yield ticket
        finally:
            if ticket in self.holders:
                self.holders.remove(ticket)
            else:
                self._queue.remove(ticket)
            self.admit()

    def admit(self) -> None:
        """Pass on whatever has become free."""
        while self._queue and self._has_room(self._queue[0].cells - _LEAST_ROOM):
            ticket = self._queue.popleft()
            self.holders.add(ticket)
            ticket.admitted.set()
        self.notify()
        self.on_room()

    def notify(self) -> None:
        self._changed.set()
        self._changed.clear()

    async def changed(self, seconds: float | None = None) -> None:
        """Wait until a holder's state changes, or for `seconds` at most."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._changed.wait()

    def _has_room(self, tokens: int) -> bool:
        if self.cells is None or not self.holders:
            return self.taken < self.count
        if self.taken >= self.count or any(held.paused for held in self.holders):
            return False
        claimed = sum(held.cells + held.lacking for held in self.holders)
        return claimed + tokens + _LEAST_ROOM <= self.cells


class Ticket:
    """One turn's slot, and its claim on the cells of a shared context."""

    def __init__(self, slots: Slots) -> None:
        self._slots = slots
        self.admitted = asyncio.Event()
        self.busy = False
        self.cells = 0
        self.lacking = 0
        """Further cells that it needs soon. Nobody else may claim them."""

    @property
    def paused(self) -> bool:
        return not self.cells

    def set_busy(self, busy: bool) -> None:
        """Say whether the slot is sure to stay occupied while another request arrives."""
        if busy != self.busy:
            self.busy = busy
            self._slots.notify()

    def share(self, length: int) -> int | None:
        """How many tokens a leg after `length` ids may ask for, and still leave others room."""
        cells, count = self._slots.cells, self._slots.count
        return cells and max(cells // count - length, cells // _SMALLEST_SHARE, _LEAST_ROOM)

    async def claim(self, length: int, wanted: int) -> int:
        """Get cells for up to `wanted` tokens after `length` ids, and return for how many.

        With too few left, the turn pauses and gives up all of its own. The engine moves an idle
        slot out of the context, so the other turns can finish.
        """
        slots, self.lacking = self._slots, 0
        if slots.cells is None:
            return wanted
        while claimed := sum(held.cells + held.lacking for held in slots.holders - {self}):
            free = slots.cells - claimed - length
            if free >= min(wanted, _LEAST_ROOM):
                wanted = min(wanted, free)
                break
            if not self.paused:
                self.cells = 0
                slots.notify()
            await slots.changed()
        self.cells = length + wanted
        slots.admit()
        return wanted

    async def give_way(self, needed: Callable[[], bool]) -> None:
        """Do without its cells for as long as others need them, and then get as many again."""
        cells, self.cells = self.cells, 0
        self._slots.notify()
        while needed():
            await self._slots.changed()
        await self.claim(cells, 0)

    def could_hold(self, cells: int) -> bool:
        """Whether the other turns leave that many unclaimed."""
        slots = self._slots
        claimed = sum(held.cells + held.lacking for held in slots.holders - {self})
        return slots.cells is None or claimed + cells <= slots.cells

    def stretch(self, cells: int) -> None:
        """Widen the claim of a leg that cannot pause, as far as cells are free."""
        slots = self._slots
        free = (slots.cells or cells) - sum(held.cells for held in slots.holders - {self})
        self.cells = max(self.cells, min(cells, free))
        self.lacking = max(cells - self.cells, 0)
