"""Thinks once for each question, and cuts that one thought at every budget."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from thinkcap.commands.tune.results import Arm, Result, Results, Thought
from thinkcap.core import seeds
from thinkcap.core.events import Answer, Event
from thinkcap.core.request import Request, Thinking
from thinkcap.model.markers import Zone
from thinkcap.runtime.driver import Driver
from thinkcap.runtime.service import Service
from thinkcap.turn.limits import Limits
from thinkcap.turn.transitions import Turn
from thinkcap_backends.pool import Lease


@dataclass(frozen=True)
class Plan:
    """What a sweep is to try."""

    arms: Sequence[Arm]
    answer_tokens: int
    seed: int
    model: str | None = None


class Sweep:
    """Runs every arm on every question, and skips what is already recorded."""

    def __init__(
        self, service: Service, plan: Plan, results: Results, progress: Callable[[], object]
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
        for arm in sorted(self._plan.arms, reverse=True):
            if (question, arm) not in results.results:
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
            await Driver(turn, lease, request.sampling, recorder.note).run()
        finally:  # also after Ctrl-C, so that even half a thought is not lost
            if arm.budget and len(recorder.seconds) > (len(known.ids) if known else 0):
                self._results.add(recorder.thought(question))
        assert turn.finish
        return Result(
            question,
            arm.budget,
            arm.wrap_up,
            reply="".join(recorder.reply),
            thinking_tokens=turn.thought_tokens,
            total_tokens=turn.completion_tokens,
            seconds=recorder.elapsed,
            ended_by=turn.ended_by,
            finish=turn.finish,
        )

    async def _begin(
        self, question: str, arm: Arm, thought: Thought | None, lease: Lease
    ) -> tuple[Request, Turn]:
        plan = self._plan
        request = Request(
            [{"role": "user", "content": question}],
            model=plan.model,
            thinking=Thinking(arm.budget, wrap_up=arm.wrap_up, grace=0, loop=False),
            max_tokens=max(arm.budget + plan.answer_tokens, Limits.least_tokens_for(arm.budget)),
            sampling={"seed": seeds.derived(plan.seed, question)},
        )
        setup = await self._service.setup(request, lease.engine)
        setup = replace(setup, terms=replace(setup.terms, budget=arm.budget, deadline=None))
        prompt = await self._service.prompts(setup).build(request, setup.variables)
        if thought:  # a template may hold the date, so today's prompt need not be the same
            prompt = replace(prompt, ids=thought.prompt_ids)
        return request, await setup.turn(prompt)


class _Recorder:
    """Gives a turn as much of a known thought as its budget takes, and notes what it adds."""

    def __init__(self, turn: Turn, known: Thought | None) -> None:
        self.reply: list[str] = []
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
        self.reply += [event.text for event in events if isinstance(event, Answer)]
        if turn.reader.zone is Zone.THOUGHT and not turn.cut_by:
            self.seconds += [self.elapsed] * (turn.completion_tokens - len(self.seconds))

    def thought(self, question: str) -> Thought:
        turn = self._turn
        ids = turn.ids[turn.prompt_tokens :][: len(self.seconds)]
        return Thought(question, list(turn.brief.prompt), ids, self.seconds)
