"""A run of tokens that the model has read, wherever its state is kept."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from thinkcap_backends.engines.embedded.checkpoints import TAIL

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

    def branch(self) -> Self:
        """One with the same past, that is not kept anywhere yet."""
        ids, checkpoints = self.ids.copy(), self.checkpoints.copy()
        return replace(self, ids=ids, checkpoints=checkpoints, seq_id=None, state=None)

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


def common_length(first: list[int], second: list[int]) -> int:
    """Slices are compared far faster than single ids, so it first finds the slice that differs."""
    end = min(len(first), len(second))
    for start in range(0, end, _STRIDE):
        if first[start : start + _STRIDE] != second[start : start + _STRIDE]:
            return next((n for n in range(start, end) if first[n] != second[n]), end)
    return end
