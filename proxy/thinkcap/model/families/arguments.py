"""Reads a call's arguments in JSON or in Gemma's notation, and passes them on as they arrive."""

import ast
import json
from collections.abc import Callable, Collection
from contextlib import suppress

import orjson

from thinkcap.core.jsontext import is_json
from thinkcap.model.alphabet import CLOSE, OPEN, spell
from thinkcap.model.families.cursor import Cursor, Mismatch, Step
from thinkcap.model.families.scanner import Scanner
from thinkcap_backends.grammar.keywords import has_type
from thinkcap_backends.grammar.syntax import GEMMA_QUOTE

Sink = Callable[[str], None]

_DEEPEST = 100
QUOTE_TOKEN = OPEN + GEMMA_QUOTE + CLOSE
# A string that Gemma's own token has opened may spell the quote out without ending.
_GEMMA_ENDS = {
    QUOTE_TOKEN: Scanner([QUOTE_TOKEN]),
    GEMMA_QUOTE: Scanner([QUOTE_TOKEN, GEMMA_QUOTE]),
}
NOT_A_STRING = frozenset({"object", "array", "number", "boolean", "null"})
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
            if quoted and character == "\n":
                raise Mismatch
            if quoted:
                quoted, escaped = escaped or character != '"', not escaped and character == "\\"
                continue
            quoted = character == '"'
            if not (depth := depth + _NESTING.get(character, 0)):
                break
        cursor.in_string = quoted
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
            sink(f"{dump(spell(key).strip().replace(GEMMA_QUOTE, ''))}: ")
        yield from _gemma_value(cursor, sink, depth)
    sink(brackets[1])


def _gemma_value(cursor: Cursor, sink: Sink, depth: int) -> Step[None]:
    for quote, ends in _GEMMA_ENDS.items():
        if (yield from cursor.accept(quote)):
            sink('"')
            cursor.in_string = True
            yield from cursor.stream_until(ends, lambda text: sink(dump(text)[1:-1]))
            cursor.in_string = False
            return sink('"')
    for brackets in ("{}", "[]"):
        if (yield from cursor.accept(brackets[0])):
            return (yield from _gemma_members(cursor, sink, brackets, depth + 1))
    text = yield from cursor.take_while(lambda character: character not in ",]}")
    if (value := as_json(spell(text), NOT_A_STRING)) is None:
        raise Mismatch
    return sink(value)


def as_json(text: str, types: Collection[str]) -> str | None:
    """The JSON of a value that stands as bare text, or None if that is a string.

    No `types` means any. JSON stays as it was written, since parsing it would round its numbers.
    """
    may_be_a_string = not types or "string" in types
    if is_json(text):
        value = json.loads(text)
        fits = text == text.strip() and (not types or has_type(value, types))
        return None if isinstance(value, str) or (may_be_a_string and not fits) else text.strip()
    if not may_be_a_string:
        # Some templates teach Python's spelling: True, None and single quotes.
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            value = ast.literal_eval(text.strip())
            return None if isinstance(value, str) else json.dumps(value, allow_nan=False)
    return None


def dump(text: str) -> str:
    return orjson.dumps(text).decode()
