"""The one shape of a policy, and how the wishes of several become one verdict."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from typing import Protocol

from thinkcap.core.events import Finish, Reason
from thinkcap.turn.limits import Limits


class TurnView(Protocol):
    """What a policy may know of a turn."""

    @property
    def limits(self) -> Limits: ...
    @property
    def thought_tokens(self) -> int: ...
    @property
    def recent_thought(self) -> str: ...
    @property
    def room(self) -> int: ...
    @property
    def nudges(self) -> int: ...
    @property
    def whole_calls(self) -> Sequence[str]: ...
    @property
    def spare_probes(self) -> float: ...


@dataclass(frozen=True)
class Cut:
    """End the thinking as soon as the engine can be stopped."""

    reason: Reason


@dataclass(frozen=True)
class Bound:
    """Allow this many more thinking tokens, and then cut."""

    left: int
    reason: Reason
    firm: bool = True
    """No leeway goes past a firm bound."""


@dataclass(frozen=True)
class Leeway:
    """Allow this many more in all, even past a bound, and ask again after each of these texts."""

    left: int
    stop: tuple[str, ...]
    in_doubt: bool = False
    """The thought may be at a good place to end, and only the next token will show it."""


@dataclass(frozen=True)
class ThinkOn:
    """If the model stops thinking now, nudge it to go on."""


class ProbeKind(Enum):
    """What a probe finds out."""

    CLOSING = "closing"
    """Whether the model would close its thinking, if this sentence ended a line."""
    TRIAL = "trial"
    """What it would reply, if the thinking were closed here."""
    HEADING = "heading"
    """What it would write under the heading of a final answer."""
    BOX = "box"
    """What it would write in a box under that heading."""

    @property
    def closes(self) -> bool:
        """Whether the probe rewrites the thought's last token, as the end of the thought."""
        return self in (ProbeKind.CLOSING, ProbeKind.TRIAL)


@dataclass(frozen=True)
class Probe:
    """Make a probe at the first place for one after this many more tokens."""

    kind: ProbeKind
    after: int
    limit: int = 0
    """The most tokens of a trial."""


Wish = Cut | Bound | Leeway | ThinkOn | Probe


@dataclass(frozen=True)
class Reading:
    """What the model wrote in a probe."""

    kind: ProbeKind
    pieces: Sequence[str]
    """Without the marker, if it closed its thinking."""
    logprobs: Sequence[float] = ()
    closes: bool = False
    cost: int = 0
    """The tokens that the engine read and made for it."""
    reply: str | None = None
    """The calls or the value of a whole trial, as a text that is equal for equal ones."""


@dataclass(frozen=True)
class Stop:
    """End the whole turn now, and tell the client why."""

    finish: Finish
    warning: str


class Policy:
    """Looks at one turn, and says what should become of it. It changes nothing."""

    def review(self, turn: TurnView) -> Wish | None:
        """Called between legs, and whenever something asks for a review."""
        return None

    def fires(self, token: int, now: float) -> bool:
        """Sees each thinking token, and returns True to ask for a review in mid-leg."""
        return False

    def stops(self, token: int, turn: TurnView) -> Stop | None:
        """Sees each token of the answer and of the calls."""
        return None

    def keeps(self, reading: Reading, turn: TurnView) -> bool:
        """Sees each probe, and returns True to end the thinking with it."""
        return False


@dataclass(frozen=True)
class Verdict:
    """What all policies together allow."""

    bound: Bound
    leeway: Leeway | None = None
    cut: Reason | None = None
    think_on: bool = False
    probes: Sequence[Probe] = ()

    @property
    def most(self) -> int:
        """The thinking tokens left, with any leeway."""
        return max(self.bound.left, self.leeway.left) if self.leeway else self.bound.left

    @property
    def reason_to_cut(self) -> Reason | None:
        return self.cut or (self.bound.reason if self.most <= 0 else None)


def consult(policies: Iterable[Policy], turn: TurnView, cut: Reason | None) -> Verdict:
    """The first cut and the tightest bound win, and both beat a wish to think on or to probe."""
    wishes = [policy.review(turn) for policy in policies]
    cut = cut or next((wish.reason for wish in wishes if isinstance(wish, Cut)), None)
    bounds = [*(wish for wish in wishes if isinstance(wish, Bound)), Bound(turn.room, "reserve")]
    bound = min(bounds, key=lambda each: each.left)
    if leeway := next((wish for wish in wishes if isinstance(wish, Leeway)), None):
        leeway = replace(leeway, left=min(leeway.left, *(b.left for b in bounds if b.firm)))
    if cut or bound.left <= 0:
        return Verdict(bound, leeway, cut)
    probes = [wish for wish in wishes if isinstance(wish, Probe)]
    return Verdict(bound, leeway, think_on=ThinkOn() in wishes, probes=probes)
