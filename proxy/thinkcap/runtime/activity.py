"""The turns that are running, and those that have just ended."""

import asyncio
import time
from collections import Counter, defaultdict, deque
from dataclasses import dataclass
from functools import partial

import structlog

from thinkcap.core.events import Outcome
from thinkcap.runtime.ledger import Ledger
from thinkcap.runtime.metrics import Metrics
from thinkcap.runtime.run import Run
from thinkcap.runtime.usage import Tokens
from thinkcap.turn.transitions import Turn
from thinkcap_backends.errors import Failure

_RECENT = 500

log = structlog.get_logger()


@dataclass(frozen=True)
class Ended:
    """What is remembered of a turn that is over."""

    id: str
    owner: str
    model: str
    seconds: float
    outcome: Outcome | None
    problem: str | None


class Activity:
    """Keeps track of runs, and logs and counts each when it ends."""

    def __init__(self, metrics: Metrics) -> None:
        self.running: dict[Run, asyncio.Task[None]] = {}
        self.recent: deque[Ended] = deque(maxlen=_RECENT)
        self.usage: defaultdict[str, Counter[str]] = defaultdict(Counter)
        """Each key's turns and tokens since the start."""
        self._metrics = metrics
        metrics.gauge("running_turns", "Turns that hold a slot", partial(self._count, False))
        metrics.gauge("queued_turns", "Turns that wait for a slot", partial(self._count, True))

    def _count(self, waiting: bool) -> int:
        return sum(run.waiting == waiting for run in self.running)

    def find(self, owner: str | None, response_id: str) -> list[Run]:
        """With no owner, it looks among those of every key."""
        return [r for r in self.running if r.id == response_id and owner in (None, r.owner)]

    def enter(self, run: Run, task: asyncio.Task[None]) -> None:
        self.running[run] = task
        task.add_done_callback(partial(self._leave, run))

    def _leave(self, run: Run, task: asyncio.Task[None]) -> None:
        del self.running[run]
        if task.cancelled():
            self._record(run, "abandoned")
        elif error := task.exception():
            self._record(run, error.code if isinstance(error, Failure) else Failure.code)
        else:
            self._record(run, None)

    def _record(self, run: Run, problem: str | None) -> None:
        seconds, outcome, ledger = time.monotonic() - run.started, run.outcome, run.ledger
        self.recent.append(Ended(run.id, run.owner, run.model, seconds, outcome, problem))
        spent = _spent(run)
        self.usage[run.owner].update(spent.beyond(run.inherited)._asdict(), turns=1)
        self._metrics.count_tokens(run.owner, spent.beyond(run.inherited))
        names = {
            "id": run.id,
            "key": run.owner,
            "preset": run.preset,
            "resumed": run.inherited.thinking,
        }
        figures = {name: value for name, value in names.items() if value} | spent._asdict()
        if outcome is None:
            log.info("turn", **figures, problem=problem, seconds=round(seconds, 3))
            return
        ledger = ledger or Ledger()
        times = {
            "queue_seconds": ledger.seated_at and ledger.seated_at - run.started,
            "first_token_seconds": ledger.first_token_at and ledger.first_token_at - run.started,
            "cut_seconds": ledger.cut_seconds,
            "seconds": seconds,
        }
        log.info(
            "turn",
            **figures,
            model=run.model,
            mode=outcome.mode,
            cached=outcome.cached_tokens,
            budget=outcome.budget,
            ended_by=outcome.ended_by,
            overrun=outcome.overrun,
            reused=outcome.reused,
            read=outcome.read,
            completion=outcome.completion_tokens,
            finish=outcome.finish,
            legs=ledger.legs,
            probes=outcome.probes,
            probe_tokens=outcome.probe_tokens,
            **{name: value and round(value, 3) for name, value in times.items()},
        )
        if outcome.reread:
            log.warning("read again", id=run.id, tokens=outcome.reread, cause=ledger.reread_cause)
        self._metrics.count_turn(outcome, ledger.cut_seconds, times["queue_seconds"])


def _spent(run: Run) -> Tokens:
    """A turn that failed or was abandoned has cost something too, unless it never began."""
    if run.outcome:
        return Tokens.of(run.outcome)
    if isinstance(run.turn, Turn) and run.turn.completion_tokens:
        return Tokens.of(run.turn)
    return Tokens(thinking=run.thought_tokens)
