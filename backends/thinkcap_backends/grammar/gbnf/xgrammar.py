"""Rewrites GBNF for xgrammar, which reads nearly the same notation."""

import re
from collections.abc import Mapping

from thinkcap_backends.grammar.limits import Unsupported

_LEXEME = re.compile(
    r"""(?P<quoted> "(?:[^"\\]++|\\.)*+" | \[(?:[^\]\\]++|\\.)*+\] )
      | (?P<comment> \#[^\n]* )
      | (?P<other_than> !? ) (?P<token> <[^<>\n]*+> )
      | \.""",
    re.VERBOSE | re.DOTALL,
)
_ESCAPE = re.compile(r"\\(?:x([0-9A-Fa-f]{2})|(.))", re.DOTALL)
_BY_NUMBER = re.compile(r"<\[(\d{1,9})\]>", re.ASCII)


def for_xgrammar(grammar: str, special: Mapping[str, int]) -> str:
    """`special` gives the ids of tokens that the grammar names by their spelling."""

    def rewritten(lexeme: re.Match[str]) -> str:
        if quoted := lexeme["quoted"]:
            return _ESCAPE.sub(_of_fixed_length, quoted)
        if token := lexeme["token"]:
            return f"{'Exclude' * bool(lexeme['other_than'])}Token({_id(token, special)})"
        return "" if lexeme["comment"] else r"[\u0000-\U0010FFFF]"

    return _LEXEME.sub(rewritten, grammar)


def _of_fixed_length(escape: re.Match[str]) -> str:
    """xgrammar's `\\x` takes every hex digit that follows it, so `\\x22a` would be one letter."""
    digits, character = escape.groups()
    if digits:
        return f"\\u00{digits}"
    return f"\\u{ord(character):04X}" if character in "[]" else escape[0]


def _id(token: str, special: Mapping[str, int]) -> int:
    if number := _BY_NUMBER.fullmatch(token):
        return int(number[1])
    if token not in special:
        raise Unsupported(f"{token[:60]} is no token of this model")
    return special[token]
