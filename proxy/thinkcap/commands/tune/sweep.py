"""Thinks once for each question, and cuts that one thought at every budget."""

import asyncio
import json
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from thinkcap.commands.tune.questions import request_for
from thinkcap.commands.tune.results import (
    Arm,
    Auto,
    RecordedProbe,
    RecordedThought,
    Result,
    Results,
)
from thinkcap.core import seeds
from thinkcap.core.events import Event
from thinkcap.core.request import Request, Wishes
from thinkcap.dialects.reply import Reply
from thinkcap.model.markers import Zone
from thinkcap.runtime.driver import Driver
from thinkcap.runtime.ledger import Ledger
from thinkcap.runtime.probe import probe, sampled, true_logprobs
from thinkcap.runtime.service import Service
from thinkcap.turn.limits import Limits
from thinkcap.turn.phases import Probing
from thinkcap.turn.probes import SENTENCE_END
from thinkcap.turn.transitions import Turn
from thinkcap_backends.errors import SetupError
from thinkcap_backends.pool.lease import Lease


@dataclass(frozen=True)
class SweepPlan:
    """What a sweep is to try."""

    arms: Sequence[Arm]
    answer_tokens: int
    seed: int
    model: str | None = None


class Sweep:
    """Runs every arm on every question, and skips what is already recorded."""

    def __init__(
        self, service: Service, plan: SweepPlan, results: Results, progress: Callable[[], object]
    ) -> None:
        self._service = service
        self._plan = plan
        self._results = results
        self._progress = progress

    async def run(self, questions: Sequence[str], slots: int) -> None:
        waiting = iter(questions)

        async def work() -> None:
            for question in waiting:
                async with self._service.pool.lease(self._plan.model) as lease:
                    await self._ask(question, lease)

        workers = [asyncio.create_task(work()) for _ in range(slots)]
        try:
            await asyncio.gather(*workers)
        finally:
            for worker in workers:
                worker.cancel()
            await asyncio.gather(*workers, return_exceptions=True)

    async def _ask(self, question: str, lease: Lease) -> None:
        results = self._results
        # Longest first, so that each arm finds its part of the thought in the engine's cache.
        # Probes come last, because going back to the first of them drops the rest from the cache.
        for arm in sorted(self._plan.arms, key=lambda a: (not a.confidence, a), reverse=True):
            if results.is_done(question, arm):
                continue
            if arm.confidence:
                results.add(await self._exit_early(question, arm, lease))
            else:
                results.add(self._uncut(question, arm) or await self._answer(question, arm, lease))
            self._progress()

    def _uncut(self, question: str, arm: Arm) -> Result | None:
        """A thought that ends by itself gives the same reply at every budget that it fits."""
        for other in self._plan.arms:
            known = self._results.results.get((question, other))
            if known and known.ended_by == "model" and known.thinking_tokens < arm.budget:
                return replace(known, budget=arm.budget, wrap_up=arm.wrap_up)
        return None

    async def _answer(self, question: str, arm: Arm, lease: Lease) -> Result:
        known = self._results.thoughts.get(question) if arm.budget else None
        request, turn = await self._begin(question, arm, known, lease)
        recorder = _Recorder(turn, known)
        try:
            await Driver(turn, lease, request.sampling, recorder.note, Ledger()).run()
        finally:  # also after Ctrl-C, so that even half a thought is not lost
            if arm.budget and len(recorder.seconds) > (len(known.ids) if known else 0):
                self._results.add(recorder.thought(question))
        return recorder.result(question, arm)

    async def _exit_early(self, question: str, arm: Arm, lease: Lease) -> Auto:
        """Play the recorded thought to a turn that probes it, and answer only if that exits."""
        results = self._results
        thought = results.thoughts.get(question) or RecordedThought(question, [], [], [])
        request, turn = await self._begin(question, arm, thought if thought.ids else None, lease)
        rejected_tokens = 0
        for at, token in enumerate(thought.ids, 1):
            if turn.cut_by or turn.thought_tokens >= turn.limits.thinking:
                break
            turn.receive([token])
            while SENTENCE_END.search(turn.reader.recent_thought):
                leg, probing = turn.next_leg(), turn.phase
                if not (leg and isinstance(probing, Probing)):
                    break
                made = await self._probe(question, at, probing, request, lease)
                cost = len(leg.ids) - len(turn.ids) + len(made.ids) + 1
                turn.receive_probe(made.ids, made.logprobs)
                rejected_tokens += 0 if turn.cut_by else cost
        if turn.cut_by != "confident":
            plain = results.results[question, replace(arm, confidence=0)]
            return _with_probes(plain, rejected_tokens, arm)
        for other in self._plan.arms:
            same = results.is_done(question, other) and results.results[question, other]
            if same and (same.ended_by, same.thinking_tokens) == (turn.cut_by, turn.thought_tokens):
                return _with_probes(same, 0, arm)
        recorder = _Recorder(turn, None)
        recorder.elapsed = thought.seconds[made.at - 1]
        await Driver(turn, lease, request.sampling, recorder.note, Ledger()).run()
        return _with_probes(recorder.result(question, arm), rejected_tokens, arm)

    async def _probe(
        self, question: str, at: int, probing: Probing, request: Request, lease: Lease
    ) -> RecordedProbe:
        kind, limit = probing.probe.kind, probing.probe.limit
        if known := self._results.probes.get((question, at, kind.value, limit)):
            return known
        sampling = {**request.sampling, "seed": seeds.derived(request.sampling["seed"], at)}
        async with lease.seat(probing.leg.ids) as seat:
            made = await probe(seat, sampled(replace(probing.leg, opens=True), kind, sampling))
        record = RecordedProbe(question, at, made.ids, true_logprobs(made) or [], kind.value, limit)
        self._results.add(record)
        return record

    async def _begin(
        self, question: str, arm: Arm, thought: RecordedThought | None, lease: Lease
    ) -> tuple[Request, Turn]:
        plan = self._plan
        asked = request_for(question)
        request = replace(
            asked,
            model=plan.model,
            thinking=Wishes(
                arm.budget,
                wrap_up=arm.wrap_up,
                grace=0,
                loop=False,
                confidence=arm.confidence or False,
            ),
            max_tokens=max(arm.budget + plan.answer_tokens, Limits.least_tokens_for(arm.budget)),
            sampling={"seed": seeds.derived(plan.seed, question), **asked.sampling},
        )
        setup = await self._service.setup(request, lease.engine)
        setup = replace(setup, terms=replace(setup.terms, budget=arm.budget, deadline=None))
        if request.tools and not setup.profile.traits.syntax:
            raise SetupError("rows with tools need a model whose tool-call syntax is known")
        prompt = await self._service.prompts(setup).build(setup.request, setup.variables)
        if thought:  # a template may hold the date, so today's prompt need not be the same
            prompt = replace(prompt, ids=thought.prompt_ids)
        return request, await setup.turn(prompt)


def _with_probes(result: Result, rejected_tokens: int, arm: Arm) -> Auto:
    fields = vars(replace(result, total_tokens=result.total_tokens + rejected_tokens))
    fields.update(confidence=arm.confidence, all_exits=True)
    return Auto(**fields)


class _Recorder:
    """Gives a turn as much of a known thought as its budget takes, and notes what it adds."""

    def __init__(self, turn: Turn, known: RecordedThought | None) -> None:
        self._reply = Reply()
        self.seconds: list[float] = []
        self._turn = turn
        self._start: float | None = None
        for token, arrived in zip(known.ids, known.seconds, strict=True) if known else ():
            if turn.thought_tokens >= turn.limits.thinking and turn.reader.settled:
                break
            turn.receive([token])
            self.seconds.append(arrived)
        self.elapsed = self.seconds[-1] if self.seconds else 0.0

    def note(self, events: list[Event]) -> None:
        turn, now = self._turn, time.monotonic()
        if self._start is None:
            self._start = now - self.elapsed
        self.elapsed = round(now - self._start, 3)
        for event in events:
            self._reply.add(event)
        if turn.reader.zone is Zone.THOUGHT and not turn.cut_by:
            self.seconds += [self.elapsed] * (turn.completion_tokens - len(self.seconds))

    def result(self, question: str, arm: Arm) -> Result:
        turn, blocks = self._turn, self._reply.whole_blocks
        assert turn.finish
        calls = [{"name": b.name, "arguments": b.text} for b in blocks if b.kind == "call"]
        return Result(
            question,
            arm.budget,
            arm.wrap_up,
            reply=json.dumps(calls, ensure_ascii=False) if calls else self._reply.text("answer"),
            thinking_tokens=turn.thought_tokens,
            total_tokens=turn.completion_tokens,
            seconds=self.elapsed,
            ended_by=turn.ended_by,
            finish=turn.finish,
        )

    def thought(self, question: str) -> RecordedThought:
        turn = self._turn
        ids = turn.ids[turn.prompt_tokens :][: len(self.seconds)]
        return RecordedThought(question, list(turn.brief.prompt), ids, self.seconds)
