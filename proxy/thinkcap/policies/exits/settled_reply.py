"""Ends a thought once more of it has stopped changing the calls, or the value under a schema."""

from thinkcap.policies.exits.closing import Closing
from thinkcap.policies.exits.spacing import probe_at, spread
from thinkcap.turn.policy import Policy, Probe, ProbeKind, Reading, TurnView

FIRST = 128
"""A shorter thought has less to save than a trial costs."""
GAP = 32
LONGEST = 44
"""Two trials of this many tokens fit in what a short thought may spend on probes."""
_FOR_LAYOUT = 2  # tokens by which the same reply may be longer


class SettledReply(Policy):
    """Keeps a trial that is the same as the last one, and was made where the model would close.

    A reply that is prose, or too long to try, cannot be compared, so then only `Closing` is left.
    """

    def __init__(self, signs: int) -> None:
        self._ready = Closing(signs - 1) if signs > 1 else None
        self._otherwise = Closing(signs + 1)
        self._last: Reading | None = None
        self._is_ready = True
        self._due = FIRST

    @property
    def _compares(self) -> bool:
        return self._last is None or self._last.reply is not None

    def review(self, turn: TurnView) -> Probe | None:
        if not self._compares:
            return self._otherwise.review(turn)
        if self._ready and not self._is_ready:
            return (
                self._ready.review(turn)
                if turn.thought_tokens >= self._due
                else probe_at(self._due, ProbeKind.CLOSING, turn)
            )
        limit = len(self._last.pieces) + _FOR_LAYOUT if self._last else LONGEST
        return probe_at(self._due, ProbeKind.TRIAL, turn, limit)

    def keeps(self, reading: Reading, turn: TurnView) -> bool:
        if not self._compares:
            return self._otherwise.keeps(reading, turn)
        if reading.kind is not ProbeKind.TRIAL:
            self._is_ready = not self._ready or self._ready.keeps(reading, turn) or self._is_ready
            return False
        last, self._last = self._last, reading
        self._is_ready, self._due = False, spread(turn.thought_tokens + GAP, turn, most=2)
        return last is not None and last.reply == reading.reply
