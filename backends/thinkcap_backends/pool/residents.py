"""Keeps a router from swapping out a model in mid-turn.

A router unloads any model that has no request in flight, as ours has not between two legs. So a
turn may not even ask for a model until there is room for it beside those that turns are using.
"""

import time
from collections import Counter
from collections.abc import Collection, Hashable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

COURTESY_SECONDS = 5.0
"""How long a loaded model keeps taking new turns while another model is waited for."""


class Resident(NamedTuple):
    """A model as it is loaded. Under other options it would have to be loaded again."""

    name: str
    options: Hashable = ()


class Residents:
    """The models on one router that turns are using, and those that turns are waiting for."""

    def __init__(self) -> None:
        self._turns: Counter[Resident] = Counter()
        self._entered: dict[Resident, float] = {}
        self._waiting: list[tuple[float, Resident]] = []

    def admits(self, model: Resident, capacity: int, loaded: Collection[str] = ()) -> bool:
        """Those that are `loaded` need no room, even if no turn is using them."""
        if len(self._turns) < capacity:
            return True
        idle = set(loaded).difference(each.name for each in self._turns)

        def is_present(wanted: Resident) -> bool:
            return wanted in self._turns or wanted.name in idle

        if not is_present(model):
            return False
        left_out = next((since for since, other in self._waiting if not is_present(other)), None)
        if left_out is None:
            return True
        return time.monotonic() < max(left_out, self._entered.get(model, 0)) + COURTESY_SECONDS

    @contextmanager
    def awaiting(self, model: Resident) -> Iterator[None]:
        self._waiting.append(entry := (time.monotonic(), model))
        try:
            yield
        finally:
            self._waiting.remove(entry)

    def enter(self, model: Resident) -> None:
        self._entered.setdefault(model, time.monotonic())
        self._turns[model] += 1

    def leave(self, model: Resident) -> None:
        self._turns[model] -= 1
        if not self._turns[model]:
            del self._turns[model], self._entered[model]
