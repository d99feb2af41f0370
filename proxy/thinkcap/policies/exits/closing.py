"""Ends a thought that the model would end itself, if it were at the end of a line.

A thought ends with a line break and the end marker, but the model seldom chooses that line break
while it has anything more to say. A closing probe chooses it, and sees whether the marker follows.
The idea is ThinkBrake's (arXiv 2510.00546).
"""

from thinkcap.policies.exits.spacing import probe_at, spread
from thinkcap.turn.policy import Policy, Probe, ProbeKind, Reading, TurnView

GAP = 32
"""The fewest thinking tokens before a probe, unless the last one has found the model closing."""
_GAP_SHARE = 1 / 16  # of a long thought
_LANDING_SHARE = 1 / 8  # of the budget


class Closing(Policy):
    """Waits for so many sentence ends in a row at which the model would close."""

    def __init__(self, signs: int, first: int = GAP) -> None:
        self.applies = True
        self._signs = signs
        self._in_a_row = 0
        self._due = first

    def review(self, turn: TurnView) -> Probe | None:
        return probe_at(self._due, ProbeKind.CLOSING, turn) if self.applies else None

    def keeps(self, reading: Reading, turn: TurnView) -> bool:
        if reading.kind is not ProbeKind.CLOSING:
            return False
        length = turn.thought_tokens
        if reading.closes:
            self._in_a_row, self._due = self._in_a_row + 1, length + 1
        else:
            gap = max(GAP, int(length * _GAP_SHARE))
            self._in_a_row, self._due = 0, spread(length + gap, turn, most=2)
        return self.applies and self._in_a_row >= self._signs


class Landing(Policy):
    """Near the budget one such place is enough, since the cut would come in mid-sentence."""

    def __init__(self) -> None:
        self._probed_at = 0

    def review(self, turn: TurnView) -> Probe | None:
        return probe_at(max(self._start(turn), self._probed_at + 1), ProbeKind.CLOSING, turn)

    def keeps(self, reading: Reading, turn: TurnView) -> bool:
        if reading.kind is not ProbeKind.CLOSING:
            return False
        self._probed_at = turn.thought_tokens
        return reading.closes and turn.thought_tokens >= self._start(turn)

    def _start(self, turn: TurnView) -> int:
        return max(int(turn.limits.thinking * (1 - _LANDING_SHARE)), GAP)
