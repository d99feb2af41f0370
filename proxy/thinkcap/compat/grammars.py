"""GBNF straight from a schema or a set of tools, as before there were typed constraints."""

from typing import Any

from thinkcap_backends.constraints.kinds import Choice as Choice
from thinkcap_backends.constraints.kinds import Compiled, OpenCall, Schema
from thinkcap_backends.constraints.tools import Toolset
from thinkcap_backends.gbnf.compiler import compile_gbnf


def answer_grammar(schema: Any) -> str:
    return _compiled(Schema(schema)).grammar


def unenforced_keywords(schema: Any) -> list[str]:
    return list(_compiled(Schema(schema)).unenforced)


def choice_grammar(choice: Choice) -> str:
    return _compiled(choice).grammar


def call_grammar(tools: Toolset, opener: str, written: str) -> str | None:
    compiled = compile_gbnf(OpenCall(tools, opener, written))
    return compiled.grammar if compiled else None


def _compiled(constraint: Schema | Choice) -> Compiled:
    compiled = compile_gbnf(constraint)
    assert compiled, "only a call can fit nothing"
    return compiled
