"""Runs a turn's legs on an engine. All the awaiting of a turn happens here."""

import math
import time
from collections.abc import Callable, Mapping
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from thinkcap.core import seeds
from thinkcap.core.events import Emit, Logprobs
from thinkcap.runtime.ledger import Ledger
from thinkcap.runtime.probe import probe, sampled, true_logprobs
from thinkcap.runtime.siblings import Siblings
from thinkcap.turn.brief import Brief
from thinkcap.turn.phases import Probing
from thinkcap.turn.policy import ProbeKind
from thinkcap.turn.transitions import Turn
from thinkcap_backends.errors import ContextFull, EngineError, EngineLost, Rejected
from thinkcap_backends.grammar.kinds import Compiled, Trial
from thinkcap_backends.leg import Leg, Tokens
from thinkcap_backends.media import Placed
from thinkcap_backends.pool.lease import Lease
from thinkcap_backends.protocol import Forks, Seat, ShowsProgress, WritesEndings
from thinkcap_backends.sampling import placing

_MOST_EMPTY_LEGS = 20
_ROOM_TO_GO_ON = 1 / 4  # A turn that a full context has dropped waits until this much is free.
_REMAKE_TEMPERATURE = 0.8  # llama.cpp's default
_TOOK_OVER = "the engine was lost, and another took over"
_NO_PROBABILITIES = (
    "the engine makes up the probabilities of drafted tokens: update it, or switch off "
    "speculative decoding"
)


class Driver:
    """Carries legs from a turn to an engine and tokens back, and finds another if it is lost."""

    def __init__(
        self,
        turn: Turn,
        lease: Lease,
        sampling: Mapping[str, Any],
        emit: Emit,
        ledger: Ledger,
        *,
        branch_points: tuple[int, ...] = (),
        lasting: bool = False,
        media: tuple[Placed, ...] = (),
        on_progress: Callable[[int, int], None] | None = None,
        clock: float | None = None,
        siblings: Siblings | None = None,
    ) -> None:
        self.clock = clock
        """The turn's time at its last token. It stands still until a retry's first one."""
        self._paused_for: float | None = None
        self.ledger = ledger
        self._turn = turn
        self._lease = lease
        self._sampling = sampling
        self._emit = emit
        self._on_progress = on_progress
        self._siblings, self._media = siblings, media
        self._branch_points, self._lasting = branch_points, lasting
        self.resumable = True
        """Not once a grammar has held a token, because no engine can take one up half way."""
        self._newly_seated = self._can_probe = True
        self._resumed = turn.completion_tokens > 0
        if self._resumed:
            self.ledger.resumed(len(turn.ids), "a retry went on from a turn that was abandoned")

    async def run(self) -> None:
        turn, spare, checked = self._turn, 0, self._resumed
        while not turn.finish:
            try:
                async with self._lease.seat(turn.ids, spare) as seat:
                    await self._take(seat)
                    if not checked:
                        await self._check_the_grammar(seat)
                        checked = True
                    await self._run_legs(seat)
            except EngineLost as loss:
                if turn.finish:
                    break
                await self._recover(loss)
                if isinstance(loss, ContextFull):
                    spare = int(self._lease.engine.card.context * _ROOM_TO_GO_ON)
            self._siblings = None
        self._emit(turn.reader.take())

    async def _take(self, seat: Seat) -> None:
        self.ledger.seated()
        self._newly_seated = True
        if self._on_progress and isinstance(seat, ShowsProgress):
            seat.on_progress = self._on_progress
        if self._siblings:
            await self._siblings.all_prepared()
            await self._lease.all_seated()

    async def _recover(self, loss: EngineLost) -> None:
        turn, is_full = self._turn, isinstance(loss, ContextFull)
        # Our own grammars have a validator behind them, so their replies can go on without one.
        if not self.resumable and (turn.brief.has_clients_grammar or not is_full):
            raise EngineLost(f"{loss}, inside an answer that a grammar constrains") from loss
        turn.give_up_leg()
        self._resumed = self._resumed or turn.completion_tokens > 0
        await (self._lease.back_off(loss) if is_full else self._lease.replace(loss))
        held = len(turn.ids) if self.ledger.first_token_at else 0
        self.ledger.resumed(held, str(loss) if is_full else _TOOK_OVER)

    async def run_again(self, brief: Brief) -> None:
        """Have the turn's calls or its answer made anew, from the thought that it has."""
        length = len(self._turn.ids)
        self._turn.make_again(brief)
        self._resumed = self.resumable = True
        length = min(length, len(self._turn.ids))
        self.ledger.resumed(length, "a value was not valid, and was made again")
        sampling = self._sampling = dict(self._sampling)
        # The same draws, or a greedy choice, would only lead to the same value.
        if sampling.get("temperature", 1) <= 0:
            sampling.update(temperature=_REMAKE_TEMPERATURE, seed=sampling.get("seed", 0))
        if "seed" in sampling:
            sampling["seed"] = seeds.derived(sampling["seed"], "again")
        await self.run()

    async def _run_legs(self, seat: Seat) -> None:
        empty_legs, self._can_probe = 0, not self._lease.engine.why_no_probes
        while leg := self._next_leg(seat):
            if isinstance(phase := self._turn.phase, Probing):
                await self._probe(seat, leg, phase.probe.kind)
            else:
                empty_legs = 0 if await self._run_leg(seat, leg) else empty_legs + 1
            if empty_legs == _MOST_EMPTY_LEGS:
                raise EngineError("the engine keeps ending its replies without a token")

    def _next_leg(self, seat: Seat) -> Leg | None:
        turn, can_probe, probes, longest_ending = self._turn, self._can_probe, math.inf, 0.0
        if isinstance(seat, WritesEndings):
            probes, longest_ending = seat.spare_probes, seat.longest_ending(self._sampling)
            if can_probe and turn.brief.probes and turn.may_think and (why := seat.why_no_probes):
                probes, self.ledger.why_no_probes = 0, why
        turn.allow(probes if can_probe else 0, longest_ending)
        return turn.next_leg()

    async def _run_leg(self, seat: Seat, leg: Leg) -> int:
        turn, received, now = self._turn, 0, time.monotonic()
        self.ledger.begin(len(leg.ids), after_cut=turn.cut_by is not None)
        async with aclosing(seat.generate(self._placed(self._with_sampling(leg)))) as stream:
            async for tokens in stream:
                if turn.finish or turn.gives_up_leg:  # The engine runs on, so hang up on it.
                    break
                length, was_cut = len(turn.ids), turn.cut_by
                if tokens.is_ending and turn.receive_ending(tokens.ids):
                    if turn.cut_by and not was_cut:
                        self.ledger.cut_in_mid_leg(length, now)
                    self._emit(turn.reader.take())
                    continue
                self._receive(tokens, now := time.monotonic())
                if turn.wants_stop:
                    seat.stop()
                received += len(tokens.ids)
                self.resumable = leg.grammar is None or not turn.is_in_a_value
        self.ledger.end(seat.report, len(turn.ids), received)
        return received

    def _receive(self, tokens: Tokens, now: float) -> None:
        if self._paused_for is None:
            self._paused_for = now - (self.clock or now)
        self.clock = now - self._paused_for
        reader = self._turn.reader
        before = reader.thought_tokens
        self._turn.receive(tokens.ids, self.clock)
        self.ledger.note_tokens(now, thought=reader.thought_tokens > before)
        events = reader.take()
        self._emit([*events, Logprobs(tokens.logprobs)] if tokens.logprobs else events)

    async def _probe(self, seat: Seat, leg: Leg, kind: ProbeKind) -> None:
        turn, ledger, length = self._turn, self.ledger, len(self._turn.ids)
        ledger.begin(len(leg.ids), after_cut=False)
        leg = sampled(leg, kind, self._with_sampling(leg).sampling)
        if not isinstance(seat, Forks):
            began, made = time.monotonic(), await probe(seat, self._placed(leg))
            ledger.end_probe(seat.report, length, len(made.ids), time.monotonic() - began)
            self._judge(made, kind)
            return
        thought = self._placed(self._with_sampling(turn.leg_beside_the_probe()))
        fork = await seat.fork(thought, leg)
        if fork.is_whole:
            self._judge(fork.tokens, kind)
        else:
            turn.drop_probe((fork.report.read or 0) + len(fork.tokens.ids))
        seat.join(kept=(kept := turn.cut_by is not None))
        if not kept:  # Only now may the client see what the model has thought meanwhile.
            self._receive(fork.ahead, time.monotonic())
        ledger.end(seat.report, length if kept else len(turn.ids), len(fork.ahead.ids))
        ledger.add_fork(fork, kept=kept)

    def _judge(self, made: Tokens, kind: ProbeKind) -> None:
        turn, logprobs = self._turn, true_logprobs(made) if kind is ProbeKind.BOX else []
        if logprobs is None:
            self._can_probe, self.ledger.why_no_probes = False, _NO_PROBABILITIES
        turn.receive_probe(made.ids, logprobs or ())
        if kind is ProbeKind.TRIAL and turn.finish and made.logprobs:
            self._emit([*turn.reader.take(), Logprobs(made.logprobs)])

    def _placed(self, leg: Leg) -> Leg:
        """Tell the engine where the leg stands in its conversation."""
        opens, self._newly_seated = self._newly_seated, False
        resumes = opens and self._resumed
        return replace(
            leg,
            opens=opens,
            resumes=resumes,
            branch_points=self._branch_points,
            lasting=self._lasting,
            media=self._media,
            choice_of=self._siblings,
            priority=self._lease.place.priority,
        )

    def _with_sampling(self, leg: Leg) -> Leg:
        sampling, seed = self._sampling, self._sampling.get("seed")
        # Samplers start afresh with each leg, so one seed would replay the same draws.
        if seed is not None and (self.ledger.legs > 1 or self._resumed):
            position = self._turn.completion_tokens
            sampling = {**sampling, "seed": seeds.derived(seed, position)}
        if leg.grammar is not None and "ignore_eos" in sampling:
            sampling = {**sampling, "ignore_eos": False}  # a whole grammar allows nothing else
        return replace(leg, sampling=sampling)

    async def _check_the_grammar(self, seat: Seat) -> None:
        """Have the engine compile a grammar before any thinking is spent.

        The leg reads all of the prompt but its last token, which the turn needs anyway. Older
        servers ignore a broken grammar, so the token that they make has to prove it.
        """
        brief = self._turn.brief
        # A seat that writes endings gets our own grammars with the first leg, and can compile them.
        if brief.grammar is None or (
            isinstance(seat, WritesEndings) and not brief.has_clients_grammar
        ):
            return
        if (trial := brief.compile(Trial(Compiled(brief.grammar)))) is None:
            return
        ids = self._turn.ids[:-1] or self._turn.ids
        leg = self._placed(Leg(ids, 1, grammar=trial.grammar, sampling=placing(self._sampling)))
        self.ledger.begin(len(ids), after_cut=False)
        engine = self._lease.engine
        try:
            made = [token async for tokens in seat.generate(leg) for token in tokens.ids]
            holds = engine.refuses_bad_grammars or engine.card.vocabulary.text(made) == Trial.text
        except Rejected:
            holds = False
        self.ledger.end(seat.report, len(ids), 0)
        if not holds:
            raise Rejected("the engine cannot compile this grammar or schema", param="grammar")
