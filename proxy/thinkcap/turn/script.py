"""Everything that we may insert into a turn, tokenized ahead so that the machine need not ask."""

from collections.abc import Sequence
from dataclasses import dataclass

from thinkcap.families.family import Family


@dataclass(frozen=True)
class Insert:
    text: str = ""
    ids: Sequence[int] = ()


@dataclass(frozen=True)
class Script:
    family: Family
    start: Insert
    close: Insert
    gap: Insert
    answer: Insert
    empty_block: Insert
    newline: Insert
    nudge: Insert
    wrap_up: Insert = Insert()

    @staticmethod
    def texts(family: Family) -> dict[str, str]:
        """The fields that depend on the family alone."""
        return {
            "start": family.start,
            "close": family.close,
            "gap": family.gap,
            "answer": family.answer,
            "empty_block": family.start + family.close,
            "newline": "\n",
            "nudge": "\nWait, let me check that again.",
        }
