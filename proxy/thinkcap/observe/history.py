"""What is remembered of one key's turns. It is bounded, and holds no prompt or reply."""

import time
from bisect import bisect_left
from collections import Counter, deque
from dataclasses import KW_ONLY, dataclass, field
from typing import Literal, Self

from thinkcap.core.events import Outcome
from thinkcap.runtime.usage import Spent
from thinkcap_backends.errors import EngineError, Failure, Rejected

MINUTES = 60
LENGTHS = (0, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16_384)
_TURNS, _REFUSALS = 500, 10
_LONGEST_MESSAGE = 400

Result = Literal["finished", "cut", "truncated", "failed", "abandoned"]


@dataclass(frozen=True)
class Trouble:
    """A failure, without the traceback that would keep its request in memory."""

    status: int
    code: str
    message: str
    may_quote: bool
    """Whether the message may hold a client's text, which only its own key may read."""
    at: float = field(default_factory=time.time)

    @classmethod
    def of(cls, failure: Failure) -> Self:
        message = str(failure)[:_LONGEST_MESSAGE].encode(errors="replace").decode()
        return cls(
            failure.status, failure.code, message, isinstance(failure, Rejected | EngineError)
        )


@dataclass(frozen=True)
class Ended:
    """What is remembered of a turn that is over."""

    id: str
    owner: str
    model: str
    seconds: float
    outcome: Outcome | None
    problem: str | None
    _: KW_ONLY
    tokens: Spent = field(default_factory=Spent)
    budget: int | None = None
    trouble: Trouble | None = None
    at: float = field(default_factory=time.time)

    @property
    def result(self) -> Result:
        if self.outcome is None:
            return "failed" if self.trouble else "abandoned"
        if self.outcome.finish == "length":
            return "truncated"
        return "finished" if self.outcome.ended_by in (None, "model") else "cut"


class History:
    """Each key has its own, so that a busy one cannot push out another's."""

    def __init__(self) -> None:
        self.turns: deque[Ended] = deque(maxlen=_TURNS)
        self.refusals: deque[Trouble] = deque(maxlen=_REFUSALS)
        self.minutes: dict[int, Counter[str]] = {}
        """The tokens of the turns that ended in each of the last minutes, by Unix minute."""
        # The rest count from the proxy's start.
        self.usage: Counter[str] = Counter()
        self.reading: Counter[str] = Counter()
        self.endings: Counter[str] = Counter()
        self.lengths: Counter[int] = Counter()
        """Thoughts, by their place in `LENGTHS`."""

    def add(self, ended: Ended, spent: Spent) -> None:
        """`spent` leaves out what a retry took over, which has been counted already."""
        self.turns.append(ended)
        self.usage.update(spent._asdict(), turns=1)
        minute = int(ended.at // 60)
        if minute not in self.minutes:
            self.minutes = {m: used for m, used in self.minutes.items() if m > minute - MINUTES}
        self.minutes.setdefault(minute, Counter()).update(spent._asdict())
        if outcome := ended.outcome:
            self.reading.update(
                cached=outcome.cached_tokens, reused=outcome.reused or 0, reread=outcome.reread
            )
            self.endings[outcome.ended_by or "none"] += 1
            self.lengths[bisect_left(LENGTHS, outcome.reasoning_tokens)] += 1
