"""The phases of a turn. `transitions.py` leads from one to the next."""

from dataclasses import dataclass
from enum import Enum, auto

from thinkcap.turn.policy import Probe
from thinkcap_backends.leg import Leg


@dataclass(frozen=True)
class Opening:
    """The model has begun neither its thinking nor its answer."""


@dataclass(frozen=True)
class Thinking:
    """Inside a thinking block."""


@dataclass(frozen=True)
class Probing:
    """The model writes on a side branch of its thought, which the client does not see."""

    probe: Probe
    leg: Leg


@dataclass(frozen=True)
class Drafting:
    """A tool call has opened inside the thinking. It is never cut, as it may be the real one."""


@dataclass(frozen=True)
class Settling:
    """The thinking is to be cut, as soon as the model has finished a character or a marker."""

    steps: int = 1


@dataclass(frozen=True)
class Choosing:
    """Outside the thinking, and the model has not yet shown whether it will answer or call."""


@dataclass(frozen=True)
class Answering:
    """The model writes a free answer."""


@dataclass(frozen=True)
class Calling:
    """The model writes tool calls that it has opened by itself."""


@dataclass(frozen=True)
class Constrained:
    """The rest of the reply is one leg, under the request's schema, grammar or choice of tool."""


@dataclass(frozen=True)
class Done:
    """The turn is over."""


Phase = (
    Opening
    | Thinking
    | Probing
    | Drafting
    | Settling
    | Choosing
    | Answering
    | Calling
    | Constrained
    | Done
)


class Doubt(Enum):
    """Why a token is looked at before it is kept."""

    END_OF_TURN = auto()
    """The model may be stopping with no answer."""
    EARLY_CLOSE = auto()
    """It closes its thinking, though a policy wants more."""
    START = auto()
    """It may be starting an answer, though it has to think first or to keep to a grammar."""
    SENTENCE = auto()
    """If it begins with white space, the thought had reached the end of a sentence."""


@dataclass(frozen=True)
class Held:
    """A leg's last token, which the engine has not committed, so that it can still be dropped."""

    token: int
    doubt: Doubt
