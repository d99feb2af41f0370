"""The one queue in which every turn waits, whichever engine will take it."""

import asyncio
import time
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

T = TypeVar("T", covariant=True)

_LAST = -1000  # below any key's priority


@dataclass(eq=False)
class Party:
    """The turns of one key, which share its priority and its limit."""

    priority: int = 0
    most_running: int | None = None
    running: set["Place"] = field(default_factory=set)
    served: float = 0
    """When the last of them started."""


@dataclass(eq=False)
class Place:
    """A turn's standing in the queue. Its rank is the only thing that decides order."""

    arrived: float = field(default_factory=time.monotonic)
    party: Party = field(default_factory=Party)
    goes_last: bool = False
    """Behind all others, whatever its priority."""

    @property
    def rank(self) -> tuple[float, ...]:
        """Among equal priorities, the key with the fewest slots is next, and equals take turns."""
        party = self.party
        fairness = len(party.running) - self.running, party.served
        return -self.priority, *fairness, self.arrived

    @property
    def priority(self) -> int:
        return _LAST if self.goes_last else self.party.priority

    @property
    def running(self) -> bool:
        """It stays so while it waits for another engine to stand in."""
        return self in self.party.running

    @property
    def held_back(self) -> bool:
        """By its key's own limit, so that no free slot would help it."""
        most = self.party.most_running
        return most is not None and not self.running and len(self.party.running) >= most

    def start(self) -> None:
        self.party.running.add(self)
        self.party.served = time.monotonic()

    def finish(self) -> None:
        self.party.running.discard(self)


@dataclass(frozen=True)
class Option(Generic[T]):
    """One way to serve a waiting turn."""

    value: T
    ready: bool
    line: Hashable = field(default_factory=object)
    """Among turns that wait for the same line, a later one never overtakes an earlier one."""


@dataclass(eq=False)
class _Waiter:
    place: Place
    options: Callable[[], Iterable[Option[Any]]]
    called: asyncio.Event = field(default_factory=asyncio.Event)


class Queue:
    """Gives each turn, in order, the first of its options that is ready."""

    def __init__(self) -> None:
        self._waiters: list[_Waiter] = []
        self.settled = asyncio.Event()
        """Set whenever every turn for which there is room has taken it."""
        self.settled.set()

    async def wait(self, place: Place, options: Callable[[], Iterable[Option[T]]]) -> T:
        """The caller must take what it is given before it awaits anything else."""
        waiter = _Waiter(place, options)
        self._waiters.append(waiter)
        try:
            while True:
                if head := self._head():
                    if head[0] is waiter:
                        chosen: T = head[1].value
                        return chosen
                    head[0].called.set()
                waiter.called.clear()
                await waiter.called.wait()
        finally:
            self._waiters.remove(waiter)
            self.wake()

    def has_no_room_for(self, place: Place) -> bool:
        """False while room is being handed out, since some of that may be for this turn."""
        return self.settled.is_set() and any(waiter.place is place for waiter in self._waiters)

    def wake(self) -> None:
        """Look at the options again, once the running task has taken or given back its own.

        Any waiter can do the looking. The oldest is mostly next, and then need not call another.
        """
        if self._waiters:
            self.settled.clear()
            self._waiters[0].called.set()
        else:
            self.settled.set()

    def _head(self) -> tuple[_Waiter, Option[Any]] | None:
        awaited: set[Hashable] = set()
        eligible = (waiter for waiter in self._waiters if not waiter.place.held_back)
        for waiter in sorted(eligible, key=lambda each: each.place.rank):
            for option in waiter.options():
                if option.ready and option.line not in awaited:
                    return waiter, option
                awaited.add(option.line)
        self.settled.set()
        return None
