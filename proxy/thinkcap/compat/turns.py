"""The turn as version 0.1.0 split it up, as views of today's machine."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from thinkcap.core.events import Finish, Reason
from thinkcap.model.prompt.build import Prompt
from thinkcap.model.script import Insert, Script
from thinkcap.policies.budget import Budget
from thinkcap.policies.floor import MOST_NUDGES as MOST_NUDGES
from thinkcap.policies.floor import Floor
from thinkcap.policies.grace import Grace
from thinkcap.runtime import setup
from thinkcap.turn import brief as briefs
from thinkcap.turn import transitions
from thinkcap.turn.limits import Limits
from thinkcap.turn.phases import Doubt, Held, Opening
from thinkcap.turn.policy import Cut, Policy, Progress
from thinkcap.turn.reader import Reader
from thinkcap.turn.transitions import MOST_TOKENS_TO_SETTLE as MOST_TOKENS_TO_SETTLE
from thinkcap_backends.constraints.tools import Toolset
from thinkcap_backends.gbnf.compiler import compile_gbnf
from thinkcap_backends.leg import Leg
from thinkcap_backends.vocabulary import Vocabulary


class Watch(Protocol):
    """Sees every thinking token, and calls for a live cut."""

    reason: Reason

    def fires(self, token: int, now: float) -> bool: ...


class _Watching(Policy):
    def __init__(self, watch: Watch) -> None:
        self._watch, self._fired = watch, False

    def fires(self, token: int, now: float) -> bool:
        self._fired = self._watch.fires(token, now)
        return self._fired

    def review(self, turn: Progress) -> Cut | None:
        return Cut(self._watch.reason) if self._fired else None


@dataclass(frozen=True)
class Brief:
    """A brief whose limits imply its policies, and whose grammars are GBNF."""

    prompt: Sequence[int]
    vocabulary: Vocabulary
    limits: Limits
    script: Script | None = None
    expects_thought: bool = False
    grammar: str | None = None
    tools: Toolset | None = None
    stop: tuple[str, ...] = ()
    banned: tuple[int, ...] = ()
    watches: Sequence[Watch] = ()


class State(transitions.Turn):
    """A turn whose single steps are public."""

    def __init__(self, brief: Brief | briefs.Brief, reader: Reader) -> None:
        if isinstance(brief, Brief):
            fields = {name: value for name, value in vars(brief).items() if name != "watches"}
            floor = [Floor(len(brief.script.nudge.ids))] if brief.script else []
            policies = [Budget(), Grace(), *floor, *map(_Watching, brief.watches)]
            brief = briefs.Brief(policies=policies, compile=compile_gbnf, **fields)
        super().__init__(brief, reader)

    @property
    def room(self) -> int:
        return self.transcript.room

    @property
    def closings(self) -> int:
        return self.transcript.closings

    @property
    def nudges(self) -> int:
        return self.transcript.nudges

    @property
    def undecided(self) -> bool:
        return isinstance(self.phase, Opening)

    @property
    def below_floor(self) -> bool:
        return self.review().think_on

    @property
    def watching_start(self) -> bool:
        return self._doubt_ahead(self.review()) is Doubt.START

    def allowance(self, *, with_grace: bool = False) -> int:
        verdict = self.review()
        return verdict.most if with_grace else verdict.bound.left

    def accept(self, token: int, now: float = 0) -> None:
        self._accept(token, now)

    def insert(self, *inserts: Insert, as_thought: bool = False) -> None:
        self._insert(*inserts, as_thought=as_thought)

    def note_closing(self) -> None:
        self._note_closing()

    def end(self, finish: Finish, last_token: int | None = None) -> None:
        self._end(finish, last_token)


class Turn(State):
    """A turn that takes either kind of brief."""


class Setup(setup.Setup):
    """A set-up that makes such turns."""

    async def turn(self, prompt: Prompt) -> Turn:
        made = await super().turn(prompt)
        return Turn(made.brief, made.reader)


class Steering:
    """Makes a turn's insertions between two legs, without planning the next."""

    def __init__(self, turn: transitions.Turn, script: Script) -> None:
        self.must_go_on = False
        self._turn = turn
        turn.brief = replace(turn.brief, script=script)

    def steer(self, held: int | None) -> None:
        turn, prods = self._turn, self._turn.transcript.prods
        turn._doubt = turn._doubt_ahead(turn.review())
        doubt = None if held is None else turn._doubt_about(held)
        if held is not None and doubt is None:
            turn._accept(held)
        turn._steer(Held(held, doubt) if held is not None and doubt else None)
        self.must_go_on = turn.transcript.prods > prods


def wants_a_look(turn: transitions.Turn) -> bool:
    return turn._doubt_ahead(turn.review()) is not None


def step(turn: transitions.Turn, also_banned: Iterable[int] = ()) -> Leg:
    return turn._legs.step(also_banned)


def plan(turn: transitions.Turn) -> Leg:
    return turn._legs.plan(turn.phase, turn.review())
