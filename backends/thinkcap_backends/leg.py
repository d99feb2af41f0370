"""One generation call: what is asked of an engine, and what it gives back."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from thinkcap_backends.media import Placed

Json = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Cue:
    """A text, with the ids that an engine makes of it when it is part of an `Ending`."""

    text: str
    ids: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Ending:
    """What an engine writes by itself in mid-leg: `message` and `end`, and then it goes on.

    It does so `after` tokens have followed `start`, or at `Seat.stop`, unless `end` came sooner. It
    may wait for a whole character first, and it may count afresh from a later `start`.
    """

    start: Cue
    after: int
    message: Cue
    end: Cue
    started: bool = False
    """The leg's ids already end with `start`."""


@dataclass(frozen=True, slots=True)
class Leg:
    """Continue `ids` by at most `limit` tokens.

    An engine may stop short of the limit whenever that suits it, unless there is a grammar, which
    cannot be resumed. It never commits the last token that it made.
    """

    ids: Sequence[int]
    limit: int
    stop: tuple[str, ...] = ()
    """End after the token that completes one of these texts, and deliver that token."""
    grammar: str | None = None
    """A constraint, as `Engine.compile` wrote it for this engine."""
    banned: tuple[int, ...] = ()
    exact: bool = False
    """A cut may follow, so every id up to the limit has to arrive."""
    stoppable: bool = False
    """A live cut may come, so be ready to stop and drain."""
    sampling: Mapping[str, Any] = field(default_factory=dict)
    """Under llama.cpp's names."""
    media: tuple[Placed, ...] = ()
    opens: bool = False
    """It brings the turn's prompt: no leg has run on this seat before it."""
    branch_points: tuple[int, ...] = ()
    """Where in `ids` a later prompt is likely to part from this one, in ascending order."""
    lasting: bool = False
    """The next prompt will probably repeat what this leg makes, as in a tool loop."""
    horizon: int | None = None
    """Set if the leg only pauses a thought: how many more tokens that thought may take."""
    ending: Ending | None = None
    """Only for a seat that `WritesEndings`."""
    final: bool = False
    """No further leg is expected after it."""
    choice_of: Hashable | None = None
    """The same for the choices of one request, whose first legs differ only in their seed."""
    aside: bool = False
    """A probe. The next leg will probably go back to what the engine holds now."""
    priority: float = 0
    """Where turns share a context, the one with the lowest steps out when it is full."""
    resumes: bool = False
    """It takes up a turn that was broken off, so the engine may hold all of `ids` or more."""


@dataclass(slots=True)
class Tokens:
    """Everything that arrived together."""

    ids: list[int]
    logprobs: list[Json] = field(default_factory=list)
    is_ending: bool = False
    """They spell the leg's `Ending`, though the model too may have written that."""


@dataclass(slots=True)
class LegReport:
    """The engine's own account of a leg, filled in as it becomes known."""

    reused: int | None = None
    read: int | None = None
    read_again: int = 0
    """The part of `read` that the engine had lost in mid-leg."""
    timings: Json = field(default_factory=dict)
    """Under llama.cpp's names."""
    loss: str | None = None
    """Why the engine may now hold ids that were never delivered."""
    advice: str | None = None
    """Why this leg had to read again, if a setting of the engine would cure that."""
    block: int = 1
    """The engine's cache keeps only whole blocks of this many tokens."""

    def include(self, earlier: "LegReport") -> None:
        """Add what a call that prepared this leg has read."""
        if self.read is not None and earlier.read is not None:
            self.reused, self.read = earlier.reused, self.read + earlier.read
            milliseconds = sum(report.timings.get("prompt_ms", 0) for report in (self, earlier))
            self.timings = self.timings | {"prompt_n": self.read, "prompt_ms": milliseconds}


@dataclass(slots=True)
class Fork:
    """What came of a probe that ran on a copy of the turn's sequence."""

    tokens: Tokens
    report: LegReport
    is_whole: bool
    """It is not if the turn's own leg ended first, or if the context had no room for it."""
    ahead: Tokens
    """What the turn's own leg made meanwhile."""
