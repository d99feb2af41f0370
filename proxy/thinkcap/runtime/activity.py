"""The turns that are running, and those that have just ended."""

import asyncio
import time
from collections import deque
from dataclasses import dataclass
from functools import partial

import structlog

from thinkcap.core.events import Outcome
from thinkcap.runtime.ledger import Ledger
from thinkcap.runtime.metrics import Metrics
from thinkcap.runtime.run import Run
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
        self._metrics = metrics
        metrics.gauge("running_turns", "Turns that hold a slot", partial(self._count, False))
        metrics.gauge("queued_turns", "Turns that wait for a slot", partial(self._count, True))

    def _count(self, waiting: bool) -> int:
        return sum(run.waiting == waiting for run in self.running)

    def find(self, owner: str, response_id: str) -> list[Run]:
        return [run for run in self.running if (run.owner, run.id) == (owner, response_id)]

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
        if outcome is None:
            thought = run.turn.thought_tokens if run.turn else 0
            log.info(
                "turn", id=run.id, problem=problem, thinking=thought, seconds=round(seconds, 3)
            )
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
            id=run.id,
            model=run.model,
            mode=outcome.mode,
            prompt=outcome.prompt_tokens,
            cached=outcome.cached_tokens,
            thinking=outcome.reasoning_tokens,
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
