"""Runs one turn's legs on llama-server, so that each extends what its slot holds."""

from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from functools import partial

from thinkcap_backends.errors import ContextFull
from thinkcap_backends.leg import Json, Leg, LegReport, Tokens
from thinkcap_backends.llama_server.client import NO_PARSER
from thinkcap_backends.llama_server.drain import Drain
from thinkcap_backends.llama_server.host import Host
from thinkcap_backends.llama_server.pacing import HURRIED_SECONDS, LONGEST_LEG, Pacing
from thinkcap_backends.llama_server.stream import Stream, patience_for
from thinkcap_backends.sampling import logit_biases, placing
from thinkcap_backends.slots import Ticket

# A stream that ends inside a character loses ids, so the last tokens before a cut are not streamed.
TAIL = 7
_ONE_BATCH = 2048
_SHORTEST_LEG = 8
_SEEDED_PACE = 0.025  # seconds for a token
_HEAD_ROOM = 512  # cells that a constrained answer claims beyond what it has
_REPLY_FIELDS = ["tokens", "stop", "id_slot", "tokens_predicted", "timings"]
_RAM_TOO_SMALL = (
    "llama-server moved the turn out of its slot and could not keep it in RAM: raise its "
    "--cache-ram, or give each slot a context of its own with --parallel"
)


class ServerSeat:
    """One turn's slot on a llama-server."""

    def __init__(self, engine: Host, ticket: Ticket, prompt: Sequence[int]) -> None:
        self.report = LegReport()
        self.on_progress: Callable[[int, int], None] | None = None
        self._engine = engine
        self._traffic = engine.traffic
        self._ticket = ticket
        self._lane = self._traffic.enter(ticket, prompt)
        self._pacing: Pacing | None = None
        self._stream: Stream | None = None
        self._ids: list[int] = []
        """The latest leg's, with what it has made."""
        self._stoppable = self._only_prompt = self._hung_up = self._aside = False

    def stop(self) -> None:
        if self._stream:
            self._stream.stopping = True
            self._stream.abandoning = not self._stoppable

    async def generate(self, leg: Leg) -> AsyncGenerator[Tokens, None]:
        if self._hung_up:
            await self._traffic.slot_released(self._lane.limit)
        self._stoppable = leg.stoppable
        self._aside = leg.aside
        self._lane.open_ended = not (leg.exact or leg.horizon)
        self._lane.ends_soon = leg.ends_soon
        if not self._lane.launched:
            self._announce(leg)
            await self._traffic.wait_out_gaps()
        drain, reliable = await self._drain_for(leg)
        lost_ids = bool(self.report.loss) and not self._hung_up
        preparations = await self._prime(leg)
        # A thought that pauses for probes has short legs anyway, and no checkpoints to spare.
        hurried = leg.stoppable and not reliable and not leg.horizon
        limit, streamed = self._shape(leg, lost_ids, hurried=hurried)
        if leg.grammar is None:
            limit = await self._ticket.claim(len(leg.ids), limit)
        else:
            await self._ticket.claim(len(leg.ids), min(limit, _HEAD_ROOM))
        if self._may_add_nothing(leg):
            preparations.append(await self._detour(leg))
        body, self._ids = self._body(leg, limit), list(leg.ids)
        async with aclosing(self._request(body, streamed=streamed, drain=drain)) as batches:
            async for tokens in batches:
                self._ids += tokens.ids
                yield tokens
        for earlier in reversed(preparations):
            self.report.include(earlier)
        assert self._pacing
        self.report.spare_probes = self._pacing.probes
        if leg.aside:  # whatever it has lost, the next leg does not need
            self.report.loss = None

    def leave(self) -> None:
        lane, traffic = self._lane, self._traffic
        # A twin's state may have taken the place of this one in RAM.
        in_doubt = self._hung_up or self.report.loss or traffic.has_twin(lane.key)
        if len(self._ids) == lane.held + 1 and not in_doubt:
            lane.final_ids.extend(self._ids)
        traffic.leave(lane)
        if self._only_prompt:
            traffic.bare_prompts.append(lane.held)

    def _announce(self, first: Leg) -> None:
        """Tell the other turns what this one is about to think."""
        lane = self._lane
        lane.aim = first.horizon or first.limit
        lane.adapters = placing(first.sampling)
        if _is_seeded(first):
            lane.thought = lane.key, first.sampling["seed"]
        elif first.sampling.get("temperature", 1) <= 0:
            lane.thought = lane.key

    async def _drain_for(self, leg: Leg) -> tuple[Drain | None, bool]:
        """The drain to declare, and whether a stop can be counted on to end the leg at once."""
        engine = self._engine
        if engine.habits.rewinds:  # hanging up costs such a model nothing
            return None, True
        if not (engine.drain and leg.stoppable) or leg.sampling.get("ignore_eos"):
            return None, False
        thought = leg.ids[len(self._lane.prompt) :]
        fitting = await engine.drain.after(thought, engine.card.vocabulary, engine.client)
        return fitting or engine.drain, fitting is not None

    async def _prime(self, leg: Leg) -> list[LegReport]:
        """Before the first leg, leave in the cache what the server's chat route would."""
        if self._pacing:
            return []
        engine, reports, used = self._engine, [], None
        if engine.habits.checkpoints:
            reports = await self._leave_checkpoints(leg)
            # A seeded turn has to count the same whether or not its last message is cached.
            known = leg.ids[: max(leg.forks, default=0) + 1] if _is_seeded(leg) else leg.ids
            used = len(engine.checkpoints.along(known))
        elif self._shares_an_opening(leg):
            async with self._traffic.openings.line_up():
                reports.append(await self._read(Leg(leg.ids[:-1], 1, sampling=leg.sampling)))
        self._pacing = Pacing(used, lasting=leg.lasting, seeded=_is_seeded(leg))
        return reports

    async def _leave_checkpoints(self, leg: Leg) -> list[LegReport]:
        engine, reports = self._engine, []
        # An older server's chat route leaves none there, and a primer that it has already
        # cached would crash it.
        if not (leg.forks and engine.has_control and leg.sampling.get("cache_prompt", True)):
            return []
        lengths = engine.checkpoints.primers(leg.ids, leg.forks, engine.card.vocabulary.ends)
        # A sliding window may still reach back to the edit, and a primer would drop all that.
        if self._traffic.edits_the_last_turn(self._lane, leg.forks[-1]):
            lengths = []
        for length in lengths:
            reports.append(await self._read(Leg(leg.ids[:length], 1, sampling=leg.sampling)))
        if leg.forks[-1] in engine.checkpoints.along(leg.ids):
            self._lane.fork = leg.forks[-1]
        return reports

    def _shares_an_opening(self, leg: Leg) -> bool:
        habits = self._engine.habits
        possible = habits.rewinds and habits.clears_idle and leg.sampling.get("cache_prompt", True)
        return bool(possible) and self._traffic.openings.should_line_up(self._lane)

    def _may_add_nothing(self, leg: Leg) -> bool:
        engine, ids = self._engine, leg.ids
        if leg.resumes and engine.habits.checkpoints and not engine.has_control:
            return True
        if not self._lane.launched and len(ids) in self._traffic.bare_prompts:
            self._traffic.bare_prompts.remove(len(ids))
            return True
        return len(ids) == self._lane.held

    async def _detour(self, leg: Leg) -> LegReport:
        """A prompt that equals what the slot holds needs a rollback by one token.

        On a hybrid model older servers abort at that, so roll back with another last token first.
        """
        *ids, last = leg.ids
        return await self._read(Leg([*ids, last - 1 if last else 1], 1, sampling=leg.sampling))

    async def _read(self, leg: Leg) -> LegReport:
        """Have the server read a leg's ids. The one token that it makes is never committed."""
        async for _ in self._request(self._body(leg, 1), streamed=True):
            pass
        self.report.loss = None
        return self.report

    def _shape(self, leg: Leg, lost_ids: bool, *, hurried: bool) -> tuple[int, bool]:
        """How many tokens to ask for, and whether to stream them."""
        if leg.grammar is not None or leg.aside:
            return leg.limit, True
        if lost_ids:  # a short stream could lose the same ids again
            return min(leg.limit, TAIL), False
        if leg.exact and leg.limit <= TAIL:
            # Only a stream shows progress through a long prompt.
            long_read = len(leg.ids) - self._lane.held > _ONE_BATCH
            return (1, True) if long_read else (leg.limit, False)
        assert self._pacing
        # Each leg has a seed of its own, so the lengths of seeded legs may not depend on a clock.
        pace = _SEEDED_PACE if _is_seeded(leg) else self._traffic.seconds_per_token
        length = self._pacing.length(
            max(len(leg.ids) - len(self._lane.prompt), 0),
            leg.horizon or leg.limit - TAIL * leg.exact,
            usual=min(self._ticket.share(len(leg.ids)) or LONGEST_LEG, LONGEST_LEG),
            hurried=max(int(HURRIED_SECONDS / pace), _SHORTEST_LEG) if hurried and pace else None,
        )
        return min(length, leg.limit), True

    def _body(self, leg: Leg, limit: int) -> Json:
        body = {
            **leg.sampling,
            "prompt": list(leg.ids),
            "n_predict": limit,
            "return_tokens": True,
            "chat_parser": NO_PARSER,
            "response_fields": [*_REPLY_FIELDS, "completion_probabilities"],
        }
        if self._lane.launched:
            body["cache_prompt"] = True
        if leg.stop:
            body["stop"] = leg.stop
            body["preserved_tokens"] = self._engine.control_tokens_in(leg.stop)
        if leg.grammar is not None:
            body["grammar"] = leg.grammar
        if leg.banned:
            body["logit_bias"] = logit_biases(leg)
        return body

    async def _request(
        self, body: Json, *, streamed: bool, drain: Drain | None = None
    ) -> AsyncGenerator[Tokens, None]:
        engine, lane, limit = self._engine, self._lane, body["n_predict"]
        if (slot := await self._traffic.clearance(lane, limit)) is not None:
            body["id_slot"] = slot
        held, self.report = lane.held, LegReport()
        self._hung_up = self._only_prompt = False
        try:
            with self._traffic.running(lane, limit):
                if streamed:
                    async with aclosing(self._streamed(body, drain)) as batches:
                        async for tokens in batches:
                            yield tokens
                else:
                    yield await self._fetch(body)
        except ContextFull:  # so its slots do share a context, and from now on we allow for that
            engine.slots.cells = engine.card.context
            raise
        finally:
            self._account(body["prompt"], held)

    async def _streamed(self, body: Json, drain: Drain | None) -> AsyncGenerator[Tokens, None]:
        lane, length, limit = self._lane, len(body["prompt"]), body["n_predict"]
        stream = self._stream = Stream(self._engine, body, drain, self.report)
        stream.on_progress, stream.ends_soon = self.on_progress, lane.ends_soon
        outgrows_its_cells = "grammar" in body and self._engine.slots.cells is not None
        started = partial(self._traffic.started, lane)
        async with aclosing(stream.run(self._ticket, started)) as batches:
            async for tokens in batches:
                lane.left = limit - stream.made
                if outgrows_its_cells and not self._finds_cells(length, stream.made, limit):
                    stream.abandoning = True
                yield tokens
        if stream.final:
            self._finish(stream.final)
        else:
            self._hung_up, lane.held = True, length + stream.made

    def _finds_cells(self, length: int, made: int, limit: int) -> bool:
        """A grammar cannot pause, so its leg claims cells ahead, or ends before it fails all."""
        self._ticket.stretch(length + min(2 * made + _HEAD_ROOM, limit))
        return not self._ticket.lacking or self._ticket.cells - length - made > _HEAD_ROOM // 8

    async def _fetch(self, body: Json) -> Tokens:
        patience = patience_for(self._engine, len(body["prompt"]))
        client = self._engine.client
        with self._traffic.watching(self._lane):
            reply = await client.post("/completion", body, patience=patience, pooled=False)
        self._finish(reply)
        return Tokens(reply["tokens"], reply.get("completion_probabilities", []))

    def _finish(self, final: Json) -> None:
        timings = final["timings"]
        self._lane.slot = final["id_slot"]
        self._lane.held = timings["cache_n"] + timings["prompt_n"] + final["tokens_predicted"] - 1
        self._lane.busy_until += (timings["prompt_ms"] + timings["predicted_ms"]) / 1e3
        self._only_prompt = final["tokens_predicted"] == 1
        self.report.timings = timings
        self.report.reused, self.report.read = timings["cache_n"], timings["prompt_n"]
        if timings["predicted_n"] >= TAIL:
            self._traffic.note_pace(timings["predicted_ms"] / timings["predicted_n"] / 1e3)

    def _account(self, ids: Sequence[int], held: int) -> None:
        """Note what a request has done to the cache. `held` is what the slot held before it."""
        habits, reused = self._engine.habits, self.report.reused
        if reused is None:
            return
        if reused < self._lane.fork:  # that checkpoint was gone
            self._lane.fork = 0
        if habits.checkpoints and not self._aside:  # going back removes those of a probe
            left = self._engine.checkpoints.note(ids, reused)
            if self._pacing:
                self._pacing.spend(left)
        if held and habits.clears_idle and reused < min(held, len(self._lane.prompt)) // 2:
            self.report.advice = _RAM_TOO_SMALL


def _is_seeded(leg: Leg) -> bool:
    return "seed" in leg.sampling and leg.sampling.get("temperature", 1) > 0
