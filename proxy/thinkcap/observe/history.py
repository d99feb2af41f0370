"""What is remembered of one key's latest turns, in memory."""

from collections import Counter, deque

from thinkcap.observe.ended import Ended, Trouble
from thinkcap.runtime.usage import Spent

TURNS, REFUSALS = 20, 10


class History:
    """Each key has its own, so that a busy one cannot push out another's."""

    def __init__(self) -> None:
        self.turns: deque[Ended] = deque(maxlen=TURNS)
        self.refusals: deque[Trouble] = deque(maxlen=REFUSALS)
        self.totals: Counter[str] = Counter()
        """Since the proxy's start."""

    def add(self, ended: Ended, spent: Spent) -> None:
        """`spent` leaves out what a retry took over, which has been counted already."""
        self.turns.append(ended)
        self.totals.update(spent._asdict(), turns=1)
        if outcome := ended.outcome:
            self.totals.update(
                cached=outcome.cached_tokens, reused=outcome.reused or 0, reread=outcome.reread
            )
