"""Runs one turn's legs on llama-server, so that each extends what its slot holds."""

import math
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from thinkcap_backends.engines.llama_server.choices import SharedChoice
from thinkcap_backends.engines.llama_server.client import BLANK
from thinkcap_backends.engines.llama_server.drain import CONTROLLED, Drain
from thinkcap_backends.engines.llama_server.ending import Spotter, can_force, with_ending
from thinkcap_backends.engines.llama_server.fields import fields_for
from thinkcap_backends.engines.llama_server.hang_ups import until_released
from thinkcap_backends.engines.llama_server.pacing import TAIL, Pacing, worth_waiting_for
from thinkcap_backends.engines.llama_server.state import SeatState, Stage
from thinkcap_backends.engines.llama_server.stream import Stream
from thinkcap_backends.errors import ContextFull
from thinkcap_backends.leg import Ending, Json, Leg, LegReport, Tokens

if TYPE_CHECKING:
    from thinkcap_backends.engines.llama_server.engine import LlamaServer

_ONE_BATCH = 2048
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

    @property
    def spare_probes(self) -> float:
        return self._pacing.probes

    @property
    def why_no_probes(self) -> str | None:
        return _AS_TEXT if self._has_media else _CROWDED if self._avoids_gaps else None

    @property
    def _avoids_gaps(self) -> bool:
        """With media, a further request would send the thought as text, and every file again."""
        return self._has_media or self._engine.traffic.has_a_rival(self._state)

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

    async def generate(self, leg: Leg) -> AsyncGenerator[Tokens, None]:
        # The last stream ended inside a character, so this one may well do so too.
        lost_ids = bool(self.report.loss) and self._state.stage is not Stage.HUNG_UP
        async with self._engine.choices.join(leg) as choice:
            if self._state.stage is Stage.WAITING:
                primed = await self._enter(leg, follows=bool(choice and choice.index))
            else:
                primed = await self._come_back(leg)
            try:
                if self._is_a_tail(leg, lost_ids):
                    yield await self._fetch(replace(leg, limit=min(leg.limit, TAIL)))
                    return
                if leg.ending:
                    stream = await self._plan_with(leg.ending, leg, shared=bool(choice))
                else:
                    stream = await self._plan_without_an_ending(leg)
                async with aclosing(self._run(stream, leg, choice)) as batches:
                    async for tokens in batches:
                        yield tokens
            finally:
                for report in reversed(primed):
                    self.report.include(report)
        if leg.aside:  # The next leg does not need whatever a probe has lost.
            self.report.loss = None

    # Before a leg's own request. These return the reports of the primers that they have sent.

    async def _enter(self, leg: Leg, *, follows: bool) -> list[LegReport]:
        """For a turn's first leg. A choice that `follows` another sends no request of its own."""
        engine, state, primers = self._engine, self._state, list[Sequence[int]]()
        state.has_gaps = not leg.final
        if follows:
            state.stage = Stage.IN_A_GAP
        else:
            primers = await engine.traffic.admit(state, partial(self._first_primers, leg))
        reports = [await self._read(ids, leg) for ids in primers]
        if engine.habits.checkpoints:
            known = engine.checkpoints.along(leg.ids)
            last = max(leg.branch_points, default=0)
            state.branch_point = last if last in known else 0
            self._pacing = Pacing.within(known, leg)
        return reports

    def _first_primers(self, leg: Leg) -> list[Sequence[int]]:
        engine = self._engine
        if engine.crash_guard:  # An old build's chat route leaves no checkpoints for us to match.
            return engine.crash_guard.primers(self._state, leg)
        if engine.habits.checkpoints and leg.sampling.get("cache_prompt", True):
            return [leg.ids[:n] for n in engine.primers.lengths(self._state, leg.branch_points)]
        return []

    async def _come_back(self, leg: Leg) -> list[LegReport]:
        engine, state = self._engine, self._state
        if state.stage is Stage.HUNG_UP:
            await until_released(engine.client, engine.traffic.seats, state.limit)
        primers = engine.crash_guard.primers(state, leg) if engine.crash_guard else []
        return [await self._read(ids, leg) for ids in primers]

    async def _read(self, ids: Sequence[int], leg: Leg) -> LegReport:
        """The server has to make one token after these ids, but never commits it."""
        primer = Leg(ids, 1, sampling=leg.sampling, media=leg.media)
        async for _ in self._run(Stream(self._engine, self._body(primer)), primer):
            pass
        self.report.loss = None
        return self.report

    # Planning the request.

    def _is_a_tail(self, leg: Leg, lost_ids: bool) -> bool:
        """A stream that ends inside a character loses ids, so a cut's last few are not streamed."""
        at_risk = lost_ids or (leg.exact and leg.limit <= TAIL)
        # Only a stream shows progress through a long prompt.
        quick = len(leg.ids) - self._state.cached <= _ONE_BATCH
        return at_risk and quick and leg.grammar is None and not (leg.aside or leg.ending)

    async def _plan_with(self, ending: Ending, leg: Leg, *, shared: bool) -> Stream:
        """The ordinary turn. The control route cannot address one choice of a `shared` request."""
        engine, limit = self._engine, self._length(leg)
        body = self._body(replace(leg, limit=limit))
        body = with_ending(body, ending, engine.card.vocabulary, not engine.has_control)
        if self._controlled and not shared and await engine.can_control(body["prompt"]):
            body |= CONTROLLED
        stream = Stream(engine, body, Spotter(ending, len(leg.ids) - len(body["prompt"])))
        if self._minds_a_hang_up(leg):  # The tokens that follow the ending do not delay a cut.
            stream.most_to_wait_for = self._bearable(leg) + limit - ending.after
        return stream

    async def _plan_without_an_ending(self, leg: Leg) -> Stream:
        engine = self._engine
        if not self._minds_a_hang_up(leg):
            return Stream(engine, self._body(replace(leg, limit=self._length(leg))))
        most_to_wait_for = self._bearable(leg) if self._avoids_gaps else math.inf
        drain, stops_at_once = await self._drain_for(leg)
        hurried = None if stops_at_once or leg.horizon else self._bearable(leg)
        body = self._body(replace(leg, limit=self._length(leg, hurried)))
        body |= drain.fields if drain else {}
        return Stream(engine, body, drain=drain, most_to_wait_for=most_to_wait_for)

    def _minds_a_hang_up(self, leg: Leg) -> bool:
        """Whether a live cut may come, and hanging up for it would cost a re-read."""
        return leg.stoppable and not self._engine.habits.rewinds

    def _bearable(self, leg: Leg) -> int:
        return worth_waiting_for(self._engine.seconds_per_token, leg.sampling)

    def _length(self, leg: Leg, hurried: int | None = None) -> int:
        made = max(len(leg.ids) - len(self._state.prompt), 0)
        return self._pacing.length(leg, made, hurried, crowded=self._avoids_gaps)

    async def _drain_for(self, leg: Leg) -> tuple[Drain | None, bool]:
        """The drain to declare, and whether a stop can be counted on to end the leg at once."""
        engine = self._engine
        # A forced token fails the draft and is replayed, so under speculation it is committed.
        if not engine.drain or engine.habits.speculates or leg.sampling.get("ignore_eos"):
            return None, False
        thought = leg.ids[len(self._state.prompt) :]
        fitting = await engine.drain.after(thought, engine.card.vocabulary, engine.client)
        return fitting or engine.drain, fitting is not None

    def _body(self, leg: Leg) -> Json:
        body = fields_for(leg, self._engine.card.vocabulary)
        if self._state.cached:  # A client may refuse an earlier turn's cache, but not this one's.
            body["cache_prompt"] = True
        if (slot := self._engine.traffic.slot_to_name(self._state)) is not None:
            body["id_slot"] = slot
        return body

    # Running it.

    async def _run(
        self, stream: Stream, leg: Leg, choice: SharedChoice | None = None
    ) -> AsyncGenerator[Tokens, None]:
        engine, state, body = self._engine, self._state, stream.body
        self._stream, stream.on_progress = stream, self.on_progress
        self._begin(leg, body, stream.report)
        state.must_stay |= choice is not None
        if choice and choice.index:  # Nobody may wait for it to start, since it sends nothing.
            state.stage, state.borrowed = Stage.RUNNING, len(body["prompt"])
        # After this token, the leg's grammar begins to hold its reply.
        last_free = leg.ending.end.ids[-1] if leg.ending and leg.grammar else None
        send = partial(engine.events, leg.media)
        events = choice.events(send, body) if choice else send(body)
        try:
            async with aclosing(stream.run(events)) as arrivals:
                async for batches in arrivals:
                    if state.stage is Stage.SENT:
                        engine.traffic.notify()
                    state.advance(len(body["prompt"]), stream.made)
                    if choice and not choice.borrows:
                        state.borrowed = 0
                    for tokens in batches:
                        state.must_stay |= last_free in tokens.ids
                        yield tokens
                    if not stream.final and engine.cells.crowds_out(state):
                        state.steps_out = True
                        break
        finally:
            self._end(leg, body, stream.final)
        if state.steps_out:
            await until_released(engine.client, engine.traffic.seats, state.limit)
            engine.traffic.note_request(state)
            await engine.client.complete(BLANK)  # Any request moves the idle slots to RAM.
            raise ContextFull("the turns had outgrown the context that they share")

    async def _fetch(self, leg: Leg) -> Tokens:
        engine, patience = self._engine, self._engine.patience(len(leg.ids), leg.media)
        self._begin(leg, body := self._body(leg), LegReport())
        reply = await engine.client.complete(engine.as_sent(body, leg.media), patience)
        self._end(leg, body, reply)
        return Tokens(reply["tokens"], reply.get("completion_probabilities", []))

    def _begin(self, leg: Leg, body: Json, report: LegReport) -> None:
        self.report = report
        self._state.send(leg, body["n_predict"])
        self._engine.traffic.note_request(self._state)

    def _end(self, leg: Leg, body: Json, final: Json | None) -> None:
        """`final` is the server's last event, unless we hung up before it."""
        engine, state, report, held = self._engine, self._state, self.report, self._state.cached
        if final:
            state.end(len(body["prompt"]), final["tokens_predicted"], final["id_slot"])
            report.timings = timings = final["timings"]
            report.reused, report.read = timings["cache_n"], timings["prompt_n"]
            if timings["predicted_n"] >= TAIL:
                engine.seconds_per_token = timings["predicted_ms"] / timings["predicted_n"] / 1e3
        else:
            state.hang_up()
            report.loss = "a request had to be abandoned"
        engine.traffic.notify()
        if report.reused is None:
            return
        if report.reused < state.branch_point:  # That checkpoint was gone.
            state.branch_point = 0
            if body.get("cache_prompt", True):
                engine.primers.counts_on_ram = False
        if engine.habits.checkpoints and not leg.aside:  # Going back removes those of a probe.
            self._pacing.spend(engine.checkpoints.note(body["prompt"], report.reused))
        if held and engine.cells.size and report.reused < min(held, len(state.prompt)) // 2:
            report.advice = _RAM_TOO_SMALL
