"""A run of tokens that the model has read, wherever its state is kept."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from thinkcap_backends.engines.embedded.checkpoints import TAIL
from thinkcap_backends.media import Placed, around

State = np.ndarray[Any, np.dtype[np.uint8]]

_COPIES_PER_READ = 32  # a rough guess at how much faster a token's state is copied than read
_STRIDE = 512


@dataclass(eq=False, slots=True)
class Sequence:
    """It is in the context if it has a `seq_id`, in RAM if it has a `state`, and else empty."""

    salt: object = None
    """Only a leg with the same `cache_salt` may use any of it."""
    ids: list[int] = field(default_factory=list)
    seq_id: int | None = None
    state: State | None = None
    in_use: bool = True
    """A running turn owns it. Otherwise it is kept for whichever prompt goes on from it."""
    prompt_length: int = 0
    """Where its latest response begins."""
    checkpoints: dict[int, State] = field(default_factory=dict)
    """Partial states, by the number of ids that each has seen."""
    shortest: int = 0
    """How far it can be cut back without a checkpoint."""

    skipped: dict[int, int] = field(default_factory=dict)
    """By where each medium ends, how many fewer positions than ids it takes. With M-RoPE, an
    image takes only as many as its longer side has tokens."""

    def position(self, length: int) -> int:
        """That of the token which follows its first `length` ids."""
        if not self.skipped:
            return length
        return length - sum(count for end, count in self.skipped.items() if end <= length)

    def cut(self, length: int) -> None:
        del self.ids[length:]
        self.checkpoints = {at: state for at, state in self.checkpoints.items() if at <= length}
        self.skipped = {end: count for end, count in self.skipped.items() if end <= length}

    def branch(self) -> Self:
        """One with the same past, that is not kept anywhere yet."""
        branch = replace(self, ids=self.ids.copy(), seq_id=None, state=None)
        branch.cut(len(self.ids))  # This gives it tables of its own.
        return branch

    def reusable(self, shared: int) -> int:
        """How many of its first `shared` ids need not be read again."""
        if shared >= self.shortest:
            return shared
        return max((place for place in self.checkpoints if place <= shared), default=0)

    def is_worth_keeping(self, shared: int) -> bool:
        """Whether someone may come back for what follows its first `shared` ids.

        A prompt that differs only from the response on is a regeneration or the next turn, and a
        copy for each of those would fill the memory with responses that nobody asks for again.
        """
        lost = len(self.ids) - shared
        if shared < self.prompt_length - TAIL:
            return lost * _COPIES_PER_READ > len(self.ids)
        return lost > shared


def common_length(first: list[int], second: list[int], media: tuple[Placed, ...] = ()) -> int:
    """A medium is read as a whole, so it never ends inside one of `media`."""
    length = _first_difference(first, second)
    return split.start if (split := around(media, length)) else length


def _first_difference(first: list[int], second: list[int]) -> int:
    """Slices are compared far faster than single ids, so it first finds the slice that differs."""
    end = min(len(first), len(second))
    for start in range(0, end, _STRIDE):
        if first[start : start + _STRIDE] != second[start : start + _STRIDE]:
            return next((n for n in range(start, end) if first[n] != second[n]), end)
    return end
