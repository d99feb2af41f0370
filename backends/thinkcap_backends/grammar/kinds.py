"""The kinds of constraint. Each engine compiles them into a grammar in its own notation."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from thinkcap_backends.grammar.tools import Toolset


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
class CallOrAnswer:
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


@dataclass(frozen=True)
class Whole:
    """Any text up to `end_marker`, and then a reply: the `answer`, or else text that may call."""

    special: Mapping[str, int]
    end_marker: str = ""
    """A special token. Empty if the reply begins at once."""
    lead_in: str = ""
    """What lies between that and the reply."""
    answer: Compiled | None = None
    tools: Toolset | None = None
    not_calls: tuple[str, ...] = ()
    """Other things that a reply may begin with, even if they begin like a call."""

    @cached_property
    def call_token(self) -> str | None:
        """The opener, if it is a special token. A call is then held wherever that comes."""
        opener = self.tools.syntax.openers[0] if self.tools else None
        return opener if opener in self.special else None

    @cached_property
    def call_starts(self) -> Mapping[str, str]:
        """Otherwise it is held only if the reply begins with one of these. Each has its opener."""
        syntax = self.tools.syntax if self.tools else None
        openers = (
            (opener for opener in syntax.openers if opener != syntax.stand_in) if syntax else ()
        )
        return {self.lead_in + opener: opener for opener in openers}

    def holds(self, calls: str) -> bool:
        """Whether the calls of a reply that has nothing else are held to their tools."""
        return (
            self.call_token in calls
            if self.call_token
            else calls.startswith(tuple(self.call_starts))
        )


Constraint = AnyText | Schema | ClientGrammar | CallOrAnswer | OpenCall | Trial | Whole

Compiler = Callable[[Constraint], Compiled | None]
"""It does no I/O. None means that there is nothing to hold the engine to, as with a call that
fits no tool. A schema that cannot be compiled raises `Unsupported`."""
