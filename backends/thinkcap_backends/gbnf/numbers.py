"""Grammars for numbers within bounds."""

import math
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

from thinkcap_backends.constraints.keywords import BOUNDS
from thinkcap_backends.constraints.limits import Impossible

_DIGITS = 20  # enough for any 64-bit id, and a model cannot write digits for ever
_PLACES = 18
_BEYOND = 10**120  # more than those digits and an exponent of two can reach
_FRACTION = f'("." [0-9]{{1,{_PLACES}}})?'
_STEPS = {float(f"1e-{places}"): places for places in range(_PLACES + 1)}
NUMBER = f'"-"? ("0" | [1-9] [0-9]{{0,{_DIGITS - 1}}}) {_FRACTION} ([eE] [-+]? [0-9]{{1,2}})?'


def integer(schema: dict[str, Any], unenforced: set[str] | None = None) -> str:
    """Keywords that the result does not hold a value to are added to `unenforced`."""
    if unenforced is not None and schema.get("multipleOf", 1) not in _STEPS:
        unenforced.add("multipleOf")
    low, high = _bounds(schema, 0)
    options = list(_naturals(max(low, 0), min(high, 10**_DIGITS - 1)))
    options += [f'"-" {run}' for run in _naturals(max(-high, 1), min(-low, 10**_DIGITS - 1))]
    if not options:
        raise Impossible("no integer lies between its minimum and its maximum")
    return " | ".join(options)


def number(schema: dict[str, Any], unenforced: set[str] | None = None) -> str:
    """Keywords that the result does not hold a value to are added to `unenforced`."""
    unenforced = set() if unenforced is None else unenforced
    places = _STEPS.get(schema.get("multipleOf", 0), _PLACES)
    if places == _PLACES:
        unenforced |= {"multipleOf"} & schema.keys()
        if schema.keys().isdisjoint(BOUNDS):
            return NUMBER
    low, high = _bounds(schema, places)
    options = []
    sides = (("", low, high, BOUNDS[2:]), ('"-"', -high, -low if low < 0 else -1, BOUNDS[:2]))
    for sign, least, most, far_bounds in sides:
        forms = list(_magnitudes(max(least, 0), most, places))
        if places == _PLACES and least <= 1 <= most < 10**places:
            # Such small values are often written like 5e-3, whose first digit is out of bounds.
            forms.append(f'[1-9] {_FRACTION} [eE] "-" [0-9]{{1,2}}')
            unenforced |= schema.keys() & far_bounds
        options += [f"{sign} {form}" for form in forms]
    if not options:
        raise Impossible("no number that can be written lies between its minimum and its maximum")
    return " | ".join(options)


def _bounds(schema: dict[str, Any], places: int) -> tuple[int, int]:
    """The least and the greatest value, counted in units of the last decimal place."""

    def least(sign: int, plain: str, strict: str) -> int:
        found: list[int] = [-_BEYOND * 10**places]
        for key in schema.keys() & {plain, strict}:
            if type(schema[key]) not in (int, float):
                continue
            bound = min(max(sign * schema[key], -_BEYOND), _BEYOND)
            if key == strict:
                found.append(math.floor(Fraction(str(bound)) * 10**places) + 1)
                # A client reads a float, and would round a value that is too near to the bound.
                bound = math.nextafter(bound, math.inf) if places else bound
            found.append(math.ceil(Fraction(str(bound)) * 10**places))
        return max(found)

    return least(1, *BOUNDS[:2]), -least(-1, *BOUNDS[2:])


def _magnitudes(low: int, high: int, places: int) -> Iterator[str]:
    """Unsigned numbers in a range, with an exponent where that cannot lead out of it."""
    unit = 10**places
    signs = ['"-"'] * (low <= 1 and places == _PLACES) + ['"+"?'] * (high >= _BEYOND * unit)
    exponent = f"([eE] ({' | '.join(signs)}) [0-9]{{1,2}})?" if signs else ""
    for first, last, least, most in _runs(low, min(high, 10**_DIGITS * unit - 1), unit):
        fraction = _decimals(least, most, places, '"."') if places else '".0"?'
        yield f"({' | '.join(_naturals(first, last))}) {fraction} {exponent}"
    powers = [n for n in range(1, places) if 1 < low <= unit // 10**n <= high // 10]
    if powers and places == _PLACES:
        written = " | ".join(f'"{power}"' for power in powers)
        yield f'[1-9] {_FRACTION} [eE] "-" "0"? ({written})'


def _runs(low: int, high: int, unit: int) -> Iterator[tuple[int, int, int, int]]:
    """Splits a range by quotient: the first and last of a run, and the remainders that it takes."""
    while low <= high:
        first, least = divmod(low, unit)
        last = first if least else max(first, (high + 1) // unit - 1)
        yield first, last, least, min(high - last * unit, unit - 1)
        low = (last + 1) * unit


def _decimals(low: int, high: int, places: int, lead: str = "") -> str:
    """Up to `places` digits that lie in the range when they are filled up with zeros."""
    if not places:
        return ""
    if high == 0 or (low, high) == (0, 10**places - 1):
        options = [f"[0-{9 if high else 0}]{{1,{places}}}"]
    else:
        options = [
            f"[{first}-{last}] {_decimals(least, most, places - 1)}"
            for first, last, least, most in _runs(low, high, 10 ** (places - 1))
        ]
    return f"({lead} ({' | '.join(options)})){'' if low else '?'}"


def _naturals(low: int, high: int) -> Iterator[str]:
    """Covers the range with runs that share leading digits and leave the others free."""
    while low <= high:
        free = 0
        while low and low % 10 ** (free + 1) == 0 and low + 10 ** (free + 1) - 1 <= high:
            free += 1
        if low == 10**free and (longest := len(str(high + 1)) - 2) > free:
            yield f"[1-9] [0-9]{{{free},{longest}}}"
            low = 10 ** (longest + 1)
            continue
        lead, first = divmod(low // 10**free, 10)
        last = min(9, first + (high + 1 - low) // 10**free - 1)
        low += (last - first + 1) * 10**free
        yield f'"{lead or ""}" [{first}-{last}]' + (f" [0-9]{{{free}}}" if free else "")
