"""What a turn has cost, as it is counted for its key."""

from typing import NamedTuple, Self

from thinkcap.core.events import Outcome
from thinkcap.turn.transitions import Turn


class Spent(NamedTuple):
    """The last three make up the completion."""

    prompt: int = 0
    thinking: int = 0
    wrap_up: int = 0
    answer: int = 0

    @classmethod
    def of(cls, spender: Outcome | Turn) -> Self:
        if isinstance(spender, Turn):
            thinking, wrap_up = spender.thought_tokens, spender.transcript.wrap_up_tokens
        else:
            thinking, wrap_up = spender.reasoning_tokens, spender.wrap_up_tokens
        answer = spender.completion_tokens - thinking - wrap_up
        return cls(spender.prompt_tokens, thinking, wrap_up, answer)

    def beyond(self, other: Self) -> "Spent":
        return Spent(*(max(own - its, 0) for own, its in zip(self, other, strict=True)))
