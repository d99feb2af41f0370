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


def is_right(reply: str, expected: str, question: str = "") -> bool:
    wanted = expected.rpartition("####")[2].strip()  # GSM8K puts its working first
    if re.fullmatch(f"{_NUMBER} ?%?", wanted):
        return _number(reply, question) == _numbers(wanted)[0]
    words = _words(wanted)
    return bool(words) and f" {words} " in f" {_words(final_answer(reply))} "


def agree(reply: str, reference: str, question: str = "") -> bool:
    if (number := _number(reference, question)) is None:
        return is_right(reply, final_answer(reference))
    return _number(reply, question) == number


def _number(reply: str, question: str) -> Decimal | None:
    final = final_answer(reply).replace("\\!", "").replace("{,}", ",").replace("\\,", "")
    for text in (" ".join(_BOLD.findall(final)), final, reply):
        if numbers := _numbers(text):
            # In "he pays $64 for the 16 glasses", the last number only repeats the question.
            given = _numbers(question)
            return next((n for n in reversed(numbers) if n not in given), numbers[-1])
    return None


def _numbers(text: str) -> list[Decimal]:
    return [Decimal(re.sub("[$,]", "", number)) for number in re.findall(_NUMBER, text)]


def _words(text: str) -> str:
    return " ".join(re.findall(r"\w+", text.casefold()))
