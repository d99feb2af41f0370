"""What each token id of a model stands for."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol


class Pieces(Protocol):
    """Gives the bytes of a token by its id."""

    def __getitem__(self, token: int, /) -> bytes: ...


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """A model's tokens, and which of them have a special meaning."""

    pieces: Pieces
    """The bytes of each token, with control tokens spelt out."""
    special: Mapping[int, str]
    """Tokens that the tokenizer always keeps whole, such as `<think>`."""
    control: frozenset[int]
    """The special tokens that are no part of any text, such as `<|im_start|>`."""
    ends: frozenset[int]
    """Tokens with which the model ends its turn."""
    prefix: tuple[int, ...] = ()
    """What the engine puts before every prompt: a start token, or nothing."""
    pads: bool = False
    """The tokenizer puts a space before every text, as SentencePiece does."""

    @cached_property
    def special_ids(self) -> Mapping[str, int]:
        return {spelling: token for token, spelling in self.special.items()}

    def text(self, tokens: Iterable[int]) -> str:
        """The ids of an image or a sound are negative, and have none."""
        pieces = self.pieces
        return b"".join(pieces[token] for token in tokens if token >= 0).decode(errors="replace")


def fingerprint(pieces: Iterable[bytes], template: str, weights: object) -> str:
    """Tells models apart. Results of `tune` store it, so it has to stay as it is."""
    digest = hashlib.sha256()
    for number, piece in enumerate(pieces):  # joining them would take ten times their memory
        digest.update(b"\0" + piece if number else piece)
    digest.update(f"{template}{weights}".encode())
    return digest.hexdigest()
