"""A thought that repeats one sentence, and changes only its numbers."""

import re

from thinkcap.policies.repetition import repeated_unit
from thinkcap.turn.policy import Cut, Policy, TurnView
from thinkcap_backends.text.vocabulary import Vocabulary

_RUN = 4000  # characters; over twice the longest such run in real thoughts that went on to finish
_LONGEST_UNIT = 400
_CHECK_EVERY = 64  # tokens
_LEAST_WORDS = 4
_NUMBER = re.compile(r"\d+")
# In Chinese and Japanese, two characters count as a word.
_WORD = re.compile(r"[\u3040-\u9fff]{2}|[^\W\d_]{2,}")
_END_OF_SENTENCE = re.compile(r"[.!?]\s|[。！？]")


class Counting(Policy):
    """Cuts such a thought, but leaves tables, lists of sums and code alone."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._fresh: list[int] = []
        self._shape = ""
        """The end of the thought, with every number written as 0."""
        self._found = False

    def fires(self, token: int, now: float) -> bool:
        self._fresh.append(token)
        if len(self._fresh) < _CHECK_EVERY:
            return False
        # The old end is looked at again, since a number may go on in the new text.
        joint = self._shape[-1:] + self._vocabulary.text(self._fresh)
        self._shape = self._shape[-_RUN:-1] + _NUMBER.sub("0", joint)
        self._fresh.clear()
        unit = repeated_unit(self._shape, longest=_LONGEST_UNIT, repeats=1, run=_RUN)
        self._found = unit is not None and _is_prose(unit)
        return self._found

    def review(self, turn: TurnView) -> Cut | None:
        return Cut("loop") if self._found else None


def _is_prose(unit: str) -> bool:
    """The unit may begin anywhere in its sentence, so it is looked at twice in a row."""
    words = _WORD.findall(unit)
    wordy = len(words) >= _LEAST_WORDS and 2 * sum(map(len, words)) > len(unit)
    return wordy and not {"|", "\t"} & set(unit) and bool(_END_OF_SENTENCE.search(unit * 2))
