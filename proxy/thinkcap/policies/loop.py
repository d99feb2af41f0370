"""A thought that goes round in a circle."""

from thinkcap.policies.repetition import TokenLoop
from thinkcap.turn.policy import Cut, Policy, TurnView

SHORTEST_RUN = 2048
"""In tokens. A thought may well draft a 20 by 20 grid of zeros, or a hundred equal lines."""


class Loop(Policy):
    """Cuts a thought that ends in the same tokens over and over, with no difference at all."""

    def __init__(self) -> None:
        self._tokens = TokenLoop(SHORTEST_RUN)
        self._found = False

    def fires(self, token: int, now: float) -> bool:
        self._found = self._tokens.fires(token)
        return self._found

    def review(self, turn: TurnView) -> Cut | None:
        return Cut("loop") if self._found else None
