"""Reads a run of tool calls, from just after its opener."""

import re
from collections.abc import Callable
from functools import partial

from thinkcap.core import events
from thinkcap.core.events import CallArguments, CallEnd, CallStart, Event
from thinkcap.model.families.arguments import read_gemma, read_json, read_tags
from thinkcap.model.families.cursor import Cursor, Mismatch, Step
from thinkcap_backends.constraints.syntax import CALL_ID, NAME, Tags
from thinkcap_backends.constraints.tools import Toolset

_PLACEHOLDER = re.compile(f"({NAME}|{CALL_ID})")


class CallReader:
    def __init__(self, tools: Toolset, opener: str, new_id: Callable[[], str]) -> None:
        self.tools = tools
        self.opener = opener
        self.events: list[Event] = []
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
        self._parser = self._section()

    @property
    def written(self) -> str:
        """All the text so far, with the opener."""
        return "".join(self._received)

    def decode(self, text: str) -> None:
        self._received.append(text)
        self._cursor.text += text
        try:
            next(self._parser)
        except (StopIteration, Mismatch):
            self.done = True
            self.rest = self.written[self._unused_from :]

    def flush(self) -> None:
        self._cursor.ended = True
        self.decode("")

    def _section(self) -> Step[None]:
        syntax, cursor = self.tools.syntax, self._cursor
        while True:
            yield from self._call()
            if syntax.closer and (yield from cursor.accept(syntax.closer)):
                self._mark_used()
            elif self.tools.several and (yield from cursor.accept(syntax.between or "")):
                continue
            # Only what comes after the white space shows whether the calls were the last word.
            yield from cursor.take_while(str.isspace)
            return

    def _call(self) -> Step[None]:
        syntax, cursor = self.tools.syntax, self._cursor
        name = yield from self._head()
        self.in_arguments = True
        self.events.append(CallStart(self._new_id(), name))
        if isinstance(syntax.arguments, Tags):
            types = partial(self.tools.types, name)
            yield from read_tags(cursor, self._add_arguments, syntax.arguments, types)
        else:
            read = read_json if syntax.arguments == "json" else read_gemma
            yield from read(cursor, self._add_arguments)
        yield from cursor.expect(syntax.tail)
        self.events.append(CallEnd())
        self.in_arguments = False
        self.calls += 1
        self._mark_used()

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
        punctuation = {"_", "-", ".", *"".join(self.tools.schemas)}
        for part in _PLACEHOLDER.split(head):
            if part == NAME:
                yield from cursor.take_while(str.isspace)
                name = yield from cursor.take_while(lambda c: c.isalnum() or c in punctuation)
                if not name:
                    raise Mismatch
            elif part == CALL_ID:
                yield from cursor.take_while(str.isalnum)
            else:
                yield from cursor.expect(part)
        return name

    def _add_arguments(self, text: str) -> None:
        events.append(self.events, CallArguments(text))

    def _mark_used(self) -> None:
        unread = len(self._cursor.text) - self._cursor.position
        self._unused_from = sum(map(len, self._received)) - unread
