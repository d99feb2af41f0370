"""Runs one turn's legs on llama-server, so that each extends what its slot holds."""

import math
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from thinkcap_backends.engines.llama_server.choices import SharedChoice
from thinkcap_backends.engines.llama_server.client import BLANK, NO_PARSER
from thinkcap_backends.engines.llama_server.drain import CONTROLLED, Drain
from thinkcap_backends.engines.llama_server.ending import Spotter, can_force, with_ending
from thinkcap_backends.engines.llama_server.pacing import TAIL, Pacing, worth_waiting_for
from thinkcap_backends.engines.llama_server.stream import Stream
from thinkcap_backends.engines.llama_server.traffic import SeatState
from thinkcap_backends.errors import ContextFull
from thinkcap_backends.leg import Json, Leg, LegReport, Tokens
from thinkcap_backends.sampling import logit_biases

if TYPE_CHECKING:
    from thinkcap_backends.engines.llama_server.engine import LlamaServer

_ONE_BATCH = 2048
_REPLY_FIELDS = ["index", "tokens", "stop", "id_slot", "tokens_predicted", "timings"]
_CROWDED = (
    "a turn with a similar prompt shared its context on llama-server: give each slot its own with "
    "--parallel, and leave /slots on"
)
_AS_TEXT = "llama-server takes a prompt with images or sounds only as text"
_RAM_TOO_SMALL = (
    "llama-server moved the turn out of its slot and could not keep it in RAM: raise its "
    "--cache-ram, or give each slot a context of its own with --parallel"
)


class ServerSeat:
    """One turn's slot on a llama-server."""

    def __init__(self, engine: "LlamaServer", state: SeatState, controlled: bool) -> None:
        self.report = LegReport()
        self.on_progress: Callable[[int, int], None] | None = None
        self._engine = engine
        self._state = state
        self._controlled = controlled
        self._has_media = engine.projector is not None and min(state.prompt) < 0
        self._pacing = Pacing()
        self._stream: Stream | None = None
        self._cached = 0
        """How many ids the slot held when the last request ended."""
        self._abandoned: int | None = None
        """The `n_predict` of the last request, if it was hung up on."""

    @property
    def spare_probes(self) -> float:
        return self._pacing.probes

    @property
    def why_no_probes(self) -> str | None:
        return _AS_TEXT if self._has_media else _CROWDED if self._avoids_gaps else None

    @property
    def _avoids_gaps(self) -> bool:
        """With media, a further request would send the thought as text, and every file again."""
        return self._has_media or self._engine.traffic.is_crowded(self._state)

    def longest_ending(self, sampling: Mapping[str, Any]) -> float:
        """Without the control route, a live cut would have a hybrid model read such a leg again."""
        engine = self._engine
        if not can_force(sampling):
            return 0
        if self._controlled or engine.habits.rewinds or self._avoids_gaps:
            return math.inf
        return worth_waiting_for(engine.seconds_per_token, sampling)

    def stop(self) -> None:
        if self._stream:
            self._stream.stopping = True

    def close(self) -> None:
        # A request for one token leaves its bare prompt in the slot, which `_may_crash` must know.
        if self._state.limit == 1 or self._cached == len(self._state.prompt):
            self._engine.bare_prompts.append(self._cached)

    async def generate(self, leg: Leg) -> AsyncGenerator[Tokens, None]:
        lost_ids = bool(self.report.loss) and self._abandoned is None
        async with self._engine.choices.join(leg) as choice:
            earlier = await self._prepare(leg, follows=bool(choice and choice.index))
            try:
                if self._is_a_tail(leg, lost_ids):
                    yield await self._fetch(replace(leg, limit=min(leg.limit, TAIL)))
                    return
                stream = await self._plan(leg, shared=bool(choice))
                async with aclosing(self._run(stream, leg, choice)) as batches:
                    async for tokens in batches:
                        yield tokens
            finally:
                for report in reversed(earlier):
                    self.report.include(report)
        if leg.aside:  # The next leg does not need whatever a probe has lost.
            self.report.loss = None

    async def _prepare(self, leg: Leg, *, follows: bool) -> list[LegReport]:
        """Wait until the leg may start, and have the server read what has to come before it."""
        engine, state, primers = self._engine, self._state, list[Sequence[int]]()
        if self._abandoned is not None:
            await engine.slot_released(self._abandoned)
        if opens := not state.admitted:
            state.has_gaps, state.admitted = not leg.final, follows
        if opens and not follows:
            await engine.traffic.admit(state)
            # An old build's chat route leaves no checkpoint there, and a primer can crash it.
            if (
                engine.habits.checkpoints
                and engine.has_control
                and leg.sampling.get("cache_prompt", True)
            ):
                primers = [
                    leg.ids[:length] for length in engine.primers.lengths(state, leg.branch_points)
                ]
        if not follows and self._may_crash(leg):
            primers.append([*leg.ids[:-1], leg.ids[-1] - 1 if leg.ids[-1] else 1])
        if primers and opens and state.slot is None:
            await engine.traffic.until_others_have_started()
        reports = [await self._read(ids, leg) for ids in primers]
        if opens and engine.habits.checkpoints:
            known = engine.checkpoints.along(leg.ids)
            state.branch_point = max(set(leg.branch_points[-1:]).intersection(known), default=0)
            self._pacing = Pacing.within(known, leg)
        return reports

    def _may_crash(self, leg: Leg) -> bool:
        """An old build aborts if a hybrid model's prompt equals what its slot holds.

        A primer with another last token has it go back to a checkpoint first.
        """
        engine, length = self._engine, len(leg.ids)
        if engine.has_control or not engine.habits.checkpoints:
            return False
        if bare := not self._cached and length in engine.bare_prompts:
            engine.bare_prompts.remove(length)
        return bare or leg.resumes or self._abandoned is not None or length == self._cached

    async def _read(self, ids: Sequence[int], leg: Leg) -> LegReport:
        """The server has to make one token after these ids, but never commits it."""
        primer = Leg(ids, 1, sampling=leg.sampling, media=leg.media)
        async for _ in self._run(Stream(self._engine, self._body(primer)), primer):
            pass
        self.report.loss = None
        return self.report

    def _is_a_tail(self, leg: Leg, lost_ids: bool) -> bool:
        """A stream that ends inside a character loses ids, so a cut's last few are not streamed."""
        at_risk = lost_ids or (leg.exact and leg.limit <= TAIL)
        # Only a stream shows progress through a long prompt.
        quick = len(leg.ids) - self._cached <= _ONE_BATCH
        return at_risk and quick and leg.grammar is None and not (leg.aside or leg.ending)

    async def _plan(self, leg: Leg, *, shared: bool) -> Stream:
        engine, crowded = self._engine, self._avoids_gaps
        drain, stops_at_once = await self._drain_for(leg)
        bearable = worth_waiting_for(engine.seconds_per_token, leg.sampling)
        hurried = None if stops_at_once or leg.horizon else bearable
        made = max(len(leg.ids) - len(self._state.prompt), 0)
        limit = self._pacing.length(leg, made, hurried, crowded=crowded)
        body = self._body(replace(leg, limit=limit)) | (drain.fields if drain else {})
        stream = Stream(engine, body, drain=drain)
        if ending := leg.ending:
            body = with_ending(body, ending, engine.card.vocabulary, not engine.has_control)
            if self._controlled and not shared and await engine.can_control(body["prompt"]):
                body |= CONTROLLED
            bearable += limit - ending.after  # A cut only has to wait for the rest of the thought.
            stream = Stream(engine, body, Spotter(ending, len(leg.ids) - len(body["prompt"])))
        if leg.stoppable and not engine.habits.rewinds:  # Hanging up would cost a re-read.
            stream.most_to_wait_for = bearable if crowded or ending else math.inf
        return stream

    async def _drain_for(self, leg: Leg) -> tuple[Drain | None, bool]:
        """The drain to declare, and whether a stop can be counted on to end the leg at once."""
        engine = self._engine
        if engine.habits.rewinds or leg.ending or not leg.stoppable:
            return None, True
        # A forced token fails the draft and is replayed, so under speculation it is committed.
        if not engine.drain or engine.habits.speculates or leg.sampling.get("ignore_eos"):
            return None, False
        thought = leg.ids[len(self._state.prompt) :]
        fitting = await engine.drain.after(thought, engine.card.vocabulary, engine.client)
        return fitting or engine.drain, fitting is not None

    def _body(self, leg: Leg) -> Json:
        body = {
            **leg.sampling,
            "prompt": list(leg.ids),
            "n_predict": leg.limit,
            "return_tokens": True,
            "chat_parser": NO_PARSER,
            "response_fields": [*_REPLY_FIELDS, "completion_probabilities"],
        }
        if self._cached:
            body["cache_prompt"] = True
        if (slot := self._engine.traffic.slot_to_name(self._state)) is not None:
            body["id_slot"] = slot
        if leg.stop:
            body |= {"stop": leg.stop, "preserved_tokens": self._engine.control_tokens_in(leg.stop)}
        if leg.grammar is not None:
            body["grammar"] = leg.grammar
        if leg.banned:
            body["logit_bias"] = logit_biases(leg)
        return body

    async def _run(
        self, stream: Stream, leg: Leg, choice: SharedChoice | None = None
    ) -> AsyncGenerator[Tokens, None]:
        engine, state, body = self._engine, self._state, stream.body
        self._stream, stream.on_progress = stream, self.on_progress
        self._begin(leg, body, stream.report)
        state.on_its_way = not (choice and choice.index)
        if choice:
            state.should_stay, state.borrowed = True, len(body["prompt"]) if choice.index else 0
        # After this token, the leg's grammar begins to hold its reply.
        last_free = leg.ending.end.ids[-1] if leg.ending and leg.grammar else None
        send = partial(engine.events, leg.media)
        events = choice.events(send, body) if choice else send(body)
        try:
            async with aclosing(stream.run(events)) as arrivals:
                async for batches in arrivals:
                    engine.note_progress(state, len(body["prompt"]), stream.made)
                    for tokens in batches:
                        state.should_stay |= last_free in tokens.ids
                        yield tokens
                    if state.steps_out:
                        break
        finally:
            self._end(leg, body, stream.final)
        if state.steps_out and not stream.final:
            await engine.slot_released(body["n_predict"])
            await engine.client.complete(BLANK)  # Any request moves the idle slots to RAM.
            raise ContextFull("the turns had outgrown the context that they share")

    async def _fetch(self, leg: Leg) -> Tokens:
        engine, patience = self._engine, self._engine.patience(len(leg.ids), leg.media)
        self._begin(leg, body := self._body(leg), LegReport())
        reply = await engine.client.complete(engine.as_sent(body, leg.media), patience)
        self._end(leg, body, reply)
        return Tokens(reply["tokens"], reply.get("completion_probabilities", []))

    def _begin(self, leg: Leg, body: Json, report: LegReport) -> None:
        state, self.report = self._state, report
        state.limit = state.left = body["n_predict"]
        state.cells, state.has_gaps = len(leg.ids), not leg.final or state.limit < leg.limit
        state.should_stay = leg.grammar is not None and not leg.ending
        state.running, state.borrowed = not self._cached, 0
        self._engine.traffic.note_request(state)

    def _end(self, leg: Leg, body: Json, final: Json | None) -> None:
        """Note what a request has done to the cache."""
        engine, state, report, held = self._engine, self._state, self.report, self._cached
        state.running = state.on_its_way = False
        self._abandoned = None if final else body["n_predict"]
        if final:
            report.timings = timings = final["timings"]
            report.reused, report.read = timings["cache_n"], timings["prompt_n"]
            state.slot, state.cells = (
                final["id_slot"],
                len(body["prompt"]) + final["tokens_predicted"] - 1,
            )
            if timings["predicted_n"] >= TAIL:
                engine.seconds_per_token = timings["predicted_ms"] / timings["predicted_n"] / 1e3
        else:
            report.loss = "a request had to be abandoned"
        self._cached = state.cells
        engine.traffic.notify()
        if report.reused is None:
            return
        if report.reused < state.branch_point:  # That checkpoint was gone.
            state.branch_point = 0
            engine.primers.counts_on_ram = False
        if engine.habits.checkpoints and not leg.aside:  # Going back removes those of a probe.
            self._pacing.spend(engine.checkpoints.note(body["prompt"], report.reused))
        if held and engine.cells.size and report.reused < min(held, len(state.prompt)) // 2:
            report.advice = _RAM_TOO_SMALL
