"""Text in which a special token differs from the same letters spelt out.

A special token is wrapped in two lone surrogates, which decoding never produces. So a marker that
is a token of its own matches only that token, and any other matches however it is split.
"""

import re
from collections.abc import Iterable

from thinkcap_backends.text.vocabulary import Vocabulary

OPEN, CLOSE = "\ud800", "\ud801"
_WRAPPED = re.compile(f"{OPEN}(.*?){CLOSE}", re.DOTALL)


class Alphabet:
    """Converts between such text and what a model writes or a client sees."""

    def __init__(self, vocabulary: Vocabulary, markers: Iterable[str]) -> None:
        self.vocabulary = vocabulary
        self.wrapped = {token: OPEN + text + CLOSE for token, text in vocabulary.special.items()}
        joined = "\0".join(markers)
        used = sorted((s for s in vocabulary.special_ids if s in joined), key=len, reverse=True)
        self._hidden = {vocabulary.special[token] for token in vocabulary.control}.difference(used)
        self._special = re.compile("|".join(map(re.escape, used)) or "(?!)")

    def mark(self, markers: str) -> str:
        """Markers as the model writes them, with its special tokens."""
        return self._special.sub(lambda found: OPEN + found[0] + CLOSE, markers)

    def show(self, text: str) -> str:
        """For a client: control tokens are no part of any text, unless it quotes a marker."""
        if OPEN not in text:
            return text
        return _WRAPPED.sub(lambda found: "" if found[1] in self._hidden else found[1], text)


def spell(text: str) -> str:
    return text.replace(OPEN, "").replace(CLOSE, "")
