"""Ends a thought when the model is sure of a short answer, as in mathematics."""

import math

from thinkcap.policies.exits.closing import Closing
from thinkcap.policies.exits.spacing import probe_at, spread
from thinkcap.turn.policy import Policy, Probe, ProbeKind, Reading, TurnView
from thinkcap_backends.text.vocabulary import Vocabulary

GAP = 256
"""The fewest thinking tokens from one probe to the next."""
SHARE = 0.05
"""Of a long thought, the most that its probes may cost."""
HESITATION = 0.3
"""The weight of doubt about the token that ends the box, which also chooses whether to go on."""
EASY = 1024
"""In a thought shorter than this, hesitation says nothing about the answer, and is ignored."""
EASING = 2
"""Each time in a row that the same answer comes, so many times more doubt is allowed."""
MOST_EASINGS = 3
_FENCE = b"```"


class ExitRule:
    """When to probe one thought, and which probe to keep."""

    def __init__(self, threshold: float) -> None:
        self.due = GAP
        """The length of thought at which it wants the next probe."""
        self._doubt = 1 - threshold
        self._spent = self._dearest = self._repeats = 0
        self._answer: str | None = None

    def keeps(self, reading: Reading, thought_tokens: int) -> bool:
        self._spent += reading.cost
        self._dearest = max(self._dearest, reading.cost)
        self.due = max(thought_tokens + GAP, math.ceil((self._spent + self._dearest) / SHARE))

        answer, doubt = _boxed(reading, 0 if thought_tokens < EASY else HESITATION)
        self._repeats = self._repeats + 1 if answer and answer == self._answer else 0
        self._answer = answer
        allowed: float = self._doubt * EASING ** min(self._repeats, MOST_EASINGS)
        closes = reading.closes and "".join(reading.pieces).rstrip() == answer
        return closes and doubt < allowed


class ShortAnswer(Policy):
    """Asks for a boxed answer now and then, if the model would give one by itself.

    It is first given only the heading of a final answer. If it boxes that, `otherwise` stands back.
    """

    def __init__(self, threshold: float, otherwise: Closing, vocabulary: Vocabulary) -> None:
        self._rule = ExitRule(threshold)
        self._due = self._rule.due
        self._otherwise = otherwise
        self._pieces = vocabulary.pieces
        self._boxes: bool | None = None
        """None until the heading has been tried."""

    def fires(self, token: int, now: float) -> bool:
        if _FENCE in self._pieces[token]:
            self._note_kind(boxes=False)
        return False

    def review(self, turn: TurnView) -> Probe | None:
        kind = ProbeKind.BOX if self._boxes else ProbeKind.HEADING
        return None if self._boxes is False else probe_at(self._due, kind, turn)

    def _note_kind(self, *, boxes: bool) -> None:
        self._boxes, self._otherwise.applies = boxes, not boxes

    def keeps(self, reading: Reading, turn: TurnView) -> bool:
        if reading.kind is ProbeKind.HEADING:
            self._note_kind(boxes="\\boxed" in "".join(reading.pieces))
        if reading.kind is not ProbeKind.BOX:
            return False
        kept = self._rule.keeps(reading, turn.thought_tokens)
        self._due = spread(self._rule.due, turn)
        return kept


def _boxed(reading: Reading, hesitation: float) -> tuple[str | None, float]:
    """The answer with its braces, and how likely the model was to write something else."""
    text, logprobs = "", reading.logprobs
    for count, piece in enumerate(reading.pieces[: len(logprobs)]):
        text += piece
        if text.startswith("{") and text.count("{") <= text.count("}"):
            doubt = -math.expm1(sum(logprobs[:count])) - hesitation * math.expm1(logprobs[count])
            answer = text[: text.rindex("}") + 1]
            return (answer, doubt) if answer.strip("{} ") else (None, 1)
    return None, 1
