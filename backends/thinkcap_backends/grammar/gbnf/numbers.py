"""Grammars for numbers.

A grammar cannot weigh a number's digits against its exponent. So it allows more than the bounds do,
and the validator decides. Only a number that is made again is held to them, in plain decimals.
"""

import math
from collections.abc import Iterator
from fractions import Fraction

from thinkcap_backends.grammar.keywords import BOUNDS
from thinkcap_backends.grammar.limits import Impossible
from thinkcap_backends.leg import Json

_DIGITS, _PLACES = 20, 18  # before and after the point of a plain number
_BEYOND = 10**_DIGITS
_STEPS = {float(f"1e-{places}"): places for places in range(_PLACES + 1)}
_FRACTION_AND_EXPONENT = '("." [0-9]+)? ([eE] [-+]? [0-9]+)?'


def number(schema: Json, plain: bool) -> str:
    places = _STEPS.get(schema.get("multipleOf", 0), _PLACES)
    if plain and (options := _plain(schema, places)):
        return options
    positive = any(schema.get(key, -1) >= 0 for key in BOUNDS[:2])
    sign = "" if positive else '"-"?'
    return f'{sign} ("0" | [1-9] [0-9]*) {_FRACTION_AND_EXPONENT}'


def integer(schema: Json, plain: bool) -> str:
    """JSON Schema takes 5.0 and 1.5e3 for integers too."""
    if plain and (options := _plain(schema, 0)):
        return options
    options = " | ".join(
        f"{sign} {_whole(least, most)}" for sign, least, most in _sides(*_bounds(schema, 0))
    )
    if not options:
        raise Impossible("no integer lies between its minimum and its maximum")
    return options


def _whole(least: int, most: int) -> str:
    if most < 10:
        return f'[{least}-{most}] ".0"?'
    # An exponent may make up for digits that are too few, but not for too many.
    digits = _naturals(1, most) if most < _BEYOND else ["[1-9] [0-9]*"]
    options = [*['"0"'] * (least == 0), *digits]
    return f"({' | '.join(options)}) {_FRACTION_AND_EXPONENT}"


def _plain(schema: Json, places: int) -> str:
    """Empty if no number within the bounds can be written with so few digits."""
    unit, options = 10**places, []
    for sign, low, high in _sides(*_bounds(schema, places)):
        for first, last, least, most in _runs(low, min(high, _BEYOND * unit - 1), unit):
            fraction = _decimals(least, most, places, '"."')
            options.append(f"{sign} ({' | '.join(_naturals(first, last))}) {fraction}")
    return " | ".join(options)


def _sides(low: int, high: int) -> list[tuple[str, int, int]]:
    """Each sign that the range has, with its least and its greatest magnitude."""
    sides = ("", max(low, 0), high), ('"-"', max(-high, 1), -low)
    return [(sign, least, most) for sign, least, most in sides if least <= most]


def _bounds(schema: Json, places: int) -> tuple[int, int]:
    """The least and the greatest value, counted in units of the last decimal place."""
    farthest = 2 * _BEYOND

    def least(sign: int, plain: str, strict: str) -> int:
        found: list[int] = [-farthest * 10**places]
        for key in schema.keys() & {plain, strict}:
            bound = min(max(sign * schema[key], -farthest), _BEYOND)
            if key == strict:
                found.append(math.floor(Fraction(str(bound)) * 10**places) + 1)
                # A client reads a float, and would round a value that is too near to the bound.
                bound = math.nextafter(bound, math.inf) if places else bound
            found.append(math.ceil(Fraction(str(bound)) * 10**places))
        return max(found)

    return least(1, *BOUNDS[:2]), -least(-1, *BOUNDS[2:])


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
