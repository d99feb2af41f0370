"""A turn on the upstream's own chat route, for what token ids cannot carry."""

import asyncio
import json
import time
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from thinkcap.core.events import (
    Answer,
    CallArguments,
    CallEnd,
    CallStart,
    Emit,
    Event,
    Logprobs,
    Outcome,
    Progress,
    Reason,
    Thought,
)
from thinkcap.core.jsontext import is_json
from thinkcap.model.prompt.fallback import render
from thinkcap.model.prompt.guard import joiner_for, with_joiners
from thinkcap.policies.deadline import Deadline
from thinkcap.runtime.joiners import JoinerFilter
from thinkcap.runtime.ledger import Ledger
from thinkcap.runtime.setup import Setup
from thinkcap.turn.limits import Limits
from thinkcap_backends.chat_route import ChatRoute, HandedOn
from thinkcap_backends.errors import BrokenStream
from thinkcap_backends.leg import Json
from thinkcap_backends.pool.lease import Lease
from thinkcap_backends.protocol import Chat, Engine

_SLACK = 2  # the server does not say how many tokens were thinking, and a delta is about one
_NO_PROBES = "the request went to the upstream's own chat route"


class NativeTurn:
    """Reads an engine's own chat stream into our events, and works out what its budget did."""

    def __init__(self, setup: Setup, engine: Engine, emit: Emit) -> None:
        self.thought_tokens = 0
        self.limits: Limits | None = None
        self.ledger = Ledger()
        """Only for its times."""
        self._setup = setup
        self._engine = engine
        self._emit = emit
        self._outcome = Outcome(mode="native")
        self._thought: list[str] = []
        self._call: list[str] = []
        self._answering = self._called = self._finished = False
        self._wanted_cut: Reason | None = None

    @property
    def is_thinking(self) -> bool:
        return not self._answering

    @property
    def may_think(self) -> bool:
        return self.is_thinking and self._route.can_cut

    @property
    def _route(self) -> ChatRoute:
        assert self._engine.chat_route
        return self._engine.chat_route

    def cut(self, reason: Reason) -> None:
        self._wanted_cut = self._wanted_cut or reason

    async def run(self, lease: Lease) -> Outcome:
        """The turn waits in the pool's queue, and may end up on another engine."""
        setup, engine = self._setup, self._engine
        seconds = setup.terms.deadline
        chat = await self._guarded()
        rendered = await render(engine, chat)
        prompt_tokens = len(await engine.tokenize([rendered.text]))
        limits = self.limits = setup.limits(prompt_tokens)
        # The chat route cannot pause, so it claims a slot's fair share of a shared context.
        room = prompt_tokens + min(
            limits.max_tokens, engine.card.context // (engine.slots.count + 1)
        )
        await lease.wait_for_room(room)
        self.ledger.seated()
        self._engine = lease.engine
        deadline = None if seconds is None else Deadline(seconds)
        handed_on = self._handed_on(limits, replace(chat, messages=rendered.messages))
        await self._stream(handed_on, room, deadline)
        await self._count_thinking(limits)
        if self._thought and not self._answering and self._outcome.finish == "stop":
            await self._ask_for_the_answer(handed_on, room)
        self._outcome.why_no_probes = None if setup.terms.confidence is None else _NO_PROBES
        self._outcome.warn(*setup.warnings, rendered.warning)
        if limits.grace or limits.floor or (deadline and not self._route.can_cut):
            self._outcome.warn("grace, min_tokens or the deadline could not be handed on")
        return self._outcome

    async def _guarded(self) -> Chat:
        setup, guard = self._setup, self._setup.profile.guard

        def guarded() -> tuple[Any, str | None]:
            messages = list(map(guard.message, setup.request.messages))
            # llama-server cannot be told to call only some tools, so it is shown only those.
            parts = [messages, *guard.value([setup.request.callable_tools, setup.variables])]
            joiner = joiner_for(json.dumps(parts, ensure_ascii=False))
            return with_joiners(parts, joiner) if joiner else parts, joiner

        parts, joiner = await asyncio.to_thread(guarded)
        if joiner:
            self._emit = JoinerFilter(joiner, self._emit, lambda: self._finished).emit
        return Chat(*parts)

    async def _ask_for_the_answer(self, first: HandedOn, room: int) -> None:
        """The model has ended its turn in mid-thought. No chat route goes on from a thought."""
        outcome, spent = self._outcome, self._outcome.completion_tokens
        before = replace(outcome)
        if (left := first.max_tokens - spent) <= 0:
            outcome.finish = "length"
            return
        variables = {**first.variables, "enable_thinking": False}
        await self._stream(replace(first, variables=variables, budget=0, max_tokens=left), room)
        outcome.prompt_tokens, outcome.cached_tokens = before.prompt_tokens, before.cached_tokens
        outcome.completion_tokens += spent
        outcome.ended_by = "eos"

    async def _stream(
        self, handed_on: HandedOn, room: int, deadline: Deadline | None = None
    ) -> None:
        self._finished = False
        async with aclosing(self._route.stream(handed_on, room)) as stream:
            async for chunks in stream:
                events = [event for chunk in chunks for event in self._read(chunk)]
                if self._thought or self._answering:
                    self.ledger.note_tokens(time.monotonic(), thought=self.is_thinking)
                self._emit(events)
                if not self._thought or self._answering or self._outcome.ended_by:
                    continue
                if deadline and deadline.fires(0, time.monotonic()):
                    self.cut(deadline.reason)
                wanted = self._wanted_cut if self._route.can_cut else None
                if wanted and await self._route.cut(chunks[0]["id"]):
                    self._outcome.ended_by = wanted
        if not self._finished:
            raise BrokenStream(self._engine.card.device)

    def _handed_on(self, limits: Limits, chat: Chat) -> HandedOn:
        request = self._setup.request
        sampling = dict(request.sampling)
        if part := request.continues:
            sampling["continue_final_message"] = True if part == "auto" else part
            sampling["add_generation_prompt"] = False
        return HandedOn(
            messages=list(chat.messages),
            variables=chat.variables,
            sampling=sampling,
            stop=request.stop,
            max_tokens=max(limits.max_tokens, 1),
            budget=limits.thinking,
            wrap_up=self._setup.terms.wrap_up,
            tools=list(chat.tools),
            tool_choice=request.tool_choice,
            parallel_calls=request.parallel_calls,
            schema=request.schema,
            grammar=request.grammar,
            fills_context=limits.max_tokens != request.max_tokens,
        )

    def _read(self, chunk: Json) -> list[Event]:
        outcome = self._outcome
        if usage := chunk.get("usage"):
            outcome.prompt_tokens = usage["prompt_tokens"]
            outcome.completion_tokens = usage["completion_tokens"]
            outcome.cached_tokens = (usage.get("prompt_tokens_details") or {}).get(
                "cached_tokens", 0
            )
        if timings := chunk.get("timings"):
            outcome.timings, outcome.cached_tokens = timings, timings.get("cache_n", 0)
        step = chunk.get("prompt_progress")
        if self._setup.hides_cache_counts:
            own = {name: its for name, its in outcome.timings.items() if "predicted" in name}
            outcome.timings, outcome.cached_tokens, step = own, 0, None
        events: list[Event] = []
        if step and "progress" in self._setup.request.reports:
            events.append(
                Progress(step["total"], step["cache"], step["processed"], step["time_ms"])
            )
        for choice in chunk.get("choices", ()):
            events += self._read_delta(choice["delta"])
            if logprobs := choice.get("logprobs"):
                events.append(Logprobs(logprobs["content"]))
            if finish := choice.get("finish_reason"):
                events += self._end_call(cut_short=finish == "length")
                outcome.finish = "stop" if finish == "tool_calls" and not self._called else finish
                self._finished = True
        return events

    def _read_delta(self, delta: Json) -> list[Event]:
        events: list[Event] = []
        if thought := delta.get("reasoning_content"):
            self._thought.append(thought)
            self.thought_tokens += 1
            events.append(Thought(thought))
        if answer := delta.get("content"):
            self._answering = True
            events.append(Answer(answer))
        for call in delta.get("tool_calls") or ():
            function, self._answering = call.get("function", {}), True
            if "name" in function:
                events += self._end_call()
                events.append(CallStart(call["id"], function["name"]))
                self._call = [function["name"]]
            if function.get("arguments"):
                self._call.append(function["arguments"])
                events.append(CallArguments(function["arguments"]))
        return events

    def _end_call(self, *, cut_short: bool = False) -> list[Event]:
        """The server reports a call even if a stop string broke it off. Ours is text then."""
        call, self._call = self._call, []
        if not call:
            return []
        if cut_short or not is_json("".join(call[1:]) or "{}"):
            return [Answer("".join(call))]
        self._called = True
        return [CallEnd()]

    async def _count_thinking(self, limits: Limits) -> None:
        outcome, wrap_up = self._outcome, self._setup.terms.wrap_up
        whole = "".join(self._thought).rstrip()
        thought = whole.removesuffix(wrap_up.strip()).rstrip()
        recount = len(await self._engine.tokenize([thought], continues=True)) if thought else 0
        outcome.reasoning_tokens = min(recount, outcome.completion_tokens)
        if added := whole[len(thought) :]:
            wrap_up_tokens = len(await self._engine.tokenize([added], continues=True))
            rest = outcome.completion_tokens - outcome.reasoning_tokens
            outcome.wrap_up_tokens = min(wrap_up_tokens, rest)
        outcome.budget = limits.thinking
        near = abs(self.thought_tokens - limits.thinking) <= _SLACK
        if thought and not outcome.ended_by:
            outcome.ended_by = limits.reason if thought != whole or near else "model"
        if outcome.ended_by == limits.reason:
            outcome.reasoning_tokens = limits.thinking
        elif self.thought_tokens > limits.thinking + _SLACK:
            outcome.warn("the upstream's own budget did not hold on this model")
