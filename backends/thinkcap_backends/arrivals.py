"""Lets turns that reach an idle engine together start together, and so share its batches."""

import asyncio
import math
import time
from collections.abc import Hashable
from contextlib import suppress
from weakref import WeakValueDictionary

from thinkcap_backends.slots import Slots

_TO_RETURN = 0.05  # seconds, for a client that sends its next request as soon as it has its answer
_FOR_EACH_ABSENT = 0.005  # seconds
_LONGEST_ABSENCE = 0.2  # seconds
_TO_PREPARE = 0.15  # seconds, for a prompt to be built
_LONGEST_WAIT = 0.5  # seconds
_GLANCE = 0.01  # seconds


class Arrivals:
    """Watches turns come and go, to tell whether more are about to reach the queue."""

    def __init__(self) -> None:
        self._present: set[Hashable] = set()
        self._preparing: set[Hashable] = set()
        self._stirred_at = -math.inf
        self._crowd = 0
        """The most that have been present since the last lull."""
        self._starts: WeakValueDictionary[Slots, asyncio.Event] = WeakValueDictionary()
        """For each engine at which turns are gathering."""

    def expect(self, turn: Hashable) -> None:
        self._present.add(turn)
        self._preparing.add(turn)
        self._stir()

    def ready(self, turn: Hashable) -> None:
        self._stir()
        self._preparing.discard(turn)

    def leave(self, turn: Hashable) -> None:
        self.ready(turn)
        self._present.discard(turn)

    async def gather(self, slots: Slots) -> None:
        """Wait while the engine has little to do and more turns are on their way."""
        give_up_at = time.monotonic() + _LONGEST_WAIT
        start = self._starts.setdefault(slots, asyncio.Event())
        while slots.emptying() and self._more_to_come(slots) and time.monotonic() < give_up_at:
            with suppress(TimeoutError):
                async with asyncio.timeout(_GLANCE):
                    await start.wait()
            if start.is_set():
                return
        self._starts.pop(slots).set()

    def _more_to_come(self, slots: Slots) -> bool:
        lull = time.monotonic() - self._stirred_at
        returning = len(self._present) < self._crowd and lull < self._time_to_return
        return bool(slots.taken or returning or (self._preparing and lull < _TO_PREPARE))

    @property
    def _time_to_return(self) -> float:
        """The more are absent, the more batches would go half empty without them."""
        absent = self._crowd - len(self._present)
        return min(max(absent * _FOR_EACH_ABSENT, _TO_RETURN), _LONGEST_ABSENCE)

    def _stir(self) -> None:
        now = time.monotonic()
        earlier = self._crowd if now - self._stirred_at < self._time_to_return else 0
        self._crowd, self._stirred_at = max(earlier, len(self._present)), now
