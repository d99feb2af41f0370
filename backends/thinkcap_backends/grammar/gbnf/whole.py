"""One grammar for a thought and the reply after it, so that both fit in one leg."""

import re
from collections.abc import Collection, Mapping

from thinkcap_backends.grammar.gbnf.calls import Calls
from thinkcap_backends.grammar.gbnf.notation import escape, literal
from thinkcap_backends.grammar.gbnf.tokens import also_by_name, marker
from thinkcap_backends.grammar.kinds import Whole
from thinkcap_backends.grammar.tools import Toolset

_ANY_TEXT = r"[^\x00]*"
_ROOT = re.compile(r"root ::= (.*)\n")


def whole_grammar(whole: Whole) -> str:
    special, named = whole.special, whole.end_marker
    if whole.answer is not None:
        root, rules = _split(whole.answer.grammar) if whole.answer.grammar else (_ANY_TEXT, "")
        reply, named = f"{marker(whole.lead_in, special)} ({root})", named + whole.lead_in
    else:
        assert whole.tools
        reply, rules = _text_or_calls(whole, whole.tools), Calls.of(whole.tools).rules
        named += whole.call_token or ""
    if whole.end_marker:
        reply = _up_to(special[whole.end_marker], reply)
    return also_by_name(f"root ::= {reply}\n{rules}", named, special)


def beginning_with(opening: str, grammar: str | None, special: Mapping[str, int]) -> str:
    """Make a leg write `opening` first.

    `grammar` must begin with rules for tokens. Those cannot start in the middle of a token, so the
    model cannot write a longer one that runs past the opening.
    """
    first = marker(opening, special)
    any_token = f"{first.split()[0]} | !{first.split()[0]}"
    root, rules = _split(grammar) if grammar else (f"({any_token})*", "")
    return also_by_name(f"root ::= {first} ({root})\n{rules}", opening, special)


def _split(grammar: str) -> tuple[str, str]:
    """The body of the root in one of our own grammars, and the other rules."""
    found = _ROOT.match(grammar)
    assert found
    return found[1], grammar[found.end() :]


def _up_to(token: int, then: str) -> str:
    return f"(!<[{token}]>)* (<[{token}]> ({then}))?"


def _text_or_calls(whole: Whole, tools: Toolset) -> str:
    calls = Calls.of(tools)
    if whole.call_token:
        return _up_to(whole.special[whole.call_token], calls.section(whole.call_token, "") or '""')
    options = [
        f"{literal(start)} {calls.section(opener, '')}"
        for start, opener in whole.call_starts.items()
    ]
    options += [f"{literal(whole.lead_in + text)} {_ANY_TEXT}" for text in whole.not_calls]
    return " | ".join([*options, _not_beginning_with(whole.call_starts)])


def _not_beginning_with(texts: Collection[str]) -> str:
    firsts = sorted({text[0] for text in texts})
    options = ['""', f"[^{''.join(map(escape, firsts))}] {_ANY_TEXT}"]
    for first in firsts:
        rests = [text[1:] for text in texts if text[0] == first]
        if all(rests):
            options.append(f"{literal(first)} ({_not_beginning_with(rests)})")
    return " | ".join(options)
