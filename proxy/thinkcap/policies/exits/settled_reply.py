"""Ends a thought once more of it has stopped changing the calls, or the value under a schema."""

from thinkcap.policies.exits.closing import GAP, Closing
from thinkcap.policies.exits.spacing import probe_at, spread
from thinkcap.turn.policy import Policy, Probe, ProbeKind, Reading, TurnView

FIRST = 64
"""A shorter thought has less to save than a trial costs."""
LONGEST = 44
"""Two trials of this many tokens fit in what a short thought may spend on probes."""
_FOR_LAYOUT = 2  # tokens by which the same reply may be longer


class SettledReply(Policy):
    """Keeps a whole trial that is the same as the last one, and made where the model would close.

    Nothing less will do. A model that is ready to close, or whose reply begins as it did before,
    may yet think of other arguments or of another call.
    """

    def __init__(self, signs: int) -> None:
        """The first trial is one of the `signs`, and closing probes give the others."""
        self._signs = signs
        self._due = FIRST
        self._last: Reading | None = None
        self._closing: Closing | None = None
        """What has to be satisfied before the next trial."""

    def review(self, turn: TurnView) -> Probe | None:
        if self._last and self._last.reply is None:  # Further trials would only add to the cost.
            return None
        if self._closing:
            return self._closing.review(turn)
        limit = len(self._last.pieces) + _FOR_LAYOUT if self._last else LONGEST
        return probe_at(self._due, ProbeKind.TRIAL, turn, limit)

    def keeps(self, reading: Reading, turn: TurnView) -> bool:
        if reading.kind is not ProbeKind.TRIAL:
            if self._closing and self._closing.keeps(reading, turn):
                self._closing = None
            return False
        last, self._last = self._last, reading
        self._due = spread(turn.thought_tokens + GAP, turn, most=2)
        self._closing = Closing(self._signs - 1, self._due) if self._signs > 1 else None
        return last is not None and reading.reply is not None and reading.reply == last.reply
