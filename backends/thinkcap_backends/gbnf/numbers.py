"""Grammars for numbers within bounds."""

import math
from collections.abc import Iterator
from typing import Any

from thinkcap_backends.gbnf.notation import Unsupported

_DIGITS = 20  # enough for any 64-bit id, and a model cannot write digits for ever
_LARGEST = 10**_DIGITS - 1
_FRACTION = '("." [0-9]{1,18})?'
NUMBER = f'"-"? ("0" | [1-9] [0-9]{{0,{_DIGITS - 1}}}) {_FRACTION} ([eE] [-+]? [0-9]{{1,2}})?'


def integer(schema: dict[str, Any]) -> str:
    low, high = _bounds(schema)
    if low > high:
        raise Unsupported("no integer lies between its minimum and its maximum")
    options = list(_naturals(max(low, 0), high))
    options += [f'"-" {digits}' for digits in _naturals(max(-high, 1), -low)]
    return " | ".join(options)


def number(schema: dict[str, Any]) -> str:
    """Bounds hold when they are whole numbers from zero up, as for a score or a price."""
    low, high = _bounds(schema)
    bounds = [schema.get("minimum"), schema.get("maximum", high)]
    if bounds != [low, high] or not 0 <= low < high:
        return NUMBER
    digits = f'(({" | ".join(_naturals(low, high - 1))}) {_FRACTION} | "{high}" ".0"?)'
    # An exponent may lead away from a bound, or a model that means 1e-5 would be left with 1.
    signs = ['"-"'] * (low == 0) + ['"+"?'] * (high == _LARGEST)
    return f"{digits} ([eE] ({' | '.join(signs)}) [0-9]{{1,2}})?" if signs else digits


def _bounds(schema: dict[str, Any]) -> tuple[int, int]:
    given = {key: value for key, value in schema.items() if type(value) in (int, float)}
    low = math.ceil(given.get("minimum", -_LARGEST))
    high = math.floor(given.get("maximum", _LARGEST))
    if "exclusiveMinimum" in given:
        low = max(low, math.floor(given["exclusiveMinimum"]) + 1)
    if "exclusiveMaximum" in given:
        high = min(high, math.ceil(given["exclusiveMaximum"]) - 1)
    return max(low, -_LARGEST), min(high, _LARGEST)


def _naturals(low: int, high: int) -> Iterator[str]:
    """Covers the range with runs that share leading digits and leave the others free."""
    while low <= high:
        free = 0
        while low and low % 10 ** (free + 1) == 0 and low + 10 ** (free + 1) - 1 <= high:
            free += 1
        lead, first = divmod(low // 10**free, 10)
        last = min(9, first + (high + 1 - low) // 10**free - 1)
        low += (last - first + 1) * 10**free
        yield f'"{lead or ""}" [{first}-{last}]' + (f" [0-9]{{{free}}}" if free else "")
