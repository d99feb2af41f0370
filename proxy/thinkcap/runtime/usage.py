"""What a turn has cost, as it is counted for its key."""

from typing import NamedTuple, Self

from thinkcap.core.events import Outcome
from thinkcap.turn.transitions import Turn


class Spent(NamedTuple):
    """`answer` is all of the completion that the model did not think."""

    prompt: int = 0
    thinking: int = 0
    answer: int = 0

    @classmethod
    def of(cls, spender: Outcome | Turn) -> Self:
        thinking = spender.thought_tokens if isinstance(spender, Turn) else spender.reasoning_tokens
        return cls(spender.prompt_tokens, thinking, spender.completion_tokens - thinking)

    def beyond(self, other: Self) -> "Spent":
        return Spent(*(max(own - its, 0) for own, its in zip(self, other, strict=True)))
