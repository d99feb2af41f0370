"""A probe: where one can be made, its leg, and what the model has written in it."""

from thinkcap.model.script import Script
from thinkcap.turn.phases import Probing
from thinkcap.turn.policy import Reading, Verdict
from thinkcap.turn.transcript import Transcript
from thinkcap_backends.leg import Leg
from thinkcap_backends.text.vocabulary import Vocabulary

PARAGRAPH = "\n\n"
LONGEST_PROBE = 20
"""In tokens. An answer that needs more is no short answer."""


def is_due(verdict: Verdict, said: Transcript, script: Script) -> bool:
    """Only where a kept probe would still be within the budget."""
    wanted = verdict.probe is not None and verdict.probe.after <= 0
    fits = verdict.bound.left > len(script.ask.ids) + LONGEST_PROBE
    return wanted and fits and said.reader.settled and said.recent_thought.endswith(PARAGRAPH)


def leg(said: Transcript, script: Script, banned: tuple[int, ...]) -> Leg:
    """A model that begins another paragraph is not about to close, so it is stopped there."""
    stop = (script.family.end_marker, PARAGRAPH)
    ids = [*said.ids, *script.ask.ids]
    return Leg(ids, LONGEST_PROBE, stop, banned=banned, aside=True)


def reading(probe: Probing, script: Script, vocabulary: Vocabulary) -> Reading:
    pieces = [vocabulary.text([token]) for token in probe.ids]
    text, marker = "".join(pieces), script.family.end_marker
    if marker in text:
        text, closes = text.partition(marker)[0], True
    elif closes := bool(probe.ids) and probe.ids[-1] in vocabulary.ends:
        text = "".join(pieces[:-1])
    before = []
    for piece in pieces:
        before.append(piece[: len(text)])
        text = text[len(piece) :]
    # Going back to the thought, the engine reads its last token once more.
    cost = len(script.ask.ids) + len(probe.ids) + 1
    return Reading(before, probe.logprobs, closes, cost)
