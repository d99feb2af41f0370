"""Turns each kind of constraint into GBNF."""

from thinkcap_backends.grammar.gbnf.calls import Calls
from thinkcap_backends.grammar.gbnf.notation import Grammar, allowing_only, check_size
from thinkcap_backends.grammar.gbnf.schema import Values
from thinkcap_backends.grammar.gbnf.tokens import also_by_name, marker
from thinkcap_backends.grammar.gbnf.whole import whole_grammar
from thinkcap_backends.grammar.kinds import (
    AnyText,
    CallOrAnswer,
    ClientGrammar,
    Compiled,
    Constraint,
    OpenCall,
    Schema,
    Trial,
    Whole,
)
from thinkcap_backends.grammar.limits import Unsupported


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
        case Schema(schema, plain_numbers):
            return Compiled(grammar.text(Values(grammar, schema, plain_numbers).rule(schema)))
        case CallOrAnswer():
            return _choice(grammar, constraint)
        case OpenCall(tools, opener, written):
            calls = Calls.of(tools)
            section = calls.section(opener, written)
            return Compiled(grammar.text(section) + calls.rules) if section else None
        case Trial(compiled, text):
            return Compiled(allowing_only(compiled.grammar, text)) if compiled.grammar else None
        case Whole():
            return Compiled(whole_grammar(constraint))


def _choice(grammar: Grammar, choice: CallOrAnswer) -> Compiled:
    tools, calls = choice.tools, Calls.of(choice.tools)
    options = [
        f"{marker(opener, tools.special)} {calls.section(opener, '')}"
        for opener in tools.syntax.openers
    ]
    if choice.schema is not None:
        value = Values(grammar, choice.schema, tools.plain_numbers).rule(choice.schema)
        options.append(f"{marker(choice.answer_marker, tools.special)} {value}")
    named = "".join(tools.syntax.openers) + choice.answer_marker
    return Compiled(
        also_by_name(grammar.text(" | ".join(options)) + calls.rules, named, tools.special)
    )
