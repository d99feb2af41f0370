"""A thought that goes round in a circle."""

from thinkcap.core.events import Reason
from thinkcap.policies.repetition import TokenLoop
from thinkcap.turn.policy import Cut, Policy, Progress


class Loop(Policy):
    """Cuts a thought that ends in the same tokens over and over, with no difference at all."""

    reason: Reason = "loop"

    LONGEST_PERIOD = TokenLoop.LONGEST_PERIOD
    REPEATS = TokenLoop.REPEATS
    SHORTEST_RUN = 384  # a 10 by 10 matrix of zeros is shorter

    def __init__(self) -> None:
        self._tokens = TokenLoop(self.SHORTEST_RUN)
        self._found = False

    def fires(self, token: int, now: float) -> bool:
        self._found = self._tokens.fires(token)
        return self._found

    def review(self, turn: Progress) -> Cut | None:
        return Cut(self.reason) if self._found else None
