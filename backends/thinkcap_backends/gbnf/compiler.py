"""Turns each kind of constraint into GBNF."""

from thinkcap_backends.constraints.kinds import (
    AnyText,
    Choice,
    ClientGrammar,
    Compiled,
    Constraint,
    OpenCall,
    Schema,
    Trial,
)
from thinkcap_backends.constraints.limits import Unsupported
from thinkcap_backends.gbnf.calls import Calls, marker
from thinkcap_backends.gbnf.notation import Grammar, allowing_only, check_size
from thinkcap_backends.gbnf.schema import Values


def compile_gbnf(constraint: Constraint) -> Compiled | None:
    try:
        return _compiled(constraint)
    except RecursionError as error:
        raise Unsupported("it is nested too deeply") from error


def _compiled(constraint: Constraint) -> Compiled | None:
    grammar = Grammar()
    match constraint:
        case AnyText():
            return Compiled("")  # llama.cpp takes an empty grammar to allow anything
        case ClientGrammar(text):
            check_size(len(text))
            return Compiled(text)
        case Schema(schema):
            values = Values(grammar, schema)
            return Compiled(grammar.text(values.rule(schema)), tuple(sorted(values.unenforced)))
        case Choice():
            return _choice(grammar, constraint)
        case OpenCall(tools, opener, written):
            calls = Calls.of(tools)
            section = calls.section(opener, written)
            return Compiled(grammar.text(section) + calls.rules) if section else None
        case Trial(compiled, text):
            return Compiled(allowing_only(compiled.grammar, text)) if compiled.grammar else None


def _choice(grammar: Grammar, choice: Choice) -> Compiled:
    calls = Calls.of(choice.tools)
    options = [
        f"{marker(opener, choice.special)} {calls.section(opener, '')}"
        for opener in choice.tools.syntax.openers
    ]
    unenforced: set[str] = set()
    if choice.schema is not None:
        values = Values(grammar, choice.schema)
        opening = marker(choice.answer_marker, choice.special)
        options.append(f"{opening} {values.rule(choice.schema)}")
        unenforced = values.unenforced
    return Compiled(grammar.text(" | ".join(options)) + calls.rules, tuple(sorted(unenforced)))
