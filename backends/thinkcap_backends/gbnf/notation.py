"""Writes GBNF, llama.cpp's grammar notation."""

import re
from collections.abc import Iterable

from thinkcap_backends.constraints.kinds import Unsupported as Unsupported

MOST_REPEATS = 1000  # llama.cpp expands a repetition, and refuses a large one


class Grammar:
    """A set of named rules, in which equal bodies share a name."""

    def __init__(self) -> None:
        self._bodies: dict[str, str] = {}
        self._names: dict[str, str] = {}

    def reserve(self) -> str:
        """A name to `define` later, for rules that refer to themselves."""
        name = f"r{len(self._bodies)}"
        self._bodies[name] = '""'
        return name

    def define(self, name: str, body: str) -> str:
        self._bodies[name] = body
        return name

    def rule(self, body: str) -> str:
        if body not in self._names:
            self._names[body] = self.define(self.reserve(), body)
        return self._names[body]

    def either(self, options: Iterable[str]) -> str:
        return self.rule(" | ".join(dict.fromkeys(options)))

    def through(self, closer: str) -> str:
        """Any text up to and including the first `closer`, whose first character is its own."""
        if (key := f"\0{closer}") not in self._names:
            states = [self.reserve() for _ in closer] + [""]
            for matched, wanted in enumerate(closer):
                moves = {closer[0]: states[1], wanted: states[matched + 1]}
                options = [f"{literal(character)} {state}" for character, state in moves.items()]
                others = f"[^{''.join(map(escape, moves))}] {states[0]}"
                self.define(states[matched], " | ".join([*options, others]))
            self._names[key] = states[0]
        return self._names[key]

    def text(self, root: str) -> str:
        rules = {"root": root} | self._bodies
        return "".join(f"{name} ::= {body}\n" for name, body in rules.items())


def literal(text: str) -> str:
    return '"' + re.sub(r'["\\\x00-\x1f]', lambda found: escape(found[0]), text) + '"'


def escape(character: str) -> str:
    code = ord(character)
    return f"\\x{code:02X}" if code < 0x100 else f"\\U{code:08X}"


def repeated(item: str, least: int, most: int | None) -> str:
    if most is not None and most < least:
        raise Unsupported("a minimum exceeds its maximum")
    if least > MOST_REPEATS:
        raise Unsupported(f"a minimum is over the limit of {MOST_REPEATS}")
    if most == 0:
        return '""'
    return f"({item}){{{least},{'' if most is None or most > MOST_REPEATS else most}}}"


def allowing_only(grammar: str, text: str) -> str:
    """A user's grammar, still checked in full, but allowing nothing other than `text`."""
    if not re.search(r"(?m)^\s*root\s*::=", grammar):
        return grammar
    # Its uses too, or left recursion goes unseen. In a string or a class a suffix is harmless.
    renamed = re.sub(r"(?<![\w<-])root(?![\w-])", "rootOfTheUser", grammar)
    return f"{renamed}\nroot ::= {literal(text)}\n"
