"""Everything that we may insert into a turn, tokenized ahead so that the machine need not ask."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Self

from thinkcap.model.families.family import Family


@dataclass(frozen=True)
class Insert:
    """A text of ours, with its ids."""

    text: str = ""
    ids: Sequence[int] = ()


@dataclass(frozen=True)
class Script:
    """The texts with which we open, close and prolong one model's thinking."""

    family: Family
    starts: Sequence[Insert]
    """At index n, what opens the thinking when the model has written n characters of the marker."""
    close: Insert
    gap: Insert
    answer: Insert
    empty_block: Insert
    newline: Insert
    nudge: Insert
    wrap_up: Insert = Insert()
    ask: Insert = Insert()
    """Begins a probe. Reasoning models end their thoughts with these words by themselves."""

    @classmethod
    async def write(cls, family: Family, tokenize: Callable[[str], Awaitable[list[int]]]) -> Self:
        async def insert(text: str) -> Insert:
            return Insert(text, await tokenize(text) if text else ())

        return cls(
            family,
            starts=[await insert(family.start[n:]) for n in range(len(family.start_marker))],
            close=await insert(family.close),
            gap=await insert(family.gap),
            answer=await insert(family.answer),
            empty_block=await insert(family.start + family.close),
            newline=await insert("\n"),
            nudge=await insert("\nWait, let me check that again."),
            ask=await insert("\n**Final Answer**\n\\boxed"),
        )
