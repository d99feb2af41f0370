"""Reads a run of tool calls, from just after its opener."""

import re
from collections.abc import Callable

from thinkcap.core import events
from thinkcap.core.events import CallArguments, CallEnd, CallStart, Event
from thinkcap.model.alphabet import spell
from thinkcap.model.families.arguments import QUOTE_TOKEN, read_gemma, read_json
from thinkcap.model.families.cursor import Cursor, Mismatch, Step
from thinkcap.model.families.tags import TagReader
from thinkcap.model.families.values import CallEnding
from thinkcap_backends.grammar.syntax import CALL_ID, NAME, Tags, closers_in
from thinkcap_backends.grammar.tools import Toolset

_PLACEHOLDER = re.compile(f"({NAME}|{CALL_ID})")


class CallReader:
    """Turns the text of a run of calls into events. It forgives closers that a model forgets."""

    def __init__(
        self, tools: Toolset, opener: str, new_id: Callable[[], str], *, in_doubt: bool = False
    ) -> None:
        self.tools = tools
        self.opener = opener
        self.in_doubt = in_doubt
        """The opener may be a mere mention, until the name of one of the tools has followed it."""
        self.events: list[Event] = []
        self.names: list[str] = []
        """Of the calls that have begun."""
        self.calls = 0
        """How many are whole."""
        self.in_arguments = False
        self.done = False
        self.rest = ""
        """Once done, the text that is no part of a whole call."""
        self._new_id = new_id
        self._cursor = Cursor()
        self._received = [opener]
        self._unused_from = 0
        lead = _PLACEHOLDER.split(tools.syntax.heads_after(opener)[0])[0]
        self._ways_on = tools.syntax.ways_on(opener)
        self._next_call = [(way + lead).strip() for way in self._ways_on]
        """How a further call begins."""
        self._parser = self._section()

    @property
    def written(self) -> str:
        """All the text so far, with the opener."""
        return spell("".join(self._received))

    @property
    def in_string(self) -> bool:
        return self._cursor.in_string

    def decode(self, text: str) -> None:
        """Take more text, with its special tokens marked. Only Gemma's quote has to stay so."""
        parts = text.split(QUOTE_TOKEN) if self.tools.syntax.arguments == "gemma" else [text]
        text = QUOTE_TOKEN.join(map(spell, parts))
        self._received.append(text)
        self._cursor.text += text
        try:
            next(self._parser)
        except (StopIteration, Mismatch):
            self.done = True
            self.rest = spell("".join(self._received)[self._unused_from :])

    def flush(self) -> None:
        if not self.done:
            self._cursor.ended = True
            self.decode("")

    def _section(self) -> Step[None]:
        syntax, cursor = self.tools.syntax, self._cursor
        while True:
            yield from self._call()
            if syntax.closer and (yield from cursor.accept(syntax.closer)):
                self._mark_used()
            elif (yield from cursor.accept_any(self._ways_on)):
                continue
            # Wait for what follows the white space: in a thought, more text makes this a draft.
            yield from cursor.take_while(str.isspace)
            return

    def _call(self) -> Step[None]:
        syntax, cursor = self.tools.syntax, self._cursor
        name = yield from self._head()
        if self.in_doubt:
            raise Mismatch
        self.in_arguments = True
        self.names.append(name)
        self.events.append(CallStart(self._new_id(), name))
        if isinstance(syntax.arguments, Tags):
            signatures = self.tools.signatures.get(name, ())
            marks = (*closers_in(syntax.tail + syntax.closer), *filter(None, self._next_call))
            ending = CallEnding(marks, self._is_over)
            tags = TagReader(cursor, self._add_arguments, syntax.arguments, signatures, ending)
            yield from tags.read()
        else:
            read = read_json if syntax.arguments == "json" else read_gemma
            yield from read(cursor, self._add_arguments)
        yield from self._tail()
        self.events.append(CallEnd())
        self.in_arguments = False
        self.calls += 1
        self._mark_used()

    def _tail(self) -> Step[None]:
        """Something has to show that the call is over, or it may just have been cut off."""
        cursor, closers = self._cursor, closers_in(self.tools.syntax.tail)
        found = not closers
        for closer in closers:
            if (yield from cursor.accept(closer)):
                found = True
            elif found and (yield from self._breaks_off_in(closer)):
                return
        if not found and not (yield from cursor.looking_at(self._goes_on())):
            raise Mismatch

    def _breaks_off_in(self, closer: str) -> Step[bool]:
        """Whether the text ends partway through `closer`. That much of it is then read."""
        cursor = self._cursor
        rest = cursor.text[cursor.position :].strip()
        if broken := cursor.ended and closer.startswith(rest):
            yield from cursor.take_while(bool)
        return broken

    def _goes_on(self) -> Step[bool]:
        """Whether the section's closer or a further call comes next."""
        marks = filter(None, [self.tools.syntax.closer, *self._next_call])
        return (yield from self._cursor.accept_any(marks))

    def _is_over(self) -> Step[bool]:
        """Whether the call ends here. A value may quote a tail, but then more text follows it."""
        syntax, cursor = self.tools.syntax, self._cursor
        for closer in closers_in(syntax.tail):
            yield from cursor.accept(closer)
        for way in self._ways_on:
            if (yield from cursor.looking_at(self._calls_a_tool_after(way))):
                return True
        yield from cursor.accept(syntax.closer)
        return (yield from cursor.at_end())

    def _calls_a_tool_after(self, way: str) -> Step[bool]:
        try:
            yield from self._cursor.expect(way)
            return (yield from self._head()) in self.tools.schemas
        except Mismatch:
            return False

    def _head(self) -> Step[str]:
        start = self._cursor.position
        for head in self.tools.syntax.heads_after(self.opener):
            try:
                return (yield from self._name_in(head))
            except Mismatch:
                self._cursor.position = start
        raise Mismatch

    def _name_in(self, head: str) -> Step[str]:
        cursor, name = self._cursor, ""
        for part in _PLACEHOLDER.split(head):
            if part == NAME:
                name = yield from self._name()
            elif part == CALL_ID:
                yield from cursor.take_while(str.isalnum)
            else:
                yield from cursor.expect(part)
        return name

    def _name(self) -> Step[str]:
        cursor, schemas, name = self._cursor, self.tools.schemas, ""
        punctuation = {"_", "-", ".", *"".join(schemas)}
        yield from cursor.take_while(str.isspace)
        while (character := (yield from cursor.peek())).isalnum() or character in punctuation:
            cursor.position += 1
            name += character
            # This cannot wait for the name's end, or a grammar would come too late.
            self.in_doubt = self.in_doubt and name not in schemas
        if not name:
            raise Mismatch
        return name

    def _add_arguments(self, text: str) -> None:
        events.append(self.events, CallArguments(text))

    def _mark_used(self) -> None:
        unread = len(self._cursor.text) - self._cursor.position
        self._unused_from = sum(map(len, self._received)) - unread
