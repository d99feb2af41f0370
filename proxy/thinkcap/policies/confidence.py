"""Ends a thought when the model is sure of a short answer. docs/auto.md has the evidence."""

import math

from thinkcap.turn.policy import Policy, Probe, Reading, TurnView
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
_HORIZON = 16_384  # tokens over which scarce probes are spread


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


class Confidence(Policy):
    """Has the model asked for its answer now and then, unless it has begun to write code."""

    def __init__(self, threshold: float, vocabulary: Vocabulary) -> None:
        self._rule = ExitRule(threshold)
        self._due = self._rule.due
        self._pieces = vocabulary.pieces
        self._writes_code = False

    def fires(self, token: int, now: float) -> bool:
        self._writes_code = self._writes_code or _FENCE in self._pieces[token]
        return False

    def review(self, turn: TurnView) -> Probe | None:
        after = max(self._due, turn.limits.floor) - turn.thought_tokens
        return Probe(after) if turn.spare_probes > 0 and not self._writes_code else None

    def keeps(self, reading: Reading, turn: TurnView) -> bool:
        length, horizon = turn.thought_tokens, min(turn.limits.thinking, _HORIZON)
        kept = self._rule.keeps(reading, length)
        # Where probes are scarce, each one comes later than the last by the same factor.
        spread = length * (horizon / length) ** (1 / max(turn.spare_probes, 1))
        self._due = max(self._rule.due, int(spread))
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
