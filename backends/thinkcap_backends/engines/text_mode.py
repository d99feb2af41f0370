"""Fits a server that takes and gives only text to a protocol that speaks of ids.

A piece of text stands in for a token: its id is its bytes, read as a number.
"""

from abc import abstractmethod
from collections.abc import Collection, Sequence
from itertools import pairwise

from thinkcap_backends.protocol import Engine
from thinkcap_backends.text.vocabulary import Vocabulary

END = 0
"""The end of a turn. No text has this number."""
BLANK = 1
"""The empty text, for tokens that are known only by their count."""
WORD_JOINER = "\u2060"


def stand_in(text: bytes) -> int:
    return int.from_bytes(b"\1" + text)


def vocabulary_of(special: Collection[str], control: Collection[str]) -> Vocabulary:
    ids = {text: stand_in(text.encode()) for text in special}
    return Vocabulary(
        _Pieces(),
        {token: text for text, token in ids.items()},
        frozenset(ids[text] for text in control),
        frozenset([END]),
    )


class _Pieces:
    def __getitem__(self, token: int) -> bytes:
        return token.to_bytes((token.bit_length() + 7) // 8)[1:]


class TextEngine(Engine):
    """An engine whose tokens are slices of a text, as many as it would make of that text."""

    @abstractmethod
    async def count(self, text: str) -> int: ...

    async def tokenize(self, fragments: Sequence[str], *, continues: bool = False) -> list[int]:
        # The server tokenizes again, so only an invisible character can keep fragments apart.
        return (await self.tokenize_each([WORD_JOINER.join(fragments)]))[0]

    async def tokenize_each(self, texts: Sequence[str]) -> list[list[int]]:
        return [_slices(text.encode(), await self.count(text)) for text in texts]


class StopWatch:
    """Looks for a leg's stop texts. These servers would swallow one, and not say which."""

    def __init__(self, stops: Sequence[str]) -> None:
        self._stops = stops
        self._longest = max(map(len, stops), default=0)
        self._recent = ""

    def sees_one_in(self, piece: str) -> bool:
        self._recent = (self._recent + piece)[-len(piece) - self._longest :]
        return any(stop in self._recent for stop in self._stops)


def _slices(text: bytes, count: int) -> list[int]:
    """`count` stand-in tokens that together spell `text`."""
    edges = (len(text) * index // max(count, 1) for index in range(count + 1))
    return [stand_in(text[start:end]) for start, end in pairwise(edges)]
