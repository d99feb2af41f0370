"""The kinds of constraint. Each engine compiles them into a grammar in its own notation."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from thinkcap_backends.constraints.tools import Toolset


@dataclass(frozen=True)
class Compiled:
    """A constraint in one engine's notation."""

    grammar: str


@dataclass(frozen=True)
class AnyText:
    """Any answer, written in one leg in which nothing is a marker, and so nothing is a call."""


@dataclass(frozen=True)
class Schema:
    """An answer that is JSON, and valid under this schema."""

    schema: Any
    plain_numbers: bool = False
    """Hold numbers to their bounds, at the price of exponents and of digits past the twentieth.

    That could turn one valid number into another, so it is only for a value that is made again.
    """


@dataclass(frozen=True)
class ClientGrammar:
    """An answer under a grammar that the client wrote in GBNF."""

    text: str


@dataclass(frozen=True)
class Choice:
    """What a reply may be when the model has to call a tool, or else keep to a schema."""

    tools: Toolset
    schema: Any = None
    answer_marker: str = ""


@dataclass(frozen=True)
class OpenCall:
    """The rest of a call that the model has begun, with `written` after its opener."""

    tools: Toolset
    opener: str
    written: str


@dataclass(frozen=True)
class Trial:
    """A grammar that the engine must check in full, though it allows nothing but `text`."""

    compiled: Compiled
    text: str = "~"


Constraint = AnyText | Schema | ClientGrammar | Choice | OpenCall | Trial

Compiler = Callable[[Constraint], Compiled | None]
"""It does no I/O. None means that there is nothing to hold the engine to, as with a call that
fits no tool. A schema that cannot be compiled raises `Unsupported`."""
