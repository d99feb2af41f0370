"""Images and sounds as a part of a prompt's ids.

Each takes as many ids as the engine makes tokens of it. They are negative, and come from a digest
of its bytes. So all that counts or compares ids works on a prompt with media as on any other.
"""

import hashlib
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle, islice
from typing import Any

UNFILLED = -1
"""Stands for a whole medium among ids, until `filled_in` has put its own there."""


@dataclass(frozen=True)
class Medium:
    """An image or a sound."""

    data: str
    """Its file, in base64."""
    is_a_sound: bool = False

    @property
    def as_part(self) -> dict[str, Any]:
        """As a chat's content has it. Engines go by the bytes, and not by the format's name."""
        if self.is_a_sound:
            return {"type": "input_audio", "input_audio": {"data": self.data, "format": "wav"}}
        return {"type": "image_url", "image_url": {"url": image_url(self.data)}}

    @cached_property
    def digest(self) -> bytes:
        return hashlib.sha256(self.data.encode()).digest()

    def ids(self, count: int) -> Iterator[int]:
        words = struct.unpack("<8I", self.digest)
        return islice(cycle(~(word >> 1) for word in words), count)


@dataclass(frozen=True)
class Placed:
    """A medium, and the part of a prompt's ids that it takes."""

    start: int
    end: int
    data: str


def image_url(data: str) -> str:
    return f"data:image/png;base64,{data}"


def filled_in(
    ids: Sequence[int], media: Sequence[tuple[Medium, int]]
) -> tuple[list[int], tuple[Placed, ...]]:
    """`media` has each medium and its number of tokens, in the order of the `UNFILLED` ids."""
    whole: list[int] = []
    placed, start = [], 0
    for medium, count in media:
        end = ids.index(UNFILLED, start)
        whole += ids[start:end]
        placed.append(Placed(len(whole), len(whole) + count, medium.data))
        whole += medium.ids(count)
        start = end + 1
    return [*whole, *ids[start:]], tuple(placed)


def around(media: Sequence[Placed], length: int) -> Placed | None:
    """The medium that would be split if the ids ended after this many."""
    return next((each for each in media if each.start < length < each.end), None)


def between(ids: Sequence[int], media: Sequence[Placed]) -> list[Sequence[int]]:
    """The ids before, between and after the media."""
    starts, ends = [0, *(each.end for each in media)], [*(each.start for each in media), len(ids)]
    return [ids[start:end] for start, end in zip(starts, ends, strict=True)]
