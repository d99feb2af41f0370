"""Reads arguments that stand between tags, and passes them on as JSON while they arrive."""

import json
from collections.abc import Sequence

from thinkcap.model.families.arguments import NOT_A_STRING, Sink, as_json, dump
from thinkcap.model.families.cursor import Cursor, Step
from thinkcap.model.families.values import CallEnding, ValueReader
from thinkcap_backends.grammar.parameters import Parameter, Signature
from thinkcap_backends.grammar.syntax import Tags

_STRING = frozenset({"string"})


class TagReader:
    """Reads one call's arguments. Values are bare text, so the tool's schema gives their types."""

    def __init__(
        self,
        cursor: Cursor,
        sink: Sink,
        tags: Tags,
        signatures: Sequence[Signature],
        ending: CallEnding,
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
        holds_text = any(parameter.holds_text for parameter in self._parameters(key))
        if tags.json_value and (yield from cursor.accept(tags.json_value)):
            types, holds_text = {NOT_A_STRING}, False
        else:
            yield from cursor.expect(tags.value)
            types = {_STRING} if tags.json_value else self._types(key)
        if tags.value.endswith("\n") and (yield from cursor.peek()) == "\n":
            cursor.position += 1
        value = ValueReader(cursor, tags, self._ending, self._missing(), holds_text)
        if types == {_STRING} and not self._held:
            self._begin(key, '"')
            text = yield from value.read(lambda part: self._sink(dump(part)[1:-1]))
            self._sink('"')
        else:
            text = yield from value.read(lambda _: None)
            if self._held or len(types) > 1:
                self._held.append((key, text))
            else:
                self._emit(key, text, types.pop())
        self._narrow(key, text)

    def _missing(self) -> dict[str, bool]:
        names = (name for each in self._all for name in each.named if name not in self._keys)
        return {name: any(name in each.required for each in self._fitting) for name in names}

    def _parameters(self, key: str) -> list[Parameter]:
        """What each signature that still fits says of this argument. Otherwise it may be any."""
        found = (signature.parameter(key) for signature in self._fitting)
        return list(filter(None, found)) or [Parameter()]

    def _types(self, key: str) -> set[frozenset[str]]:
        return {parameter.types for parameter in self._parameters(key)}

    def _narrow(self, key: str, text: str | None = None) -> None:
        if len(self._fitting) > 1:
            fitting = [each for each in self._fitting if _fits(each.parameter(key), text)]
            self._fitting = fitting or self._fitting

    def _emit(self, key: str, text: str, types: frozenset[str]) -> None:
        value = as_json(text, types)
        # Under an enum of "1" and 2, a bare 1 is the string.
        if "string" in types and not any(_allows(each, value) for each in self._parameters(key)):
            value = None
        self._begin(key, value or dump(text))

    def _begin(self, key: str, value: str) -> None:
        self._sink(f"{self._lead}{dump(key)}: {value}")
        self._lead = ", "


def _fits(parameter: Parameter | None, text: str | None) -> bool:
    if parameter is None:
        return False
    if text is None or parameter.allows(text):
        return True
    return _allows(parameter, as_json(text, parameter.types))


def _allows(parameter: Parameter, value: str | None) -> bool:
    return value is not None and parameter.allows(json.loads(value))
