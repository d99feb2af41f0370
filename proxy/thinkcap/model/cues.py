"""The texts by which an engine that writes endings itself is told of one model's thinking."""

from dataclasses import dataclass
from typing import Self

from thinkcap.model.prompt.guard import Guard
from thinkcap.model.script import Script
from thinkcap_backends.leg import Cue
from thinkcap_backends.protocol import Engine
from thinkcap_backends.vocabulary import Vocabulary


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

    @classmethod
    async def of(cls, script: Script, engine: Engine, guard: Guard) -> Self | None:
        family, vocabulary = script.family, engine.card.vocabulary
        end = await engine.cue(family.end_marker)
        line_break = await engine.cue(family.close.removesuffix(family.end_marker), forced=True)
        if end is None or line_break is None or not vocabulary.ends.isdisjoint(end.ids):
            return None
        starts = [await engine.cue(text) for text in (family.start_marker, family.start)]
        openings = tuple(cue for cue in starts if cue and _can_be_forced(cue, vocabulary))
        both = family.end_marker + family.gap + family.answer
        end_and_answer = await engine.cue(both) if family.header else None
        # The engine would take a special token that a user's wrap-up spells for the real one.
        text = script.wrap_up.text
        is_plain = text and guard.text(text) == text
        wrap_up = await engine.cue(text + line_break.text, forced=True) if is_plain else None
        return cls(starts[0], openings, end, end_and_answer, line_break, wrap_up)


def _can_be_forced(cue: Cue, vocabulary: Vocabulary) -> bool:
    """Whether a grammar can ask for these very tokens."""
    *others, last = cue.ids
    ends_well = not others or last in vocabulary.special or len(vocabulary.pieces[last]) == 1
    return ends_well and all(token in vocabulary.special for token in others)
