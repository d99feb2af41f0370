"""Rules for the values of an `enum`, less those that the keywords beside it rule out."""

import json
import operator
from collections.abc import Callable
from typing import Any

from thinkcap_backends.grammar.gbnf.notation import Grammar
from thinkcap_backends.grammar.keywords import has_type, json_type
from thinkcap_backends.grammar.syntax import GEMMA_QUOTE
from thinkcap_backends.leg import Json

_MOST_SIFTED = 256  # many members may refer to one long list, each with bounds of its own
_NUMBERS = ("integer", "number")
_TESTS = {
    "minimum": (_NUMBERS, operator.ge),
    "maximum": (_NUMBERS, operator.le),
    "exclusiveMinimum": (_NUMBERS, operator.gt),
    "exclusiveMaximum": (_NUMBERS, operator.lt),
    "minLength": (("string",), lambda text, bound: len(text) >= bound),
    "maxLength": (("string",), lambda text, bound: len(text) <= bound),
}


def rule(grammar: Grammar, schema: Json, *spellings: Callable[[Any], str | None]) -> str | None:
    """None if no value is left. Each of `spellings` writes a value, or leaves it out."""

    def make() -> tuple[Json, str | None]:
        grammar.work.spend(len(schema["enum"]) // 2)
        written = (write(value) for value in _sifted(schema) for write in spellings)
        texts = [text for text in dict.fromkeys(written) if text is not None]
        grammar.work.spend(sum(map(len, texts)) // 64)
        # The schema is kept with the rule, so that no other list can come to have its id.
        return schema, grammar.one_of(texts) if texts else None

    return grammar.once((spellings, id(schema["enum"]), _sieve(schema)), make)[1]


def _sieve(schema: Json) -> tuple[tuple[str, Any], ...]:
    """The keywords beside the `enum` that its rule holds a value to."""
    keys = ("type", *_TESTS) if len(schema["enum"]) <= _MOST_SIFTED else ("type",)
    return tuple((key, schema[key]) for key in keys if key in schema)


def _sifted(schema: Json) -> list[Any]:
    values = schema["enum"]
    for key, wanted in _sieve(schema):
        if key == "type":
            values = [value for value in values if has_type(value, wanted)]
        else:
            kinds, test = _TESTS[key]
            values = [v for v in values if json_type(v) not in kinds or test(v, wanted)]
    return list(values)


in_json = json.JSONEncoder(ensure_ascii=False).encode


def in_gemma(value: Any) -> str:
    if isinstance(value, str):
        return GEMMA_QUOTE + value + GEMMA_QUOTE
    if isinstance(value, list):
        return f"[{','.join(map(in_gemma, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{in_gemma(value[key])}" for key in sorted(value)) + "}"
    return in_json(value)


def if_string(value: Any) -> str | None:
    return value if isinstance(value, str) else None
