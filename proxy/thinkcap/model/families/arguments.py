"""Reads a call's arguments in JSON or in Gemma's notation, and passes them on as they arrive."""

import ast
import json
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

import orjson

from thinkcap.core.jsontext import is_json
from thinkcap.model.families.cursor import Cursor, Mismatch, Step
from thinkcap.model.families.scanner import Scanner
from thinkcap_backends.constraints.keywords import json_type
from thinkcap_backends.constraints.syntax import GEMMA_QUOTE

Sink = Callable[[str], None]

_DEEPEST = 100
_GEMMA_END = Scanner([GEMMA_QUOTE])
_NESTING = {"{": 1, "[": 1, "}": -1, "]": -1}


def read_json(cursor: Cursor, sink: Sink) -> Step[None]:
    """Passes an object on exactly as the model wrote it."""
    yield from cursor.take_while(str.isspace)
    if (yield from cursor.peek()) != "{":
        raise Mismatch
    depth, quoted, escaped, parts = 0, False, False, []
    while (yield from cursor.peek()):
        cursor.forget()
        for character in cursor.text:
            cursor.position += 1
            if quoted:
                quoted, escaped = escaped or character != '"', not escaped and character == "\\"
                continue
            quoted = character == '"'
            if not (depth := depth + _NESTING.get(character, 0)):
                break
        parts.append(cursor.text[: cursor.position])
        sink(parts[-1])
        if not depth:
            break
    if not is_json("".join(parts)):
        raise Mismatch


def read_gemma(cursor: Cursor, sink: Sink) -> Step[None]:
    """Like JSON, but keys are bare and strings stand unescaped between two quote tokens."""
    yield from cursor.expect("{")
    yield from _gemma_members(cursor, sink, "{}", depth=0)


def _gemma_members(cursor: Cursor, sink: Sink, brackets: str, depth: int) -> Step[None]:
    if depth > _DEEPEST:
        raise Mismatch
    sink(brackets[0])
    first = True
    while not (yield from cursor.accept(brackets[1])):
        if not first:
            yield from cursor.expect(",")
            sink(", ")
        first = False
        if brackets == "{}":
            key = yield from cursor.take_while(lambda character: character not in ":{}")
            yield from cursor.expect(":")
            sink(f"{dump(key.strip().replace(GEMMA_QUOTE, ''))}: ")
        yield from _gemma_value(cursor, sink, depth)
    sink(brackets[1])


def _gemma_value(cursor: Cursor, sink: Sink, depth: int) -> Step[None]:
    if (yield from cursor.accept(GEMMA_QUOTE)):
        sink('"')
        yield from cursor.stream_until(_GEMMA_END, lambda text: sink(dump(text)[1:-1]))
        return sink('"')
    for brackets in ("{}", "[]"):
        if (yield from cursor.accept(brackets[0])):
            return (yield from _gemma_members(cursor, sink, brackets, depth + 1))
    value = typed((yield from cursor.take_while(lambda character: character not in ",]}")), set())
    if isinstance(value, str):
        raise Mismatch
    return sink(dump(value))


def typed(text: str, allowed: Collection[str]) -> Any:
    """`text` as a value of an allowed type other than a string, or else as it stands."""
    if set(allowed) == {"string"}:
        return text
    # Some templates teach Python's spelling: True, None and single quotes.
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            value = json.loads(json.dumps(parse(text.strip()), allow_nan=False))
            kind = json_type(value)
            fits = kind in allowed or (kind == "integer" and "number" in allowed)
            if kind != "string" and (fits or "string" not in allowed):
                return value
    return text


def dump(value: Any) -> str:
    return orjson.dumps(value).decode() if isinstance(value, str) else json.dumps(value)
