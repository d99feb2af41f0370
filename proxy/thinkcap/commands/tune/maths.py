"""Finds numbers and formulas in an answer, and compares them."""

import re
from contextlib import suppress
from fractions import Fraction
from importlib.util import find_spec

_PLAIN = r"(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|\.\d+)"
_NUMBER = re.compile(rf"(?<![\w.])-?{_PLAIN}(?:/{_PLAIN})?")
_SIMPLE_FRACTION = re.compile(r"(?<!\d)\\[dt]?frac\s*(?:\{(-?\d+)\}|(\d))\s*(?:\{(\d+)\}|(\d))")
_DRESSING = re.compile(
    r"\\[!,;$%]|\\left|\\right|\\[()\[\]]|\$|%|°|\^\{?\\circ\}?|\\(?:text|math|mbox)\w*\s*(?=\{)"
)
_UNIT = re.compile(r"(?<=\d)\s*\\(?:text|mbox|mathrm)\s*\{[^{}]*\}(?:\^\d)?")
_FORMULA = re.compile(r"\\[a-z]+|[√π]|[\d)a-z]\^|\d!(?!\s|$)")
_SPAN = re.compile(r"\$+([^$]+)\$|\\\((.+?)\\\)|\\\[(.+?)\\\]")
_WORD = re.compile(r"(?<![\\\w])[^\W\d_]{2,}")
_BOLD = re.compile(r"\*\*(.+?)\*\*")


def is_maths(text: str) -> bool:
    bare = _undressed(text)
    return bool(_FORMULA.search(bare) or (re.search(r"\d", bare) and not _WORD.search(bare)))


def value_in(text: str, question: str, *, stated: bool) -> str:
    """A stated answer comes first in its text, and otherwise the last one counts."""
    bare = _undressed(text)
    if is_maths(bare) and not _WORD.search(bare):
        return bare.rpartition("=")[2].strip() if bare.count("=") == 1 else bare
    formulas = ["".join(parts) for parts in _SPAN.findall(text)]
    if formulas and _FORMULA.search(last := _undressed(formulas[-1].rpartition("=")[2])):
        return last
    if _FORMULA.search(result := bare.rpartition("=")[2]) and "\n" not in text:
        return _WORD.sub("", result).strip(" .,:")
    for part in (" ".join(_BOLD.findall(text)), text.rpartition("=")[2], text):
        if numbers := _NUMBER.findall(_undressed(part)):
            # In "he pays $64 for the 16 glasses", one number only repeats the question.
            given = set(map(_fraction, _NUMBER.findall(_undressed(question))))
            ordered = numbers if stated else numbers[::-1]
            return str(next((n for n in ordered if _fraction(n) not in given), ordered[0]))
    return ""


def equal(value: str, expected: str) -> bool:
    """Without the extra `[tune]`, two formulas are equal only if they are spelt alike."""
    wanted = value_in(expected, "", stated=True)
    ours, theirs = _fraction(value), _fraction(wanted)
    if ours is not None and theirs is not None:
        return ours == theirs
    if _spelling(value) == _spelling(wanted):
        return bool(value)
    if not (value and find_spec("math_verify")):
        return False
    from math_verify import parse, verify  # not at the top, because it takes a second to load

    return bool(verify(parse(f"${wanted}$"), parse(f"${value}$")))


def _undressed(text: str) -> str:
    text = _DRESSING.sub("", _UNIT.sub("", text).replace("{,}", ",").replace("\u2212", "-"))
    text = re.sub(r"^\{([^{}]*)\}$", r"\1", text.rstrip(" *.").lstrip(" *"))
    whole = _SIMPLE_FRACTION.fullmatch(text.removeprefix("-"))
    if whole or _WORD.search(text):
        return _SIMPLE_FRACTION.sub(lambda m: f"{m[1] or m[2]}/{m[3] or m[4]}", text)
    return text


def _fraction(text: str) -> Fraction | None:
    if _NUMBER.fullmatch(text):
        above, _, below = text.replace(",", "").partition("/")
        with suppress(ZeroDivisionError):
            return Fraction(above) / Fraction(below or 1)
    return None


def _spelling(formula: str) -> str:
    return re.sub(r"\s|\{(\w)\}", r"\1", re.sub(r"\\[dt]frac", r"\\frac", formula))
