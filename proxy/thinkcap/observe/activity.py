"""The turns that are running, and those that have just ended."""

import asyncio
from collections import defaultdict
from dataclasses import asdict
from functools import partial

import structlog

from thinkcap.observe.ended import Ended, Trouble
from thinkcap.observe.history import History
from thinkcap.observe.metrics import Metrics
from thinkcap.observe.record import Record
from thinkcap.runtime.ledger import Ledger
from thinkcap.runtime.run import Run
from thinkcap_backends.errors import Bug, Failure

log = structlog.get_logger()


class Activity:
    """Keeps track of runs, and logs and counts each when it ends."""

    def __init__(self, metrics: Metrics, record: Record) -> None:
        self.running: dict[Run, asyncio.Task[None]] = {}
        self.histories: defaultdict[str, History] = defaultdict(History)
        self._metrics, self._record = metrics, record
        self._explained: set[tuple[str, str]] = set()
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
            ended = Ended.of(run, "cancelled" if run.in_background else "abandoned")
        elif error := task.exception():
            failure = error if isinstance(error, Failure) else Bug()
            ended = Ended.of(run, failure.code, Trouble.of(failure))
        else:
            ended = Ended.of(run)
        spent = ended.tokens.beyond(run.inherited)
        self.histories[run.owner].add(ended, spent)
        self._record.add(ended)
        self._metrics.count_tokens(run.owner, spent)
        self._report(run, ended)

    def note_refusal(self, owner: str, route: str, failure: Failure) -> None:
        """For a request that never became a turn."""
        self.histories[owner].refusals.append(Trouble.of(failure, route))

    def _report(self, run: Run, ended: Ended) -> None:
        seconds, outcome, ledger = ended.seconds, run.outcome, run.ledger
        names = {
            "id": run.id,
            "key": run.owner,
            "preset": run.preset,
            "resumed": run.inherited.thinking,
        }
        figures = {name: value for name, value in names.items() if value} | ended.tokens._asdict()
        if outcome is None:
            log.info("turn", **figures, problem=ended.problem, seconds=round(seconds, 3))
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
            budget_from=ended.budget_from,
            ended_by=outcome.ended_by,
            overrun=outcome.overrun,
            reused=outcome.reused,
            read=outcome.read,
            completion=outcome.completion_tokens,
            finish=outcome.finish,
            legs=ledger.legs,
            probes=outcome.probes,
            probe_tokens=outcome.probe_tokens,
            **({"audit": asdict(outcome.audit)} if outcome.audit else {}),
            **{name: value and round(value, 3) for name, value in times.items()},
        )
        if (why := outcome.why_no_probes) and (run.model, why) not in self._explained:
            self._explained.add((run.model, why))
            log.warning(
                "auto makes no probes, and only its limit holds", model=run.model, cause=why
            )
        if ledger.reread:
            log.warning("read again", id=run.id, tokens=ledger.reread, cause=ledger.reread_cause)
        self._metrics.count_turn(outcome, ledger, times["queue_seconds"])
