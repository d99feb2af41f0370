"""How long the legs of one turn are.

Where a stream cannot be stopped cleanly, a live cut waits for the end of its leg, so legs should be
short. But on a hybrid model each leg leaves a checkpoint, and too many would push out those of the
prompt. So a turn has only so many legs to spend, and they grow just enough to reach its limit.
"""

import math

from thinkcap_backends.llama_server.checkpoints import KEPT

LONGEST_LEG = 2040
"""Unless checkpoints are scarce. A stream gets slower with each token of its leg."""
HURRIED_SECONDS = 1.5
_FOR_THE_ANSWER = 6  # checkpoints, for the cut, a call and the next prompt's primer
_ONCE_FULL = 16  # in a long conversation the oldest are being dropped anyway
_FOR_A_MESSAGE = 3  # checkpoints at most, which is what the first leg of a seeded turn is charged
_LAST_RESORT = 3  # legs
_FOR_A_PROBE = 2  # checkpoints: where the thought pauses, and where its paragraph ends


class Pacing:
    """Spends the checkpoints that one turn's prompt has left free."""

    def __init__(self, used: int | None, *, lasting: bool, seeded: bool = False) -> None:
        """`used` counts the conversation's checkpoints, and is None if the model needs none."""
        self._spare: float = math.inf
        self._for_later_turns = 0.0
        self._flat_rate = _FOR_A_MESSAGE if seeded else None
        if used is not None:
            self._spare = _ONCE_FULL if used > KEPT else KEPT - used - _FOR_THE_ANSWER
            # The next prompt frees this turn's checkpoints only if it leaves the thinking out.
            self._for_later_turns = max(self._spare * 2 // 3, 0) if lasting else 0

    def spend(self, checkpoints: int) -> None:
        self._spare -= self._flat_rate or checkpoints
        self._flat_rate = None

    @property
    def probes(self) -> float:
        """How many the turn can still afford, and yet reach its limit afterwards."""
        return max(self._spare - self._for_later_turns - _LAST_RESORT, 0) / _FOR_A_PROBE

    def length(self, made: int, limit: int, *, usual: int, hurried: int | None) -> int:
        """For a leg that may make `limit` tokens after `made`. Both wishes are in tokens."""
        length = _stretched(usual, made, limit, self._spare if self._spare > 0 else _LAST_RESORT)
        if hurried and (legs := self._spare - self._for_later_turns) > 0:
            # A remainder of less than half a leg is not worth a checkpoint of its own.
            wish = limit if limit < 1.5 * hurried else hurried
            length = min(length, _stretched(wish, made, limit, legs))
        return length


def _stretched(wish: int, made: int, limit: int, legs: float) -> int:
    """The wish, or more if that many legs, each longer by the same factor, need it to be."""
    start = max(made, wish)
    needed = math.ceil(start * ((1 + limit / start) ** (1 / legs) - 1))
    return min(max(wish, needed), limit)
