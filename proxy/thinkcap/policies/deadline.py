"""The longest time that may be spent thinking."""

from thinkcap.core.events import Reason
from thinkcap.turn.policy import Cut, Policy, TurnView


class Deadline(Policy):
    """Counts from the first thinking token, so that a queue or a long prompt takes none of it."""

    reason: Reason = "deadline"

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._start: float | None = None
        self._passed = False

    def fires(self, token: int, now: float) -> bool:
        if self._start is None:
            self._start = now
        self._passed = now - self._start >= self._seconds
        return self._passed

    def review(self, turn: TurnView) -> Cut | None:
        return Cut(self.reason) if self._passed else None
