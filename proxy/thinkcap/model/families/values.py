"""Finds where a value between tags ends. It may quote those tags, or lack its closing one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache

from thinkcap.core.jsontext import ends_in_a_string
from thinkcap.model.families.arguments import Sink
from thinkcap.model.families.cursor import Cursor, Step
from thinkcap.model.families.scanner import Scanner
from thinkcap_backends.grammar.syntax import Tags


@dataclass(frozen=True)
class CallEnding:
    """How to see that a call's arguments are over."""

    marks: tuple[str, ...]
    """What may come after the last of them."""
    is_here: Callable[[], Step[bool]]
    """Whether the call ends at this mark, with nothing after it but another call."""


@dataclass(frozen=True)
class ValueReader:
    """Reads one value, from just after its opening tag."""

    cursor: Cursor
    tags: Tags
    ending: CallEnding
    missing: Mapping[str, bool]
    """The listed arguments that have not been given yet, and whether each is required."""
    holds_text: bool

    def read(self, sink: Sink) -> Step[str]:
        """Pass the value on while it arrives, and return all of it."""
        cursor, parts = self.cursor, []

        def pass_on(text: str) -> None:
            parts.append(text)
            sink(text)

        marks = _scanner(self._closers, (self._opening, *self.ending.marks))
        cursor.in_string = True
        while True:
            cursor.put_back(mark := (yield from cursor.stream_until(marks, pass_on)))
            quoted = not self.holds_text and ends_in_a_string("".join(parts))
            if not quoted and (yield from cursor.looking_at(self._ends_at(mark))):
                break
            cursor.position += len(mark)
            pass_on(mark)
        cursor.position += len(mark) if mark in self._closers else 0
        cursor.in_string = False
        return "".join(parts)

    @property
    def _closers(self) -> tuple[str, str]:
        """The closing tag as the template writes it, and without the line break before it."""
        return self.tags.end.rstrip(), self.tags.end.strip()

    @property
    def _opening(self) -> str:
        return self.tags.key.split()[0]

    def _ends_at(self, mark: str) -> Step[bool]:
        cursor, closed = self.cursor, mark in self._closers
        cursor.position += len(mark) if closed else 0
        if closed and not self.holds_text:
            return True
        if mark == self._closers[0] and (yield from self._is_spaced()):
            return (yield from self._syntax_goes_on())
        # From here on the model has either slipped or is quoting, and quoting comes first.
        if not (yield from cursor.accept(self.tags.key)):
            return (yield from self.ending.is_here())
        if not self.holds_text:
            return True
        name = yield from self._name()
        return name in self.missing and (yield from self._is_left_open(name))

    def _is_spaced(self) -> Step[bool]:
        """Whether the line break follows a closing tag, where the template always writes one."""
        character = yield from self.cursor.peek()
        return self.tags.may_run_on or not character.strip()

    def _syntax_goes_on(self) -> Step[bool]:
        marks = (self.tags.key, *self.ending.marks)
        return (yield from self.cursor.accept_any(marks)) or (yield from self.cursor.at_end())

    def _is_left_open(self, name: str) -> Step[bool]:
        """Whether the call would not be whole if this tag of `name` were only a quotation."""
        cursor = self.cursor
        while (yield from cursor.skip_past(self._closers[0])):
            spaced = yield from self._is_spaced()
            if not (spaced and (yield from cursor.looking_at(self._syntax_goes_on()))):
                continue
            if not self.missing[name]:
                return False
            if not (yield from cursor.accept(self.tags.key)):
                return True
            if (yield from self._name()) == name:
                return False
        return True

    def _name(self) -> Step[str]:
        ends = f"{self.tags.value[0]}<\n"
        return (yield from self.cursor.take_while(lambda character: character not in ends))


@cache
def _scanner(closers: tuple[str, ...], marks: tuple[str, ...]) -> Scanner:
    """The line break before a mark belongs to the markup, as it would after a closing tag."""
    return Scanner((*closers, *marks, *(f"\n{mark}" for mark in marks)))
