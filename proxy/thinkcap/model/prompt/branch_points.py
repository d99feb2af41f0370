"""Finds where a prompt's user messages begin.

An edited message, or a new chat with the same system prompt, parts from this prompt at such a
place. A model that cannot go back to any position needs a checkpoint there.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from thinkcap_backends.text.vocabulary import Vocabulary


class BranchPoints:
    """Recognizes the tokens with which one chat template opens a user's message."""

    def __init__(self, vocabulary: Vocabulary, user_opening: str, tool_opening: str) -> None:
        """The openings are the texts that come before a user's words and before a tool's result."""
        self._vocabulary = vocabulary
        specials = (text for text in vocabulary.special_ids if text in user_opening)
        anchor = max(specials, key=lambda text: user_opening.rfind(text), default=None)
        self._anchor = vocabulary.special_ids[anchor] if anchor else None
        split = user_opening.rfind(anchor) if anchor else 0
        self._before, self._after = user_opening[:split], user_opening[split:].rstrip()
        # Many templates write a tool's result as a user's message with a tag of its own.
        start = tool_opening.rfind(self._after)
        tagged = tool_opening[start:].rstrip() if start >= 0 else ""
        self._unless = tagged if tagged != self._after else ""

    def find(self, ids: Sequence[int]) -> tuple[int, ...]:
        return tuple(place for place in self._anchors(ids) if self._opens_a_message(ids, place))

    def _anchors(self, ids: Sequence[int]) -> Iterator[int]:
        place = 0
        with suppress(ValueError):
            while self._anchor is not None:
                yield (place := ids.index(self._anchor, place + 1))

    def _opens_a_message(self, ids: Sequence[int], place: int) -> bool:
        text = self._vocabulary.text
        after = text(ids[place : place + max(len(self._after), len(self._unless))])
        if not after.startswith(self._after) or (self._unless and after.startswith(self._unless)):
            return False
        return text(ids[max(place - len(self._before), 0) : place]).endswith(self._before)
