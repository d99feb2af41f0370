"""A thought that goes round in a circle."""

from thinkcap.core.events import Reason
from thinkcap.turn.policy import Cut, Policy, Progress


class Loop(Policy):
    """Cuts a thought that ends in the same tokens over and over, with no difference at all."""

    reason: Reason = "loop"

    LONGEST_PERIOD = 1000
    REPEATS = 4
    SHORTEST_RUN = 384  # a 10 by 10 matrix of zeros is shorter
    _CHECK_EVERY = 16
    _CLUE = 128

    def __init__(self) -> None:
        # One character a token, so that the searching is done by `str`.
        self._history = ""
        self._fresh: list[str] = []
        self._found = False

    def review(self, turn: Progress) -> Cut | None:
        return Cut(self.reason) if self._found else None

    def fires(self, token: int, now: float) -> bool:
        self._fresh.append(chr(token % 0x110000))
        if len(self._fresh) < self._CHECK_EVERY:
            return False
        kept = self._history[-self.LONGEST_PERIOD * self.REPEATS :]
        history = self._history = kept + "".join(self._fresh)
        self._fresh.clear()

        clue, end = history[-self._CLUE :], len(history)
        earliest = max(end - self._CLUE - self.LONGEST_PERIOD, 0)
        while (found := history.rfind(clue, earliest, end - 1)) >= 0:
            end = found + len(clue)
            period = len(history) - end
            run = max(self.SHORTEST_RUN, self.REPEATS * period)
            if run <= len(history) and history.endswith(history[-run:-period]):
                self._found = True
                return True
        return False
