"""Keeps a router from swapping out a model in mid-turn.

A router unloads any model that has no request in flight, as ours has not between two legs. So a
turn may not even ask for a model until there is room for it beside those that turns are using.
"""

import time
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager

COURTESY_SECONDS = 5.0
"""How long a loaded model keeps taking new turns while another model is waited for."""


class Residents:
    """The models on one router that turns are using, and those that turns are waiting for."""

    def __init__(self) -> None:
        self._turns: Counter[str] = Counter()
        self._entered: dict[str, float] = {}
        self._waiting: list[tuple[float, str]] = []

    def admits(self, model: str, capacity: int, loaded: Collection[str] = ()) -> bool:
        """Those that are `loaded` need no room, even if no turn is using them."""
        if len(self._turns) < capacity:
            return True
        present = {*self._turns, *loaded}
        if model not in present:
            return False
        left_out = next((since for since, other in self._waiting if other not in present), None)
        if left_out is None:
            return True
        return time.monotonic() < max(left_out, self._entered.get(model, 0)) + COURTESY_SECONDS

    @contextmanager
    def awaiting(self, model: str) -> Iterator[None]:
        self._waiting.append(entry := (time.monotonic(), model))
        try:
            yield
        finally:
            self._waiting.remove(entry)

    def enter(self, model: str) -> None:
        self._entered.setdefault(model, time.monotonic())
        self._turns[model] += 1

    def leave(self, model: str) -> None:
        self._turns[model] -= 1
        if not self._turns[model]:
            del self._turns[model], self._entered[model]
