"""The texts by which an engine that writes endings itself is told of one model's thinking."""

from dataclasses import dataclass

from thinkcap_backends.leg import Cue
from thinkcap_backends.text.vocabulary import Vocabulary


@dataclass(frozen=True)
class Cues:
    """A part is None if the engine could not be relied on to recognize it."""

    start: Cue | None
    """As the model writes it."""
    openings: tuple[Cue, ...]
    """The same, in the forms that a prompt may end with."""
    end: Cue
    end_and_answer: Cue | None
    """On a channel format, a model that is only given `end` tends to think on."""
    line_break: Cue
    """What comes before `end` if there is no wrap-up."""
    wrap_up: Cue | None
    """With that line break."""


def can_be_forced(cue: Cue, vocabulary: Vocabulary) -> bool:
    """Whether a grammar can ask for these very tokens."""
    *others, last = cue.ids
    ends_well = not others or last in vocabulary.special or len(vocabulary.pieces[last]) == 1
    return ends_well and all(token in vocabulary.special for token in others)
