"""A leg in which the engine ends the thought and holds the reply to its grammar by itself.

That makes a whole turn one leg. But the engine's rules are cruder than ours: it would cut a call
that opens inside the thinking, count afresh from a start marker that an answer only quotes, and
make a call of a mere mention. So each token is checked against what it is about to do, and where
that would be wrong, the turn takes the leg back and goes on by ids.
"""

import math
from dataclasses import dataclass, field

from thinkcap.model.markers import Zone
from thinkcap.turn.brief import Brief
from thinkcap.turn.phases import Answering, Choosing, Opening, Phase, Thinking
from thinkcap.turn.policy import Verdict
from thinkcap.turn.transcript import Transcript
from thinkcap_backends.grammar.kinds import Whole
from thinkcap_backends.leg import Cue, Ending, Leg

MOST_TOKENS_TO_SETTLE = 16  # A model can go on beginning markers or characters for ever.


def hand_over(
    brief: Brief, said: Transcript, phase: Phase, verdict: Verdict, longest: float
) -> "Handover | None":
    """None if the turn has to make its next step itself. `longest` is the seat's limit."""
    if not longest or brief.has_clients_grammar:
        return None
    if isinstance(phase, Opening | Thinking):
        ending = _ending(brief, said, verdict, opens=isinstance(phase, Opening))
        return (
            _from_the_thought(brief, said, ending) if ending and ending.after <= longest else None
        )
    at_the_reply = isinstance(phase, Choosing | Answering) and not said.reader.replied
    if at_the_reply and brief.tools and brief.grammar is None and said.reader.settled:
        return Handover(brief, said, None, brief.whole(), reply_at=len(said.ids))
    return None


def _ending(brief: Brief, said: Transcript, verdict: Verdict, *, opens: bool) -> Ending | None:
    cues, script, limits, after = brief.cues, brief.script, said.limits, verdict.bound.left
    has_a_say = verdict.cut or verdict.probes or limits.grace or limits.floor
    if not (cues and script) or has_a_say or said.completion_tokens or after <= 0:
        return None
    start = cues.start if opens else next((c for c in cues.openings if _ends_with(said, c)), None)
    is_free = not brief.tools and brief.grammar is None
    end = (is_free and cues.end_and_answer) or cues.end
    wraps_up = 0 < 2 * len(script.wrap_up.ids) <= min(limits.reserve, said.room - after - opens)
    message = cues.wrap_up if wraps_up else cues.line_break
    if not (start and message and (is_free or end.text in brief.vocabulary.special_ids)):
        return None
    fits = len(start.ids) + after + len(message.ids) + len(end.ids) < said.room
    return Ending(start, after, message, end, started=not opens) if fits else None


def _from_the_thought(brief: Brief, said: Transcript, ending: Ending) -> "Handover":
    assert brief.script
    if brief.grammar is None and not brief.tools:
        return Handover(brief, said, ending, None)
    lead_in = brief.script.gap.text + ("" if brief.tools else brief.script.answer.text)
    handover = Handover(brief, said, ending, brief.whole(ending.end.text, lead_in))
    handover.lead_in = b"" if brief.grammar is None else lead_in.encode()
    return handover


def _ends_with(said: Transcript, cue: Cue) -> bool:
    return len(said.ids) > len(cue.ids) and tuple(said.ids[-len(cue.ids) :]) == cue.ids


@dataclass
class Handover:
    """Follows the engine through one such leg. It only reads the transcript."""

    brief: Brief
    said: Transcript
    ending: Ending | None
    whole: Whole | None
    """The grammar, if the reply has to keep to one or may call a tool."""
    reply_at: int | None = None
    """Where in the ids the reply begins, once the thought has ended."""
    lead_in: bytes = b""
    """What the grammar has yet to write before the answer that it constrains."""
    _safe_until: float = field(default=math.inf, init=False)
    """Where in the ids the engine would force its ending for a second time."""
    _holds_a_call: bool = field(default=False, init=False)

    @property
    def leg(self) -> Leg:
        compiled = self.brief.compile(self.whole) if self.whole else None
        # On a channel format no answer can hold the start marker, so a stop string may catch it.
        family = self.brief.script.family if self.brief.script and not self.ending else None
        return Leg(
            self.said.ids,
            self.said.room,
            stop=(family.start_marker,) if family and family.header else (),
            grammar=compiled.grammar if compiled else None,
            banned=self.brief.banned,
            stoppable=self.ending is not None,
            ending=self.ending,
            final=True,
        )

    @property
    def wraps_up(self) -> bool:
        return bool(self.ending and self.ending.message.text.strip())

    @property
    def at_the_answer(self) -> bool:
        return self.reply_at is not None and not self.lead_in

    def allows(self, token: int, most_thought: int) -> bool:
        """Whether the turn can keep this token."""
        said, vocabulary = self.said, self.brief.vocabulary
        if len(said.ids) >= self._safe_until:
            return False
        if self.lead_in and self.reply_at is not None:
            return self.lead_in.startswith(vocabulary.pieces[token])
        if said.reader.zone is not Zone.THOUGHT:
            return True
        if self.ending is None:
            return False
        if said.thought_tokens < most_thought or token in (*vocabulary.ends, *self.ending.end.ids):
            return True
        # The engine waits for a token that ends on a whole character by itself.
        in_pieces = vocabulary.text(said.ids[-1:]).endswith("\ufffd")
        return in_pieces and said.thought_tokens < most_thought + MOST_TOKENS_TO_SETTLE

    def follows(self, token: int, *, was_told_to_stop: bool) -> bool:
        """Note a token that the turn has kept. Return whether the engine is still with us."""
        said, ending = self.said, self.ending
        if ending and token == ending.start.ids[-1] and _ends_with(said, ending.start):
            if self.reply_at is not None or said.reader.zone is not Zone.THOUGHT:
                distance = 0 if was_told_to_stop else ending.after
                self._safe_until = min(self._safe_until, len(said.ids) + distance)
        elif ending and token == ending.end.ids[-1] and _ends_with(said, ending.end):
            self._safe_until = math.inf
            if self.reply_at is None:
                self.reply_at = len(said.ids)
                return self.whole is None or said.reader.just_closed
        if self.lead_in and self.reply_at is not None:
            self.lead_in = self.lead_in.removeprefix(self.brief.vocabulary.pieces[token])
        return self._agrees_on_calls(token)

    def _agrees_on_calls(self, token: int) -> bool:
        whole, reader = self.whole, self.said.reader
        if whole is None or whole.answer is not None or self._holds_a_call:
            return True
        calls = reader.zone is Zone.CALL and reader.call is not None and not reader.call.in_doubt
        if self.reply_at is None:
            return not calls
        if whole.call_token:
            self._holds_a_call = token == whole.special[whole.call_token]
        elif calls:
            reply = self.brief.vocabulary.text(self.said.ids[self.reply_at :])
            self._holds_a_call = reply.startswith(tuple(whole.call_starts))
        return calls == self._holds_a_call
