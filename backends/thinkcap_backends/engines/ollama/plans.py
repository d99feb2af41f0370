"""Constraints on Ollama, which takes a JSON schema but no grammar.

What a grammar would force around the JSON, we write ourselves.
"""

import json
from dataclasses import dataclass, field, replace
from typing import Any, Self

from thinkcap_backends.grammar.kinds import (
    AnyText,
    CallOrAnswer,
    ClientGrammar,
    Compiled,
    Constraint,
    Schema,
)
from thinkcap_backends.grammar.limits import Unsupported
from thinkcap_backends.grammar.syntax import CALL_ID, NAME
from thinkcap_backends.grammar.tools import Toolset


@dataclass(frozen=True)
class Plan:
    """Stands in a leg's `grammar`."""

    before: str = ""
    schema: Any = None
    after: str = ""
    unless: list[str] = field(default_factory=list)
    """If the model would begin with one of these, it is left to make its call."""

    @classmethod
    def read(cls, grammar: str | None) -> Self:
        return cls(**json.loads(grammar)) if grammar else cls()

    @property
    def compiled(self) -> Compiled:
        return Compiled(json.dumps(vars(self)))


def compile_plan(constraint: Constraint) -> Compiled | None:
    match constraint:
        case AnyText():
            return Compiled("")
        case ClientGrammar():
            raise Unsupported("Ollama takes a JSON schema, but no grammar")
        case Schema(schema):
            return _answer(schema).compiled
        case CallOrAnswer(tools, None):
            return _call(tools).compiled
        case CallOrAnswer(tools, schema, marker):
            return replace(_answer(schema), before=marker, unless=[*tools.syntax.openers]).compiled
        case _:
            return None


def _answer(schema: Any) -> Plan:
    # Ollama takes only an object, and `true` allows what an empty one does.
    return Plan(schema=schema if isinstance(schema, dict) else {})


def _call(tools: Toolset) -> Plan:
    syntax = tools.syntax
    opener, head = syntax.heads[0]
    (name, schema), *others = tools.schemas.items()
    if others:
        return Plan(opener)
    before = opener + head.replace(NAME, name).replace(CALL_ID, "0")
    if syntax.arguments != "json" or tools.several:
        return Plan(before)
    return Plan(before, {"type": "object"} | schema, syntax.tail + syntax.closer)
