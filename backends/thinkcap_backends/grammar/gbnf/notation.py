"""Writes GBNF, llama.cpp's grammar notation."""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from os.path import commonprefix
from typing import Any, TypeVar

from thinkcap_backends.grammar.limits import Impossible, TooLarge, Work

T = TypeVar("T")

MOST_REPEATS = 1000  # llama.cpp expands a repetition, and refuses a large one
MOST_CHARACTERS = 2_000_000
_CHARACTERS_A_REPEAT = 4
_LONGEST_LIST = 16
_DEEPEST_TREE = 8


class Grammar:
    """A set of named rules, in which equal bodies share a name."""

    def __init__(self, prefix: str = "r") -> None:
        """Grammars whose names have different prefixes can be joined."""
        self.work = Work()
        self._prefix = prefix
        self._bodies: dict[str, str] = {}
        self._made: dict[Hashable, Any] = {}
        self._size = 0

    def reserve(self) -> str:
        """A name to `define` later, for rules that refer to themselves."""
        name = f"{self._prefix}{len(self._bodies)}"
        self._bodies[name] = '""'
        return name

    def define(self, name: str, body: str) -> str:
        self.work.spend()
        self._grow(len(f"{name} ::= \n") + len(body))
        self._bodies[name] = body
        return name

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """What `make` returns, which it is asked for only the first time."""
        if key not in self._made:
            self._made[key] = make()
        made: T = self._made[key]
        return made

    def rule(self, body: str) -> str:
        self.work.spend(1 + len(body) // 32)
        return self.once(body, lambda: self.define(self.reserve(), body))

    def either(self, options: Iterable[str]) -> str:
        return self.rule(" | ".join(dict.fromkeys(options)))

    def repeat(self, item: str, least: int, most: int | None) -> str:
        """A rule for `item` repeated, which counts for as much as llama.cpp will expand it to."""
        # The item gets a rule of its own, because llama.cpp multiplies nested counts.
        body = repeated(self.rule(item), least, most)
        if body not in self._made:
            written = most if most and most <= MOST_REPEATS else min(least, MOST_REPEATS)
            self._grow(_CHARACTERS_A_REPEAT * written)
        return self.rule(body)

    def one_of(self, texts: Iterable[str], depth: int = 0) -> str:
        """Any of `texts`. Many become a tree, since llama.cpp takes quadratic time over a list."""
        texts = list(dict.fromkeys(texts))
        self.work.spend(len(texts) // 8)
        if len(texts) <= _LONGEST_LIST or depth == _DEEPEST_TREE:
            return self.either(map(literal, texts))
        shared = len(commonprefix(texts))  # noqa: RUF071 (these are not paths)
        groups: dict[str, list[str]] = {}
        for text in texts:
            groups.setdefault(text[shared : shared + 1], []).append(text[shared + 1 :])
        options = (f"{literal(key)} {self.one_of(ends, depth + 1)}" for key, ends in groups.items())
        return self.rule(f"{literal(texts[0][:shared])} {self.either(options)}")

    def without(self, phrases: tuple[str, ...]) -> str:
        """Any text that holds none of `phrases`. It has a rule for each beginning of one."""

        def make() -> str:
            begun = sorted({phrase[:n] for phrase in phrases for n in range(len(phrase))})
            states = {text: self.reserve() for text in begun}
            for text, state in states.items():
                # The longest end of the text that leads on comes last, and so wins.
                ends = [text[n:] for n in reversed(range(len(text) + 1))]
                moves = {
                    phrase[len(end)]: end + phrase[len(end)]
                    for end in ends
                    for phrase in phrases
                    if phrase.startswith(end)
                }
                options = [f"{literal(c)} {states[to]}" for c, to in moves.items() if to in states]
                other = f"[^{''.join(map(escape, moves))}] {states['']}"
                self.define(state, " | ".join([*options, other, '""']))
            return states[""]

        return self.once(("without", phrases), make)

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Rules that are added in here are dropped again if it raises."""
        bodies, made, size = len(self._bodies), len(self._made), self._size
        try:
            yield
        except Exception:
            for table, length in ((self._bodies, bodies), (self._made, made)):
                while len(table) > length:
                    table.popitem()
            self._size = size
            raise

    def rules(self) -> str:
        return "".join(f"{name} ::= {body}\n" for name, body in self._bodies.items())

    def text(self, root: str) -> str:
        return f"root ::= {root}\n{self.rules()}"

    def _grow(self, characters: int) -> None:
        self._size += characters
        check_size(self._size)


def check_size(characters: int) -> None:
    if characters > MOST_CHARACTERS:
        raise TooLarge(f"the grammar is over the limit of {MOST_CHARACTERS} characters")


def literal(text: str) -> str:
    check_size(len(text))
    return f'"{text.translate(_ESCAPED)}"'


def escape(character: str) -> str:
    code = ord(character)
    return f"\\x{code:02X}" if code < 0x100 else f"\\U{code:08X}"


_ESCAPED = {code: escape(chr(code)) for code in (*range(0x20), *b'"\\', *range(0xD800, 0xE000))}


def repeated(item: str, least: int, most: int | None) -> str:
    """A count that is too large for llama.cpp is left to the validator."""
    if most is not None and most < least:
        raise Impossible("a minimum exceeds its maximum")
    least = min(least, MOST_REPEATS)
    if most == 0:
        return '""'
    return f"({item}){{{least},{'' if most is None or most > MOST_REPEATS else most}}}"


def allowing_only(grammar: str, text: str) -> str:
    """A user's grammar, still checked in full, but allowing nothing other than `text`."""
    if not re.search(r"(?m)^[ \t\r]*root\s*::=", grammar):
        return grammar
    # Uses of the root are renamed too, or left recursion through it would go unseen. That may
    # alter a string or a class as well, which does no harm, since none of them is ever reached.
    renamed = re.sub(r"root(?<![\w<-]root)(?![\w-])", "rootOfTheUser", grammar)
    return f"{renamed}\nroot ::= {literal(text)}\n"
