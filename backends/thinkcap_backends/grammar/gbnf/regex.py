"""Parses the regular expressions of JSON Schema, which are JavaScript's."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from thinkcap_backends.grammar.limits import Unsupported

Ranges = tuple[tuple[int, int], ...]
"""Code points, as sorted pairs of a first and a last."""


@dataclass(frozen=True)
class Characters:
    """Any one character of a set."""

    ranges: Ranges


@dataclass(frozen=True)
class Anchor:
    """The start or the end of the text."""

    start: bool


@dataclass(frozen=True)
class Repeat:
    """One part, a number of times."""

    part: "Node"
    least: int
    most: int | None


@dataclass(frozen=True)
class Group:
    """A choice between sequences of parts."""

    branches: tuple[tuple["Node", ...], ...]


Node = Characters | Anchor | Repeat | Group


class Inexpressible(Exception):
    """The pattern may be valid, but a grammar cannot say the same."""


def joined(ranges: Iterable[tuple[int, int]]) -> Ranges:
    found: list[tuple[int, int]] = []
    for low, high in sorted(ranges):
        if found and low <= found[-1][1] + 1:
            found[-1] = found[-1][0], max(high, found[-1][1])
        else:
            found.append((low, high))
    return tuple(found)


def all_but(ranges: Iterable[tuple[int, int]]) -> Ranges:
    ranges = joined(ranges)
    lows, highs = (
        [0, *(high + 1 for _, high in ranges)],
        [*(low - 1 for low, _ in ranges), 0x10FFFF],
    )
    return tuple((low, high) for low, high in zip(lows, highs, strict=True) if low <= high)


def _each(characters: str) -> Ranges:
    return joined((ord(character), ord(character)) for character in characters)


_DEEPEST = 30
_LINE_ENDS = _each("\n\r\u2028\u2029")
_SPACES = _each("\t\v\f \xa0\u1680\u202f\u205f\u3000\ufeff")
_CLASSES = {
    "d": ((48, 57),),
    "s": joined([*_SPACES, *_LINE_ENDS, (0x2000, 0x200A)]),
    "w": ((48, 57), (65, 90), (95, 95), (97, 122)),
}
_ESCAPES = {
    **_CLASSES,
    **{letter.upper(): all_but(ranges) for letter, ranges in _CLASSES.items()},
    **{letter: _each(meant) for letter, meant in zip("tnvfr0", "\t\n\v\f\r\0", strict=True)},
}
_ANCHOR = re.compile(r"(\^|\\A)|\$|\\[Zz]")
_COUNT = re.compile(r"(?:([*+?])|\{(\d{1,9})(,(\d{0,9}))?\})([?+]?)")
_SIGNS = {"*": (0, None), "+": (1, None), "?": (0, 1)}
_OPENING = re.compile(r"\((?:\?:|\?P?<\w+>|(\?))?")
_CODE = re.compile(r"x([0-9a-fA-F]{2})|u([0-9a-fA-F]{4})|u\{([0-9a-fA-F]{1,5})\}")
_DASH = re.compile(r"-(?!\])")


def parse(pattern: str) -> Group:
    parser = _Parser(pattern)
    tree = parser.group(0)
    if parser.next:
        raise parser.invalid("a bracket closes nothing")
    return tree


class _Parser:
    def __init__(self, pattern: str) -> None:
        self._pattern = pattern
        self._at = 0

    @property
    def next(self) -> str:
        return self._pattern[self._at : self._at + 1]

    def invalid(self, why: str) -> Unsupported:
        return Unsupported(f"the pattern {self._pattern[:200]!r} is not valid: {why}")

    def group(self, depth: int) -> Group:
        if depth > _DEEPEST:
            raise Inexpressible
        branches: list[list[Node]] = [[]]
        while self.next not in ("", ")"):
            if self._skip("|"):
                branches.append([])
            else:
                branches[-1].append(self._counted(self._atom(depth)))
        return Group(tuple(map(tuple, branches)))

    def _skip(self, character: str) -> bool:
        found = self.next == character
        self._at += found
        return found

    def _match(self, expression: re.Pattern[str]) -> re.Match[str] | None:
        if found := expression.match(self._pattern, self._at):
            self._at = found.end()
        return found

    def _atom(self, depth: int) -> Node:
        if anchor := self._match(_ANCHOR):
            return Anchor(start=bool(anchor[1]))
        if opening := self._match(_OPENING):
            if opening[1]:  # look-around, or flags
                raise Inexpressible
            group = self.group(depth + 1)
            if not self._skip(")"):
                raise self.invalid("a group is not closed")
            return group
        if self._match(_COUNT):
            raise self.invalid("there is nothing to repeat")
        if self._pattern.startswith("{,", self._at):  # a count in Python, but text in JavaScript
            raise Inexpressible
        if self._skip("."):
            return Characters(all_but(_LINE_ENDS))
        return Characters(self._class() if self._skip("[") else self._character())

    def _counted(self, part: Node) -> Node:
        if not (count := self._match(_COUNT)):
            return part
        sign, least, comma, most, mode = count.groups()
        if mode == "+":  # possessive
            raise Inexpressible
        if sign:
            return Repeat(part, *_SIGNS[sign])
        if most and int(most) < int(least):
            raise self.invalid("a count's minimum exceeds its maximum")
        return Repeat(part, int(least), int(most or least) if most or not comma else None)

    def _class(self) -> Ranges:
        negated = self._skip("^")
        if self.next == "]" or self._pattern.startswith("[:", self._at):
            raise Inexpressible  # dialects disagree on what these mean
        found: list[tuple[int, int]] = []
        while not self._skip("]"):
            first = self._character()
            if not self._match(_DASH):
                found += first
                continue
            last = self._character()
            if any(len(end) > 1 or end[0][0] != end[0][1] for end in (first, last)):
                found += (*first, *_each("-"), *last)  # as in [\w-.]
            elif first > last:
                raise self.invalid("a range runs backwards")
            else:
                found.append((first[0][0], last[0][0]))
        return all_but(found) if negated else joined(found)

    def _character(self) -> Ranges:
        escaped = self._skip("\\")
        if escaped and (code := self._match(_CODE)):
            return _each(chr(int(code[1] or code[2] or code[3], 16)))
        if not (character := self.next):
            raise self.invalid("it ends too soon")
        self._at += 1
        if escaped and character in _ESCAPES:
            return _ESCAPES[character]
        if escaped and character.isascii() and character.isalnum():
            raise Inexpressible  # a word boundary, a back-reference or a Unicode property
        return ((ord(character), ord(character)),)
