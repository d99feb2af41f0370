"""Reads arguments that stand between tags, and passes them on as JSON while they arrive."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

from thinkcap.model.families.arguments import Sink, dump, typed
from thinkcap.model.families.cursor import Cursor, Step
from thinkcap.model.families.scanner import Scanner
from thinkcap_backends.constraints.parameters import Parameter, Signature
from thinkcap_backends.constraints.syntax import Tags

_STRING = frozenset({"string"})


@dataclass(frozen=True)
class Ending:
    """How to see that a call is over, in a value whose closing tag is missing."""

    marks: tuple[str, ...]
    """What the end may begin with."""
    is_here: Callable[[], Step[bool]]


class TagReader:
    """Reads one call's arguments. Values are bare text, so the tool's schema gives their types."""

    def __init__(
        self,
        cursor: Cursor,
        sink: Sink,
        tags: Tags,
        signatures: Sequence[Signature],
        ending: Ending,
    ) -> None:
        self._cursor = cursor
        self._sink = sink
        self._tags = tags
        self._ending = ending
        self._all = signatures
        self._fitting = signatures
        """Those that the arguments so far agree with."""
        self._keys: set[str] = set()
        self._lead = "{"
        self._held: list[tuple[str, str]] = []
        """Arguments that wait, because later ones decide which type the first of them has."""

    def read(self) -> Step[None]:
        while (yield from self._cursor.accept(self._tags.key)):
            yield from self._argument()
        complete = [signature for signature in self._fitting if signature.required <= self._keys]
        self._fitting = (complete or self._fitting)[:1]
        for key, text in self._held:
            self._emit(key, text, self._types(key).pop())
        self._sink("{}" if self._lead == "{" else "}")

    def _argument(self) -> Step[None]:
        cursor, tags = self._cursor, self._tags
        key = yield from cursor.take_while(lambda character: character not in (tags.value[0], "\n"))
        self._keys.add(key)
        self._narrow(key)
        if tags.json_value and (yield from cursor.accept(tags.json_value)):
            types: set[frozenset[str]] = {frozenset()}
        else:
            yield from cursor.expect(tags.value)
            types = {_STRING} if tags.json_value else self._types(key)
        if tags.value.endswith("\n") and (yield from cursor.peek()) == "\n":
            cursor.position += 1
        parts: list[str] = []
        if types == {_STRING} and not self._held:
            yield from self._stream_string(key, parts)
        else:
            yield from self._text(key, parts.append)
            if self._held or len(types) > 1:
                self._held.append((key, "".join(parts)))
            else:
                self._emit(key, "".join(parts), types.pop())
        self._narrow(key, "".join(parts))

    def _stream_string(self, key: str, parts: list[str]) -> Step[None]:
        def pass_on(text: str) -> None:
            parts.append(text)
            self._sink(dump(text)[1:-1])

        self._begin(key, '"')
        yield from self._text(key, pass_on)
        self._sink('"')

    def _text(self, key: str, sink: Sink) -> Step[None]:
        """Up to the closing tag or, if that is missing, to the next argument or the call's end."""
        cursor, tags = self._cursor, self._tags
        closers = (tags.end.strip(), tags.end.rstrip())
        opening = tags.key.split()[0]
        ends = _scanner(closers, (opening, *self._ending.marks))
        while (end := (yield from cursor.stream_until(ends, sink))) not in closers:
            cursor.put_back(end)
            if end.lstrip() == opening:
                over = self._is_next_argument(key)
            else:
                over = self._ending.is_here()
            if (yield from cursor.looking_at(over)):
                return
            cursor.position += len(end)
            sink(end)

    def _is_next_argument(self, current: str) -> Step[bool]:
        """Free text may quote the tag, so there it counts only for an argument not yet given."""
        cursor, tags = self._cursor, self._tags
        if not (yield from cursor.accept(tags.key)):
            return False
        key = yield from cursor.take_while(lambda character: character not in f"{tags.value[0]}<\n")
        found = (signature.parameter(current) for signature in self._fitting)
        due = key not in self._keys or not any(each.holds_text for each in found if each)
        return due and any(key in signature.named for signature in self._all)

    def _types(self, key: str) -> set[frozenset[str]]:
        """What each signature that still fits says of this argument's type."""
        found = (signature.parameter(key) for signature in self._fitting)
        return {parameter.types for parameter in found if parameter} or {frozenset()}

    def _narrow(self, key: str, text: str | None = None) -> None:
        if len(self._fitting) > 1:
            fitting = [each for each in self._fitting if _fits(each.parameter(key), text)]
            self._fitting = fitting or self._fitting

    def _emit(self, key: str, text: str, types: frozenset[str]) -> None:
        value = typed(text, types)
        found = filter(None, (signature.parameter(key) for signature in self._fitting))
        # Under an enum of "1" and 2, a bare 1 is the string.
        as_text = "string" in types and not any(parameter.allows(value) for parameter in found)
        self._begin(key, dump(text if as_text else value))

    def _begin(self, key: str, value: str) -> None:
        self._sink(f"{self._lead}{dump(key)}: {value}")
        self._lead = ", "


def _fits(parameter: Parameter | None, text: str | None) -> bool:
    if parameter is None:
        return False
    return text is None or any(map(parameter.allows, (text, typed(text, parameter.types))))


@cache
def _scanner(closers: tuple[str, ...], marks: tuple[str, ...]) -> Scanner:
    """The line break before a mark belongs to the markup, as it would after a closing tag."""
    return Scanner((*closers, *marks, *(f"\n{mark}" for mark in marks)))
