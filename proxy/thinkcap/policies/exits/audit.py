"""Lets the exits probe as usual, but only notes where they would have ended the thought."""

import re
from dataclasses import dataclass
from decimal import Decimal

from thinkcap.core.events import Finding
from thinkcap.turn.policy import Policy, ProbeKind, Reading, TurnView, Wish
from thinkcap.turn.probes import comparable
from thinkcap.turn.reader import Reader

_NUMBER = re.compile(r"(?<![\w.])-?\d+(?:,\d{3})*(?:\.\d+)?")
_DRESSING = re.compile(r"\s|\\[,!;]|\\(?:left|right)|(?<=\\)[dt](?=frac)")


@dataclass(frozen=True)
class _Exit:
    at: int
    reading: Reading | None = None


class Audit(Policy):
    """Knows the exit that one thought would have taken, and keeps its time."""

    def __init__(self, fallback: int | None) -> None:
        self.exit: _Exit | None = None
        self._fallback = fallback
        self._length = 0
        self._resumed_at: float | None = None
        self._last_at = 0.0

    def watching(self, policy: Policy) -> Policy:
        return _Watched(policy, self)

    def fires(self, token: int, now: float) -> bool:
        if self.exit and self._resumed_at is None:
            self._resumed_at = now
        self._length, self._last_at = self._length + 1, now
        if self._length == self._fallback:
            self.exit = self.exit or _Exit(self._length)
        return False

    def finding(self, reader: Reader, probe_tokens: int, probe_seconds: float) -> Finding:
        """`reader` has read the whole turn."""
        if self.exit is None:
            return Finding(None, None, -probe_tokens, -probe_seconds)
        reading, spared = self.exit.reading, reader.thought_tokens - self.exit.at
        if reading and reading.kind is ProbeKind.TRIAL:  # It would have been the reply itself.
            probe_tokens -= len(reading.pieces)
        seconds = self._last_at - (self._resumed_at or self._last_at) - probe_seconds
        return Finding(self.exit.at, _is_same(reading, reader), spared - probe_tokens, seconds)


class _Watched(Policy):
    def __init__(self, policy: Policy, audit: Audit) -> None:
        self._policy, self._audit = policy, audit

    def review(self, turn: TurnView) -> Wish | None:
        return None if self._audit.exit else self._policy.review(turn)

    def fires(self, token: int, now: float) -> bool:
        return self._policy.fires(token, now)

    def keeps(self, reading: Reading, turn: TurnView) -> bool:
        if not self._audit.exit and self._policy.keeps(reading, turn):
            self._audit.exit = _Exit(turn.thought_tokens, reading)
        return False


def _is_same(reading: Reading | None, reader: Reader) -> bool | None:
    if reading and reading.kind is ProbeKind.TRIAL:
        return reading.reply == comparable("" if reader.calls else reader.answer, reader.sent.whole)
    if reading and reading.kind is ProbeKind.BOX:
        return same_short_answer(_boxed("".join(reading.pieces)) or "", reader.answer)
    return None


def same_short_answer(early: str, reply: str) -> bool | None:
    """None unless it is plain to see, since one value can be written in many ways."""
    _, has_a_box, rest = reply.rpartition("\\boxed")
    final = _boxed(rest) if has_a_box else None
    if final is not None and _DRESSING.sub("", final) == _DRESSING.sub("", early):
        return True
    if not _NUMBER.fullmatch(early) or (final is not None and not _NUMBER.fullmatch(final)):
        return None
    wanted, *given = (
        Decimal(n.replace(",", "")) for n in (early, *_NUMBER.findall(final or reply))
    )
    if given[-1:] == [wanted]:
        return True
    return False if given and wanted not in given else None


def _boxed(text: str) -> str | None:
    """What stands between the brace that the text begins with, and the one that closes it."""
    depth = 0
    for brace in re.finditer("[{}]", text) if text.lstrip().startswith("{") else ():
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return text[text.index("{") + 1 : brace.start()].strip()
    return None
