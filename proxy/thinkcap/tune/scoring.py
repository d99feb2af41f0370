"""Decides whether a reply gives an answer."""

import re
from decimal import Decimal

_NUMBER = r"(?<![\w.])-?\$?(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?"
_BOXED = re.compile(r"\\boxed\{((?:[^{}]|\{[^{}]*\})*)\}")
_STATED = re.compile(r"answer\W{0,4}(?:is\b|:)[\s:*]*([^\n]+)", re.IGNORECASE)
_BOLD = re.compile(r"\*\*(.+?)\*\*")


def final_answer(reply: str) -> str:
    """The last boxed or stated answer, or else the last line."""
    if marked := _BOXED.findall(reply) or _STATED.findall(reply):
        return str(marked[-1]).strip()
    return reply.strip().rpartition("\n")[2]


def is_right(reply: str, expected: str) -> bool:
    wanted = expected.rpartition("####")[2].strip()  # GSM8K puts its working first
    if re.fullmatch(f"{_NUMBER} ?%?", wanted):
        return _number(reply) == _number(wanted)
    words = _words(wanted)
    return bool(words) and f" {words} " in f" {_words(final_answer(reply))} "


def agree(reply: str, reference: str) -> bool:
    number = _number(reference)
    return (
        _number(reply) == number if number is not None else is_right(reply, final_answer(reference))
    )


def _number(reply: str) -> Decimal | None:
    final = final_answer(reply).replace("\\!", "").replace("{,}", ",").replace("\\,", "")
    for text in (" ".join(_BOLD.findall(final)), final, reply):
        if numbers := re.findall(_NUMBER, text):
            return Decimal(re.sub("[$,]", "", numbers[-1]))
    return None


def _words(text: str) -> str:
    return " ".join(re.findall(r"\w+", text.casefold()))
