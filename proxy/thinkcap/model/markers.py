"""Which markers count in which part of a response."""

import re
from collections.abc import Iterable
from enum import Enum, auto

from thinkcap.model.alphabet import Alphabet
from thinkcap.model.families.family import Family
from thinkcap.model.families.scanner import Scanner
from thinkcap_backends.grammar.syntax import Syntax


class Zone(Enum):
    """The part of a response that the reader is in."""

    BETWEEN = auto()
    """Before the thinking, or after it and before the answer."""
    THOUGHT = auto()
    DRAFT = auto()
    """A tool call that opened inside the thinking."""
    ANSWER = auto()
    CALL = auto()
    LITERAL = auto()
    """An answer that a grammar constrains, in which nothing is a marker."""


class Role(Enum):
    """What a marker does."""

    START = auto()
    END = auto()
    ANSWER = auto()
    CALL = auto()
    IGNORED = auto()
    HEADER = auto()
    """On a channel format it begins every header, and so stands alone only in a garbled one."""
    BODY = auto()
    """It ends every header."""


class Markers:
    """One model's markers, with a scanner for those that count in each zone."""

    def __init__(self, alphabet: Alphabet, family: Family | None, syntax: Syntax | None) -> None:
        self.alphabet = alphabet
        self.family = family
        self.channels = bool(family and family.header)
        texts: dict[Role, Iterable[str]] = {}
        self.thinking_channel = self.body = ""
        if family and (parts := family.header_parts):
            texts = {Role.HEADER: parts[:1], Role.BODY: parts[2:]}
            self.thinking_channel, self.body = parts[1], alphabet.mark(parts[2])
        texts[Role.CALL] = syntax.openers if syntax else ()
        if family:
            texts |= {
                Role.IGNORED: filter(None, (family.header, *family.ignored)),
                Role.ANSWER: family.answers,
                Role.START: [family.start_marker],
                Role.END: [family.end_marker],
            }
        self.roles = {alphabet.mark(text): role for role, own in texts.items() for text in own}

        # On a channel format a message runs to its end, and nothing else can open inside it.
        inside = {Role.END} if self.channels else {Role.START, Role.END, Role.CALL}
        active = {
            Zone.BETWEEN: set(Role),
            Zone.THOUGHT: inside,
            Zone.DRAFT: {Role.END},
            Zone.ANSWER: inside | {Role.IGNORED},
            Zone.CALL: {Role.END} if self.channels else set(),
            Zone.LITERAL: set(),
        }
        self.scanners = {
            zone: Scanner(marker for marker, role in self.roles.items() if role in roles)
            for zone, roles in active.items()
        }
        self.trailers = {alphabet.mark(text) for text in family.ignored} if family else set()
        """These count only if the answer ends with them."""
        self.after_own_end = self.scanners[Zone.BETWEEN]
        """For the place between a thought that the model has ended by itself and its answer."""
        if family and not self.channels:
            # Where an answer could be quoting the marker, a new block needs its line break too.
            whole_start = alphabet.mark(family.start)
            others = [marker for marker, role in self.roles.items() if role is not Role.START]
            self.roles[whole_start] = Role.START
            if family.interleaves:
                inside_an_answer = (m for m in others if self.roles[m] in active[Zone.ANSWER])
                self.scanners[Zone.ANSWER] = Scanner([*inside_an_answer, whole_start])
            else:
                before_an_answer = (m for m in others if self.roles[m] is not Role.END)
                self.after_own_end = Scanner([*before_an_answer, whole_start])
        initials = "".join({re.escape(marker[0]) for marker in self.roles})
        self.is_plain = re.compile(f"[^\\n{initials}]*").fullmatch
        """Whether a text can be no part of a marker, or of the newlines around one."""
