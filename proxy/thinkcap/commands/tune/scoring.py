"""Finds the answer in a reply, and decides whether it is the expected one."""

import json
import re
from dataclasses import dataclass

from thinkcap.commands.tune import maths, structures

_BOX = re.compile(r"\\(?:boxed|fbox)\s*\{")
_STATED = re.compile(r"answer\W{0,4}(?:is\b|:)[\s:*]*([^\n]+)", re.IGNORECASE)
_LETTER = re.compile(r"\(?([A-J])\)?[.)]?")
_DRESSING = re.compile(r"\\(?:text|math)\w*|[{}$*`\"']")
# Before a small letter, a lone A or I is a word, unless it is the subject of "is".
_CHOICE = re.compile(r"(?<![\w'’])(?:[B-HJ]|[AI](?! (?!is\b|or\b|and\b)[a-z]))(?![\w'’])")
_REJECTED = re.compile(
    r"(?:\b(?:not|never|nor|than|instead of)|n['’]t)\W+(?:(?:an?|the|option)\W+)?\w+", re.IGNORECASE
)
_HEDGE = re.compile(r"\w\W*\sor\s\W*\w")
_END_OF_CLAUSE = re.compile(r"[.;!?]\s|\s(?:because|since|but|although|whereas)\s")


@dataclass(frozen=True)
class Mark:
    """What was taken for a reply's answer, and whether that is right."""

    extracted: str
    right: bool


def final_answer(reply: str) -> str:
    """The last boxed or stated answer, or else the last line."""
    return _marked(reply) or reply.strip().rpartition("\n")[2]


def mark(reply: str, expected: str, question: str = "") -> Mark:
    wanted = expected.rpartition("####")[2].strip()  # GSM8K puts its working first
    given = structures.found_in(reply)
    structure = structures.parsed(wanted)
    # A list that the reply does not give as JSON may be an interval or a vector.
    if isinstance(structure, dict) or (structure is not None and given is not None):
        return Mark(json.dumps(given, ensure_ascii=False), structures.same(given, structure))
    if structures.is_all_of(reply):
        reply = f"Answer: {structures.main_value(given)}"
    if letter := _LETTER.fullmatch(wanted):
        chosen = _chosen_letter(reply)
        return Mark(chosen, chosen == letter[1])
    if maths.is_maths(wanted):
        value = maths.value_in(final_answer(reply), question, stated=bool(_marked(reply)))
        value = value or maths.value_in(reply, question, stated=False)
        return Mark(value, maths.equal(value, wanted))
    return _mark_words(reply, wanted)


def answer_in(reply: str, question: str = "") -> str:
    """A reply's answer, in the form that an expected one has."""
    if structures.is_all_of(reply):
        return json.dumps(structures.found_in(reply), ensure_ascii=False)
    final, stated = final_answer(reply), bool(_marked(reply))
    if letter := re.match(r"\(?([A-J])(?:[.,:)]|$)", _DRESSING.sub("", final).strip()):
        return letter[1]
    return maths.value_in(final, question, stated=stated) or final


def has_an_answer(reply: str) -> bool:
    """Whether it is JSON or calls, states an answer, or is a single line."""
    return structures.is_all_of(reply) or bool(_marked(reply)) or "\n" not in reply.strip()


def _marked(reply: str) -> str | None:
    if boxes := list(_BOX.finditer(reply)):
        inside, depth = reply[boxes[-1].end() :], 1
        for brace in re.finditer("[{}]", inside):
            depth += 1 if brace[0] == "{" else -1
            if not depth:
                return inside[: brace.start()].strip()
    stated = _STATED.findall(reply)
    return str(stated[-1]).strip() if stated else None


def _chosen_letter(reply: str) -> str:
    """Nothing if the reply names several without saying which it means."""
    marked = _marked(reply)
    lines = reply.strip().splitlines() or [""]
    for text in [marked] if marked else [lines[-1], lines[0]]:
        plain = _REJECTED.sub("", _DRESSING.sub("", text)).strip()
        if alone := _LETTER.fullmatch(plain.upper()):
            return alone[1]
        clause = _END_OF_CLAUSE.split(plain)[0] if marked or _LETTER.match(plain) else plain
        letters = list(dict.fromkeys(_CHOICE.findall(clause)))
        if len(letters) == 1 or (letters and marked and not re.search(r"\b(or|and)\b", clause)):
            return str(letters[0])
    return ""


def _mark_words(reply: str, wanted: str) -> Mark:
    """The expected words have to be there, and be neither denied nor one guess of several."""
    final, words = final_answer(reply), _words(wanted)
    if _marked(reply) and not _END_OF_CLAUSE.search(wanted):
        final = _END_OF_CLAUSE.split(final)[0]
    affirmed = final if _REJECTED.search(wanted) else _REJECTED.sub("", final)
    hedged = bool(_HEDGE.search(final)) and not _HEDGE.search(wanted)
    return Mark(final, bool(words) and not hedged and f" {words} " in f" {_words(affirmed)} ")


def _words(text: str) -> str:
    return " ".join(re.findall(r"\w+", text.casefold()))
