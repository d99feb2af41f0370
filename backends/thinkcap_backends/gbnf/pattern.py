"""A schema's regular expression, as a grammar for the inside of a string."""

import re
from collections.abc import Iterable
from importlib import import_module
from typing import Any

from thinkcap_backends.gbnf.notation import Grammar, Unsupported, escape, repeated

_parser: Any = import_module("re._parser")  # what `sre_parse` became

Ranges = list[tuple[int, int]]

_EVERYTHING = [(0, 0x10FFFF)]
_NEEDS_ESCAPE = [(0, 0x1F), (0x22, 0x22), (0x5C, 0x5C), (0xD800, 0xDFFF)]
_ESCAPES = {'"': '\\"', "\\": "\\\\", "\n": "\\n", "\t": "\\t"}
# Schemas use JavaScript's syntax, and Python's parser does not know these parts of it.
_GROUP_NAME = re.compile(r"(?<!\\)\(\?<\w+>")
_FOREIGN = re.compile(r"\\[pPu]\{|\\k<|\[\^\]")
_CATEGORIES = {
    "DIGIT": [(48, 57)],
    "SPACE": [(9, 13), (32, 32)],
    "WORD": [(48, 57), (65, 90), (95, 95), (97, 122)],
}


class Pattern:
    def __init__(self, grammar: Grammar, *, escaped: bool) -> None:
        """`escaped` is for a string in JSON."""
        self._grammar = grammar
        self._escaped = escaped
        self._anchors: set[str] = set()

    def translate(self, pattern: str) -> str | None:
        """None if the pattern is valid, but beyond what a grammar can say."""
        try:
            if _FOREIGN.search(pattern):
                return None
            body = self._sequence(_parser.parse(_GROUP_NAME.sub("(", pattern)))
        except Unsupported:
            return None
        except (re.error, TypeError, OverflowError) as error:
            raise Unsupported(f"the pattern {pattern!r} is not valid: {error}") from error
        # A schema's pattern is searched for, so any text may stand on a side that has no anchor.
        anything = self._grammar.rule(f"{_characters(_EVERYTHING, self._escaped)}*")
        before, after = ("" if side in self._anchors else anything for side in ("BEGINNING", "END"))
        return f"{before} {body} {after}"

    def _sequence(self, nodes: Iterable[tuple[Any, Any]]) -> str:
        return " ".join(self._node(kind.name, value) for kind, value in nodes) or '""'

    def _node(self, kind: str, value: Any) -> str:
        match kind:
            case "AT" if "BOUNDARY" not in value.name:
                self._anchors.add(value.name.split("_")[1])
                return '""'
            case "BRANCH":
                return self._grammar.either(map(self._sequence, value[1]))
            case "SUBPATTERN":
                return self._sequence(value[3])
            case "MAX_REPEAT" | "MIN_REPEAT":
                least, most, nodes = value
                if most > 1 and not nodes.getwidth()[0]:  # llama.cpp takes that for left recursion
                    raise Unsupported("a pattern repeats something that may be empty")
                # Its own rule, because llama.cpp multiplies nested counts against its limit.
                return repeated(self._grammar.rule(self._sequence(nodes)), least, most)
        return _characters(_ranges(kind, value), self._escaped)


def _ranges(kind: str, value: Any) -> Ranges:
    match kind:
        case "LITERAL":
            return [(value, value)]
        case "NOT_LITERAL":
            return _without(_EVERYTHING, [(value, value)])
        case "ANY":
            return _without(_EVERYTHING, [(10, 10)])
        case "RANGE":
            return [value]
        case "CATEGORY":
            ranges = _CATEGORIES[value.name.rpartition("_")[2]]
            return _without(_EVERYTHING, ranges) if "NOT" in value.name else ranges
        case "IN":
            members = [r for k, v in value if k.name != "NEGATE" for r in _ranges(k.name, v)]
            return _without(_EVERYTHING, members) if value[0][0].name == "NEGATE" else members
    raise Unsupported("a pattern uses look-around, a word boundary or a back-reference")


def _characters(ranges: Ranges, escaped: bool) -> str:
    plain = _without(ranges, _NEEDS_ESCAPE if escaped else [(0, 0)])
    spans = "".join(f"{escape(chr(low))}-{escape(chr(high))}" for low, high in plain)
    options = [f"[{spans}]"] if plain else []
    for character, sequence in _ESCAPES.items() if escaped else ():
        if any(low <= ord(character) <= high for low, high in ranges):
            options.append(f'"{"".join(map(escape, sequence))}"')
    if not options:
        raise Unsupported("a pattern asks for a control character")
    return f"({' | '.join(options)})"


def _without(ranges: Ranges, holes: Ranges) -> Ranges:
    for start, end in holes:
        halves = (((low, min(high, start - 1)), (max(low, end + 1), high)) for low, high in ranges)
        ranges = [(low, high) for half in halves for low, high in half if low <= high]
    return ranges
