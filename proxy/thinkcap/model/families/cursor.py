"""A cursor over text that is still arriving. Its methods yield when they need more."""

from collections.abc import Callable, Generator, Iterable
from typing import TypeVar

from thinkcap.model.families.scanner import Scanner

T = TypeVar("T")
Step = Generator[None, None, T]


class Mismatch(Exception):
    """The text is not what the syntax allows."""


class Cursor:
    """A position in the text of a call, with the small steps that its readers are made of."""

    def __init__(self) -> None:
        self.text = ""
        self.position = 0
        self.ended = False
        self.in_string = False
        """Inside an argument's text, which may quote any marker."""

    def forget(self) -> None:
        """Drop what has been read, so that a long text costs no more per piece."""
        self.text, self.position = self.text[self.position :], 0

    def peek(self) -> Step[str]:
        """The next character, or nothing at the end."""
        while self.position == len(self.text) and not self.ended:
            yield
        return self.text[self.position : self.position + 1]

    def take_while(self, fits: Callable[[str], bool]) -> Step[str]:
        start = self.position
        while (character := (yield from self.peek())) and fits(character):
            self.position += 1
        return self.text[start : self.position]

    def accept(self, literal: str) -> Step[bool]:
        """Read `literal` whatever white space it comes with, or stay put."""
        start = self.position
        for wanted in "".join(literal.split()):
            yield from self.take_while(str.isspace)
            if (yield from self.peek()) != wanted:
                self.position = start
                return False
            self.position += 1
        return True

    def accept_any(self, literals: Iterable[str]) -> Step[bool]:
        for literal in literals:
            if (yield from self.accept(literal)):
                return True
        return False

    def expect(self, literal: str) -> Step[None]:
        if not (yield from self.accept(literal)):
            raise Mismatch

    def looking_at(self, step: Step[bool]) -> Step[bool]:
        """What `step` says of the text ahead, which stays unread."""
        start = self.position
        found = yield from step
        self.position = start
        return found

    def at_end(self) -> Step[bool]:
        """Read white space, and say whether the text ends after it."""
        yield from self.take_while(str.isspace)
        return not (yield from self.peek())

    def skip_past(self, literal: str) -> Step[bool]:
        """Read up to the end of the next `literal`, and say whether there was one."""
        while (found := self.text.find(literal, self.position)) < 0:
            if self.ended:
                return False
            self.position = max(self.position, len(self.text) - len(literal))
            yield
        self.position = found + len(literal)
        return True

    def put_back(self, text: str) -> None:
        self.text, self.position = text + self.text[self.position :], 0

    def stream_until(self, ends: Scanner, sink: Callable[[str], None]) -> Step[str]:
        """Pass text on as it comes, up to one of `ends`, which is read too and returned."""
        while True:
            plain, end, self.text = ends.split(self.text[self.position :], final=self.ended)
            self.position = 0
            if plain:
                sink(plain)
            if end:
                return end
            if self.ended:
                raise Mismatch
            yield
