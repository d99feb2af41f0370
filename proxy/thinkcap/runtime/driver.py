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
from thinkcap.runtime.probe import probe
from thinkcap.turn.brief import Brief
from thinkcap.turn.transitions import Turn
from thinkcap_backends.constraints.kinds import Compiled, Trial
from thinkcap_backends.errors import EngineError, EngineLost, Rejected
from thinkcap_backends.leg import Leg
from thinkcap_backends.pool import Lease
from thinkcap_backends.protocol import Seat, ShowsProgress
from thinkcap_backends.sampling import placing

_MOST_EMPTY_LEGS = 20
_REMAKE_TEMPERATURE = 0.8  # llama.cpp's default
_NO_PROBABILITIES = (
    "the thinking cannot end early, because the engine makes up the probabilities of drafted "
    "tokens: update it, or switch off speculative decoding"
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
        forks: tuple[int, ...] = (),
        lasting: bool = False,
        on_progress: Callable[[int, int], None] | None = None,
        clock: float | None = None,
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
        self._forks, self._lasting = forks, lasting
        self.resumable = True
        """Not once a grammar has held a token, because no engine can take one up half way."""
        self._newly_seated = True
        self._resumed = turn.completion_tokens > 0
        if self._resumed:
            self.ledger.resumed(len(turn.ids), "a retry went on from a turn that was abandoned")

    async def run(self) -> None:
        turn = self._turn
        grammar = None if self._resumed else turn.brief.grammar
        trial = None if grammar is None else turn.brief.compile(Trial(Compiled(grammar)))
        while not turn.finish:
            try:
                async with self._lease.seat(turn.ids) as seat:
                    self.ledger.seated()
                    if self._on_progress and isinstance(seat, ShowsProgress):
                        seat.on_progress = self._on_progress
                    self._newly_seated = True
                    if trial:
                        await self._check(seat, trial.grammar)
                        trial = None
                    await self._run_legs(seat)
            except EngineLost as loss:
                if turn.finish:
                    break
                if not self.resumable:
                    raise EngineLost(
                        f"{loss}, inside an answer that a grammar constrains"
                    ) from loss
                await self._lease.replace(loss)
                self.ledger.moved(len(turn.ids))
        self._emit(turn.reader.take())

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
        turn, empty_legs = self._turn, 0
        can_probe = not self._lease.engine.why_no_probes
        turn.allow_probes(math.inf if can_probe else 0)
        while leg := turn.next_leg():
            if leg.aside:
                can_probe = await self._probe(seat, leg)
            else:
                empty_legs = 0 if await self._run_leg(seat, leg) else empty_legs + 1
            if empty_legs == _MOST_EMPTY_LEGS:
                raise EngineError("the engine keeps ending its replies without a token")
            turn.allow_probes(seat.report.spare_probes if can_probe else 0)

    async def _run_leg(self, seat: Seat, leg: Leg) -> int:
        turn, received = self._turn, 0
        self.ledger.begin(len(leg.ids), after_cut=turn.cut_by is not None)
        async with aclosing(seat.generate(self._placed(self._with_sampling(leg)))) as stream:
            async for tokens in stream:
                if turn.finish:  # the engine has missed a stop, so hang up on it
                    break
                now = time.monotonic()
                if self._paused_for is None:
                    self._paused_for = now - (self.clock or now)
                self.clock = now - self._paused_for
                turn.receive(tokens.ids, self.clock)
                if turn.wants_stop:
                    seat.stop()
                if not received:
                    self.ledger.first_token(now)
                    self.resumable = leg.grammar is None
                received += len(tokens.ids)
                events = turn.reader.take()
                self._emit([*events, Logprobs(tokens.logprobs)] if tokens.logprobs else events)
        self.ledger.end(seat.report, len(turn.ids), received)
        return received

    async def _probe(self, seat: Seat, leg: Leg) -> bool:
        """Return whether the engine's probabilities can be trusted."""
        self.ledger.begin(len(leg.ids), after_cut=False)
        ids, logprobs = await probe(seat, self._placed(leg), self._sampling)
        self.ledger.end_probe(seat.report, len(self._turn.ids), len(ids))
        if logprobs is None:
            self.ledger.advice = self.ledger.advice or _NO_PROBABILITIES
        self._turn.receive_probe(ids, logprobs or ())
        return logprobs is not None

    def _placed(self, leg: Leg) -> Leg:
        """Tell the engine where the leg stands in its conversation."""
        opens, self._newly_seated = self._newly_seated, False
        resumes = opens and self._resumed
        return replace(leg, opens=opens, resumes=resumes, forks=self._forks, lasting=self._lasting)

    def _with_sampling(self, leg: Leg) -> Leg:
        sampling, seed = self._sampling, self._sampling.get("seed")
        # Samplers start afresh with each leg, so one seed would replay the same draws.
        if seed is not None and (self.ledger.legs > 1 or self._resumed):
            position = self._turn.completion_tokens
            sampling = {**sampling, "seed": seeds.derived(seed, position)}
        if leg.grammar is not None and "ignore_eos" in sampling:
            sampling = {**sampling, "ignore_eos": False}  # a whole grammar allows nothing else
        return replace(leg, sampling=sampling)

    async def _check(self, seat: Seat, grammar: str) -> None:
        """Have the engine compile a grammar before any thinking is spent.

        The leg reads all of the prompt but its last token, which the turn needs anyway. Older
        servers ignore a broken grammar, so the token that they make has to prove it.
        """
        ids = self._turn.ids[:-1] or self._turn.ids
        leg = self._placed(Leg(ids, 1, grammar=grammar, sampling=placing(self._sampling)))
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
