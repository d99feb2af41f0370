"""Probes: what a turn may spend on them, where they can be made, their legs, and their results."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from thinkcap.model.script import Insert, Script
from thinkcap.turn.brief import Brief
from thinkcap.turn.policy import Probe, ProbeKind, Reading
from thinkcap.turn.transcript import Transcript
from thinkcap_backends.leg import Leg

PARAGRAPH = "\n\n"
STOPS = (".", "。", PARAGRAPH, "?", "!", "？", "！")
"""The commonest come first, because vLLM takes only a few stop strings."""
LONGEST_BOX = 20
"""In tokens. An answer that needs more is no short answer."""
LONGEST_HEADING = 32
"""The model may state its answer in a sentence before it boxes it."""
_FREE = 100  # tokens that any thought may spend on probes
_SHARE = 0.15  # of a longer one
SENTENCE_END = re.compile(r"""(?:(?<!\d)\.["')]?|[!?。！？]"?|\n\n)\Z""")
_LAYOUT = re.compile(r"""("(?:[^"\\]|\\.)*+")|\s+""", re.DOTALL)


def affordable_from(spent: int) -> int:
    """The length from which a thought may have spent this many tokens on probes."""
    return 0 if spent <= _FREE else math.ceil(spent / _SHARE)


def comparable(answer: str, calls: Sequence[str]) -> str:
    """A value or calls, as a text that is equal for equal ones, whatever their layout."""
    return _LAYOUT.sub(r"\1", "".join([answer, *sorted(calls)]))


def stops_for(probe: Probe) -> tuple[str, ...]:
    return (PARAGRAPH,) if probe.kind is ProbeKind.BOX else STOPS


@dataclass
class Probes:
    """Plans and reads the probes of one turn. It only reads the transcript."""

    brief: Brief
    script: Script
    said: Transcript
    spent: int = 0
    read_again: int = 0
    """By an engine that goes back to the start of the block that holds the thought's last token."""

    def affordable(self, probe: Probe) -> Probe:
        """The same probe, put off until the thought is long enough to pay for it."""
        script = self.script
        inserted = len(self._inserted(probe, script.longest_ending))
        most = inserted + self._limit(probe)
        if probe.kind.closes:  # These come so often that the blocks would be most of their cost.
            most += self.read_again + self.brief.block - 1
        after = affordable_from(self.spent + most) - self.said.thought_tokens
        return replace(probe, after=max(probe.after, after))

    def leg(self, probe: Probe, thinking_left: int) -> Leg | None:
        """None if this is no place for it."""
        said, script, thought = self.said, self.script, self.said.recent_thought
        is_box = probe.kind is ProbeKind.BOX
        is_at_an_end = thought.endswith(PARAGRAPH) if is_box else SENTENCE_END.search(thought)
        if probe.after > 0 or not (said.reader.settled and is_at_an_end):
            return None
        ending = self._ending if probe.kind.closes else Insert(ids=said.ids[-1:])
        ids, limit = [*said.ids[:-1], *self._inserted(probe, ending)], self._limit(probe)
        # A box that is kept counts as thinking.
        room = thinking_left if is_box else said.room
        if len(ids) - len(said.ids) + limit >= room:
            return None
        leg = Leg(ids, limit, banned=self.brief.banned, aside=True)
        if probe.kind is ProbeKind.TRIAL:
            return replace(leg, grammar=self._grammar)
        # A model that begins another paragraph is not about to close, so it is stopped there.
        box = ("boxed",) * (probe.kind is ProbeKind.HEADING)
        return replace(leg, stop=(script.family.end_marker, PARAGRAPH, *box))

    @property
    def close(self) -> Insert:
        """What a kept probe writes in place of the thought's last token."""
        return Insert(self.script.close.text, [*self._ending.ids, *self.script.end_marker.ids])

    def read(
        self, probe: Probe, leg: Leg, ids: Sequence[int], logprobs: Sequence[float]
    ) -> Reading:
        vocabulary, marker = self.brief.vocabulary, self.script.family.end_marker
        cost = len(leg.ids) - len(self.said.ids) + 1 + len(ids)
        self.spent += cost
        self.read_again += (len(self.said.ids) - 1) % self.brief.block
        pieces = [vocabulary.text([token]) for token in ids]
        ends_turn = bool(ids) and ids[-1] in vocabulary.ends
        if probe.kind is ProbeKind.TRIAL:
            reply = self._reply(ids[:-1]) if ends_turn else None
            return Reading(probe.kind, pieces, cost=cost, reply=reply)
        text, found, _ = "".join(pieces).partition(marker)
        if ends_turn and not found:
            text = "".join(pieces[:-1])
        before = []
        for piece in pieces:
            before.append(piece[: len(text)])
            text = text[len(piece) :]
        return Reading(probe.kind, before, logprobs, bool(found) or ends_turn, cost)

    @property
    def _ending(self) -> Insert:
        """The thought's last token, as it would be if the thought ended with it."""
        last, endings = self.said.ids[-1:], self.script.endings
        text = self.brief.vocabulary.text(last).rstrip("\n")
        return endings.get(text) or Insert(ids=[*last, *endings.get("", Insert()).ids])

    @property
    def _to_the_reply(self) -> list[Insert]:
        """Opening the answer would rule out a call."""
        script = self.script
        return [script.end_marker, script.gap, *([] if self.brief.tools else [script.answer])]

    def _inserted(self, probe: Probe, last: Insert) -> list[int]:
        following = {
            ProbeKind.CLOSING: [],
            ProbeKind.TRIAL: self._to_the_reply,
            ProbeKind.HEADING: [self.script.heading],
            ProbeKind.BOX: [self.script.ask],
        }
        return [token for insert in (last, *following[probe.kind]) for token in insert.ids]

    def _limit(self, probe: Probe) -> int:
        marker = len(self.script.end_marker.ids)
        limits = {
            # The model may spell a marker of several tokens with one more than we do.
            ProbeKind.CLOSING: marker + (marker > 1),
            ProbeKind.TRIAL: probe.limit,
            ProbeKind.HEADING: LONGEST_HEADING,
            ProbeKind.BOX: LONGEST_BOX,
        }
        return limits[probe.kind]

    @property
    def _grammar(self) -> str | None:
        brief = self.brief
        compiled = brief.compile(brief.whole()) if brief.grammar is None and brief.tools else None
        return compiled.grammar if compiled else brief.grammar

    def _reply(self, ids: Sequence[int]) -> str | None:
        """The calls or the value, whatever their layout. None unless a grammar has held it all."""
        brief, reader = self.brief, self.said.reader.fresh()
        reader.write("".join(insert.text for insert in self._to_the_reply))
        reader.unmute(literal=bool(brief.grammar))
        for token in ids:
            reader.decode(token)
        reader.flush()
        only_calls = reader.calls and not reader.answer.strip()
        if brief.grammar or (only_calls and brief.whole().holds(brief.vocabulary.text(ids))):
            return comparable(reader.answer, reader.sent.whole)
        return None
