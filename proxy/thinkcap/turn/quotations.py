"""Tells a marker that an answer only quotes from one that is meant."""

from enum import Enum, auto
from typing import Literal

from thinkcap.model.alphabet import spell
from thinkcap.model.families.family import Family
from thinkcap.model.markers import Markers, Role
from thinkcap.turn.answer import AnswerText


class Meaning(Enum):
    """What a marker inside an answer is."""

    TEXT = auto()
    MARKUP = auto()
    TRAILER = auto()
    """Markup if the answer ends with it, and otherwise text."""
    SECOND_END = auto()
    """Markup also if the template's line break follows it."""


class Quotations:
    """Knows how a reply has got to its answer, which decides what a marker can mean there."""

    def __init__(self, markers: Markers, stand_in: str | None, *, answering: bool) -> None:
        """`stand_in` is the start of a call's head, which some models write without an opener."""
        self.answering = answering
        """The answer has begun, if only in the prompt."""
        self.closed_by: Literal["model", "us"] | None = None
        self._markers = markers
        self._stand_in = stand_in

    def meaning(self, marker: str, answer: AnswerText, blank: str) -> Meaning:
        """`blank` is the line breaks that have followed what `answer` holds."""
        family, role = self._markers.family, self._markers.roles[marker]
        if spell(marker) == self._stand_in:
            quoted = not answer.is_at_a_break(blank)
        elif not (self.answering and family):
            quoted = False
        elif role is Role.START:
            quoted = not family.interleaves or answer.is_in_code(blank)
        elif role is Role.END and self._closes_again(family, answer, blank):
            return Meaning.SECOND_END
        elif role is Role.IGNORED or marker in self._markers.trailers:
            return Meaning.TRAILER
        else:
            quoted = role is Role.END and not family.header
        return Meaning.TEXT if quoted else Meaning.MARKUP

    def _closes_again(self, family: Family, answer: AnswerText, blank: str) -> bool:
        """A model whose thought was cut may go on with it in the answer, and end it once more."""
        likely = not family.header and (self.closed_by == "us" or family.interleaves)
        return likely and answer.is_at_a_break(blank) and family.start_marker not in answer.text
