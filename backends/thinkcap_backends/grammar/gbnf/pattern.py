"""A schema's regular expression, as a grammar for the inside of a string."""

from collections.abc import Sequence
from enum import Enum, auto
from functools import lru_cache

from thinkcap_backends.grammar.gbnf.notation import Grammar, escape, literal
from thinkcap_backends.grammar.gbnf.regex import (
    Anchor,
    Characters,
    Group,
    Inexpressible,
    Node,
    Ranges,
    Repeat,
    all_but,
    parse,
)

_LONGEST = 10_000
_NEEDS_ESCAPE = ((0, 0x1F), (0x22, 0x22), (0x5C, 0x5C))
_NEVER = ((0, 0), (0xD800, 0xDFFF))
_ESCAPES = dict(zip('"\\/\b\f\n\r\t', '"\\/bfnrt', strict=True))
# This stands for any character, or for both halves of one, and the validator sees which it is.
_BY_CODE = r'"\\u" [0-9a-fA-F]{4} ("\\u" [dD] [c-fC-F] [0-9a-fA-F]{2})?'
_WRITTEN_PLAINLY = (0x20, 0x7E), (0x9, 0xA), (0xD, 0xD)


class _Side(Enum):
    """What lies on one side of a part. A pattern is searched for, so it may be any text."""

    ANY_TEXT = auto()
    NOTHING = auto()
    PATTERN = auto()


class Pattern:
    """Translates one pattern, and then tells whether its strings could hold a tag."""

    def __init__(self, grammar: Grammar, *, escaped: bool) -> None:
        """`escaped` is for a string in JSON."""
        self.allows_tags = False
        self._grammar = grammar
        self._escaped = escaped

    def translate(self, pattern: str) -> str | None:
        """None if the pattern is valid, but beyond what a grammar can say."""
        if len(pattern) > _LONGEST:
            return None
        self._grammar.work.spend(2 * len(pattern))
        try:
            return self._node(parse(pattern), _Side.ANY_TEXT, _Side.ANY_TEXT)
        except Inexpressible:
            return None

    def _node(self, node: Node, left: _Side = _Side.PATTERN, right: _Side = _Side.PATTERN) -> str:
        match node:
            case Group(branches):
                return self._grammar.either(self._sequence(b, left, right) for b in branches)
            case Repeat():
                body = self._repeat(node)
            case Characters(ranges):
                body = self._characters(ranges)
            case Anchor():
                raise Inexpressible  # it stands in the middle, or in a part that repeats
        return f"{self._padding(left)} {body} {self._padding(right)}".strip()

    def _sequence(self, nodes: Sequence[Node], left: _Side, right: _Side) -> str:
        first, end = 0, len(nodes)
        while first < end and nodes[first] == Anchor(start=True) and left is not _Side.PATTERN:
            first, left = first + 1, _Side.NOTHING
        while first < end and nodes[end - 1] == Anchor(start=False) and right is not _Side.PATTERN:
            end, right = end - 1, _Side.NOTHING
        parts = (
            self._node(
                nodes[at],
                left if at == first else _Side.PATTERN,
                right if at == end - 1 else _Side.PATTERN,
            )
            for at in range(first, end)
        )
        return " ".join(parts) or self._padding(left) or self._padding(right) or '""'

    def _repeat(self, node: Repeat) -> str:
        part, least, most = node.part, node.least, node.most
        # llama.cpp takes a repeated part that may be empty for left recursion.
        while most not in (0, 1) and _may_be_empty(part):
            match part:
                case Group(((only,),)):
                    part = only
                case Repeat(inner, _, times):
                    part, least, most = (
                        inner,
                        0,
                        0 if times == 0 else most and times and most * times,
                    )
                case _:
                    raise Inexpressible
        return self._grammar.repeat(self._node(part), least, most)

    def _padding(self, side: _Side) -> str:
        if side is not _Side.ANY_TEXT:
            return ""
        return self._grammar.repeat(self._characters(all_but(())), 0, None)

    def _characters(self, ranges: Ranges) -> str:
        self.allows_tags |= _holds(ranges, "<")
        return (_brief if len(ranges) < 32 else _class)(ranges, self._escaped)


def _class(ranges: Ranges, escaped: bool) -> str:
    plain = all_but([*all_but(ranges), *_NEVER, *(_NEEDS_ESCAPE if escaped else ())])
    spans = "".join(f"{escape(chr(low))}-{escape(chr(high))}" for low, high in plain)
    options = [f"[{spans}]"] if plain else []
    if escaped:
        held = (letter for meant, letter in _ESCAPES.items() if _holds(ranges, meant))
        options += [literal(f"\\{letter}") for letter in held]
        if all_but([*all_but(ranges), *_WRITTEN_PLAINLY]):
            options.append(_BY_CODE)
    if not options:
        raise Inexpressible  # it asks for a control character
    return f"({' | '.join(options)})"


_brief = lru_cache(maxsize=512)(_class)


def _holds(ranges: Ranges, character: str) -> bool:
    return any(low <= ord(character) <= high for low, high in ranges)


def _may_be_empty(node: Node) -> bool:
    match node:
        case Repeat(part, least, _):
            return not least or _may_be_empty(part)
        case Group(branches):
            return any(all(map(_may_be_empty, branch)) for branch in branches)
    return isinstance(node, Anchor)
