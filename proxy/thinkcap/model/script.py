"""Everything that we may insert into a turn, tokenized ahead so that the machine need not ask."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from thinkcap.model.families.family import Family

_HEADING = "\n**Final Answer**\n"
LAST_TOKENS = (
    *(".", "!", "?", "。", "！", "？", '."', '!"', '?"', '".', "'.", ").", "`.", "$.", "].", "}."),
    *("", " ", ")", "]", "}", '"', "```"),  # These end a sentence only before a blank line.
)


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
    end_marker: Insert
    endings: Mapping[str, Insert]
    """For the texts of tokens that end a sentence, the same with what precedes the end marker.

    Most vocabularies have one token for a full stop and its line break, and a model that has never
    seen the two apart would not know that its thought is ending.
    """
    heading: Insert
    """Reasoning models end their thoughts with these words by themselves."""
    ask: Insert
    """The heading, and the start of a box."""
    wrap_up: Insert = Insert()

    @cached_property
    def longest_ending(self) -> Insert:
        return max(self.endings.values(), key=lambda insert: len(insert.ids))

    @classmethod
    async def write(cls, family: Family, tokenize: Callable[[str], Awaitable[list[int]]]) -> Self:
        async def insert(text: str) -> Insert:
            return Insert(text, await tokenize(text) if text else ())

        line_break = family.close.removesuffix(family.end_marker)
        return cls(
            family,
            starts=[await insert(family.start[n:]) for n in range(len(family.start_marker))],
            close=await insert(family.close),
            gap=await insert(family.gap),
            answer=await insert(family.answer),
            empty_block=await insert(family.start + family.close),
            newline=await insert("\n"),
            nudge=await insert("\nWait, let me check that again."),
            end_marker=await insert(family.end_marker),
            endings={
                text: await insert(text + line_break) for text in LAST_TOKENS if text + line_break
            },
            heading=await insert(_HEADING),
            ask=await insert(_HEADING + "\\boxed"),
        )
