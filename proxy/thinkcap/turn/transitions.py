"""The turn, with every transition between its phases. The package's docstring lists them.

Tokens go in, and events and legs come out. It does no I/O:

    while leg := turn.next_leg():
        for ids in engine.generate(leg):
            turn.receive(ids, now)
            if turn.wants_stop:
                engine.stop()

The model's own markers move the turn while tokens flow. Our insertions move it between two legs,
while the engine stands still, unless the engine can write them itself (`handover.py`).
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from thinkcap.core.events import Finish, Reason
from thinkcap.model.markers import Zone
from thinkcap.model.script import Insert, Script
from thinkcap.turn.brief import Brief
from thinkcap.turn.handover import MOST_TOKENS_TO_SETTLE, Handover, hand_over
from thinkcap.turn.legs import Legs
from thinkcap.turn.limits import Limits
from thinkcap.turn.phases import (
    Answering,
    Calling,
    Choosing,
    Constrained,
    Done,
    Doubt,
    Drafting,
    Held,
    Opening,
    Phase,
    Probing,
    Settling,
    Thinking,
)
from thinkcap.turn.policy import Bound, Policy, ProbeKind, Verdict, consult
from thinkcap.turn.probes import Probes
from thinkcap.turn.reader import Bookmark, Reader
from thinkcap.turn.transcript import Transcript
from thinkcap_backends.leg import Leg

_MOST_CLOSINGS = 5
_MOST_PRODS = 3

_ENTERED_BY_A_MARKER: dict[Zone, Phase] = {
    Zone.BETWEEN: Choosing(),
    Zone.THOUGHT: Thinking(),
    Zone.DRAFT: Drafting(),
    Zone.ANSWER: Answering(),
    Zone.CALL: Calling(),
}


class Turn:
    """One response to one request, from its prompt to its last token."""

    def __init__(self, brief: Brief, reader: Reader) -> None:
        self.brief = brief
        self.reader = reader
        self.transcript = Transcript(brief.prompt, brief.limits, reader)
        self.ids = self.transcript.ids
        opening = brief.expects_thought and brief.script
        self.phase: Phase = Opening() if opening else _ENTERED_BY_A_MARKER[reader.zone]
        self.finish: Finish | None = None
        self.wanted_cut: Reason | None = None
        self.cut_by: Reason | None = None
        """Why we ended the thinking, once we have."""
        self.warning: str | None = None
        """Why a policy has ended the whole turn."""
        self.overrun = 0
        self.wants_stop = False
        self.gives_up_leg = False
        """Whatever else the running leg makes is of no use, so the engine may be hung up on."""

        self._handover: Handover | None = None
        self._longest_ending = 0.0
        self._lost_its_grammar = False
        self._legs = Legs(brief, self.transcript)
        self._probes = brief.script and Probes(brief, brief.script, self.transcript)
        self._watchers = [p for p in brief.policies if type(p).fires is not Policy.fires]
        self._reply_watchers = [p for p in brief.policies if type(p).stops is not Policy.stops]
        self._zone = reader.zone
        marker = brief.script.family.end_marker if brief.script else ""
        self._end_marker = brief.vocabulary.special_ids.get(marker)
        self._doubt: Doubt | None = None
        """About the one token of the running leg."""
        self._held: Held | None = None
        self._way_back: tuple[int, Bookmark] | None = None
        """Where the first call or the answer under a grammar began, in the ids and the reader."""
        if brief.grammar is not None:
            reader.mute()
        self.review()

    @property
    def prompt_tokens(self) -> int:
        return self.transcript.prompt_tokens

    @property
    def completion_tokens(self) -> int:
        return self.transcript.completion_tokens

    @property
    def thought_tokens(self) -> int:
        return self.reader.thought_tokens

    @property
    def ended_by(self) -> Reason | None:
        return self.cut_by or ("model" if self.thought_tokens else None)

    @property
    def may_think(self) -> bool:
        """Whether a cut now would make a difference."""
        return isinstance(self.phase, Opening | Thinking | Probing | Drafting | Settling)

    is_thinking = may_think

    @property
    def limits(self) -> Limits:
        return self.transcript.limits

    def cut(self, reason: Reason) -> None:
        """End the thinking as soon as the engine can be stopped."""
        self.wanted_cut = self.wanted_cut or reason

    @property
    def is_in_a_value(self) -> bool:
        return isinstance(self.phase, Calling | Constrained) and self.reader.replied

    def allow(self, probes: float, longest_ending: float = 0) -> None:
        """Say how many more probes cost nothing, and how long a thought the engine can end."""
        self.transcript.spare_probes, self._longest_ending = probes, longest_ending

    def give_up_leg(self) -> None:
        self.gives_up_leg = True
        self._lost_its_grammar = self._lost_its_grammar or self.is_in_a_value

    def review(self) -> Verdict:
        """Ask the policies. A cut or a lower bound takes effect even in the middle of a leg."""
        said = self.transcript
        if said.closings:  # after one cut, any further block is closed at once
            spent = Bound(said.thought_at_closing - said.thought_tokens, "budget")
            verdict = Verdict(spent, cut=self.wanted_cut)
        else:
            verdict = consult(self.brief.policies, said, self.wanted_cut)
        self.wanted_cut = verdict.cut
        self._most_ids = len(self.ids) + said.room
        self._most_thought = said.thought_tokens + verdict.most
        return verdict

    # While tokens flow.

    def receive(self, ids: Iterable[int], now: float = 0) -> None:
        reader, ends, handover = self.reader, self.brief.vocabulary.ends, self._handover
        for token in ids:
            if self.finish or self._held or len(self.ids) >= self._most_ids:
                self.wants_stop = True
                return
            if self.gives_up_leg or (handover and not handover.allows(token, self._most_thought)):
                self.give_up_leg()
                return
            unusual = self._doubt or token in ends or token == self._end_marker
            if unusual and (doubt := self._doubt_about(token)):
                self._held, self.gives_up_leg = Held(token, doubt), handover is not None
            else:
                self._accept(token, now)
                if handover:
                    self._follow_the_engine(handover, token)
        # Thinking passes its bound if that was lowered, or if a drafted call was no call after all.
        if self.wanted_cut or (reader.thought_tokens > self._most_thought and not handover):
            self.wants_stop = reader.zone is Zone.THOUGHT and reader.settled

    def receive_ending(self, ids: Sequence[int]) -> bool:
        """Take tokens that spell the leg's ending. False means that they are the model's own."""
        handover, script, reader = self._handover, self.brief.script, self.reader
        assert handover and handover.ending and script
        if self.finish or self.gives_up_leg:
            return True
        in_thought = reader.zone is Zone.THOUGHT and not self.transcript.closings
        due = self.wanted_cut or reader.thought_tokens >= self._most_thought
        if in_thought and (due or handover.wraps_up):
            self._note_closing()
            self.cut_by, self.wants_stop = self.wanted_cut or self.limits.reason, False
            self.ids += ids
            reader.quote(script.wrap_up.text * handover.wraps_up)
            reader.write(
                script.close.text.replace(script.family.end_marker, handover.ending.end.text)
            )
            self.transcript.note_insertion()
            self._follow_the_reader()
            self._follow_the_engine(handover, ids[-1])
        elif in_thought or (handover.reply_at is not None and not handover.wraps_up):
            return False
        else:
            self.give_up_leg()
        return True

    def _follow_the_engine(self, handover: Handover, token: int) -> None:
        if not handover.follows(token, was_told_to_stop=self.wanted_cut is not None):
            self.give_up_leg()
        elif self.reader.muted and handover.at_the_answer:
            self._begin_the_answer()

    def leg_beside_the_probe(self) -> Leg:
        """Its tokens are to be received only after the probe, and only if that is not kept."""
        self._doubt = None
        return self._legs.beside_a_probe(self.review())

    def drop_probe(self, cost: int) -> None:
        """It was broken off, after the engine had read and made so many tokens for it."""
        assert self._probes
        self._probes.spent += cost
        self.phase = Thinking()

    def receive_probe(self, ids: Sequence[int], logprobs: Sequence[float] = ()) -> None:
        """Take all the tokens of a leg that is an aside. If a policy keeps it, the thought ends."""
        probing, probes, self.phase = self.phase, self._probes, Thinking()
        assert isinstance(probing, Probing) and probes
        reading = probes.read(probing.probe, probing.leg, ids, logprobs)
        if not any(policy.keeps(reading, self.transcript) for policy in self.brief.policies):
            return
        if reading.kind is ProbeKind.BOX:
            self._keep_the_box(ids, probes.script)
            return
        script = replace(probes.script, close=probes.close)
        # The engine has never committed the last token, and holds its rewritten form instead.
        if self.ids.pop() != script.close.ids[0]:
            self.reader.forget_line_breaks()
        self._close("confident", script)
        if reading.kind is ProbeKind.TRIAL:
            self._keep_the_reply(ids, probes.script)

    def _keep_the_box(self, ids: Sequence[int], script: Script) -> None:
        """It stays in the thought, so that the answer follows from it."""
        self._insert(script.ask, as_thought=True)
        for token in ids:
            if not self._ends_turn(token):
                self._accept(token)
        if self.reader.zone is Zone.THOUGHT:
            self._close("confident", script)
        else:
            self._note_closing()
            self.cut_by = "confident"
            self._open_answer(script)

    def _keep_the_reply(self, ids: Sequence[int], script: Script) -> None:
        if self.reader.muted:
            self._begin_the_answer()
        for token in ids[:-1]:
            if not self.finish:
                self._accept(token)
        if not self.finish:
            self._end_or_go_on(ids[-1], script)

    def _doubt_about(self, token: int) -> Doubt | None:
        if token == self._end_marker and self.reader.zone is Zone.THOUGHT:
            return Doubt.EARLY_CLOSE if self.review().think_on else None
        if self._handover and self._doubt:  # Its leg goes on, so the start is judged as it comes.
            if isinstance(self.phase, Opening):
                return None if self._begins_the_marker(token) else self._doubt
            self._doubt = None
        if self._ends_turn(token) and self._doubt is not Doubt.START:
            return Doubt.END_OF_TURN
        return self._doubt

    def _ends_turn(self, token: int) -> bool:
        """Some engines count the end marker among their end tokens, though it ends no turn."""
        return token in self.brief.vocabulary.ends and token != self._end_marker

    def _accept(self, token: int, now: float = 0) -> None:
        reader = self.reader
        before = reader.thought_tokens
        self.ids.append(token)
        reader.decode(token)
        if reader.zone is not self._zone:
            self._follow_the_reader()
            if self._handover and reader.zone is Zone.THOUGHT:
                self.review()
            if self.phase == Calling() and not reader.calls:
                self._way_back = len(self.ids), reader.place
        if self.wanted_cut:
            self.overrun = max(self.overrun + reader.thought_tokens - before, 0)
        elif reader.zone is Zone.THOUGHT:
            for policy in self._watchers:
                if policy.fires(token, now):
                    self.review()
        if reader.stop_string is not None:
            self._end("stop")
        elif reader.zone is not Zone.THOUGHT and reader.replied:
            self._watch_the_reply(token)

    def _watch_the_reply(self, token: int) -> None:
        for policy in self._reply_watchers:
            if stop := policy.stops(token, self.transcript):
                self.warning = stop.warning
                self._end(stop.finish)
                return

    def _follow_the_reader(self) -> None:
        zone = self.reader.zone
        if zone is not self._zone and not isinstance(self.phase, Constrained | Done):
            self.phase = _ENTERED_BY_A_MARKER[zone]
        self._zone = zone

    # Between two legs.

    def next_leg(self) -> Leg | None:
        """Call when the engine has stopped. None means that the turn is over."""
        held, self._held, self.wants_stop = self._held, None, False
        self._handover, self.gives_up_leg = None, False
        prods, reader = self.transcript.prods, self.reader
        if isinstance(self.phase, Probing):  # The engine was lost, so assume the worst.
            self.drop_probe(len(self.phase.leg.ids) - len(self.ids) + 1 + self.phase.leg.limit)
        self._steer(held)
        # A leg under a grammar is the last, unless it was given up.
        spent = (
            isinstance(self.phase, Constrained) and reader.replied and not self._lost_its_grammar
        )
        if not self.finish and (spent or self.transcript.room <= 0):
            self._end("length")
        if self.finish:
            return None
        if reader.muted and not self.may_think:
            self._begin_the_answer()
        verdict = self.review()
        if self._probes and verdict.probes:
            verdict = replace(verdict, probes=list(map(self._probes.affordable, verdict.probes)))
            for probe in verdict.probes if self.phase == Thinking() else ():
                if leg := self._probes.leg(probe, verdict.bound.left):
                    self.phase = Probing(probe, leg)
                    return leg
        self._doubt = self._doubt_ahead(verdict)
        if self.transcript.prods > prods and not (
            self._doubt or isinstance(self.phase, Constrained)
        ):
            return self._legs.step(also_banned=self.brief.vocabulary.ends)
        self._handover = hand_over(
            self.brief, self.transcript, self.phase, verdict, self._longest_ending
        )
        if self._handover:
            return self._handover.leg
        return self._legs.step() if self._doubt else self._legs.plan(self.phase, verdict)

    def _begin_the_answer(self) -> None:
        """From here on, the request's grammar writes the reply."""
        reader = self.reader
        reader.unmute(literal=bool(self.brief.grammar))
        if reader.literal:
            self.phase, self._way_back = Constrained(), (len(self.ids), reader.place)

    def _doubt_ahead(self, verdict: Verdict) -> Doubt | None:
        """Whether the next token has to be seen before it is kept."""
        if isinstance(self.phase, Opening):
            return Doubt.START if self.reader.muted or verdict.think_on else None
        in_leeway = isinstance(self.phase, Thinking) and verdict.bound.left <= 0
        in_doubt = in_leeway and self.reader.settled and verdict.leeway and verdict.leeway.in_doubt
        return Doubt.SENTENCE if in_doubt else None

    def _steer(self, held: Held | None) -> None:
        script = self.brief.script
        if script is None:
            if held:
                self._end("stop", held.token)
            return
        if held and not self.finish:
            self._resolve(held, script)
        if self.finish:
            return
        said, verdict = self.transcript, self.review()
        untouched = not said.completion_tokens and not said.closings
        if untouched and self.may_think and (verdict.cut or not said.limits.thinking):
            self.cut_by = verdict.cut
            self._skip_thinking(script)
        elif isinstance(self.phase, Thinking | Settling):
            self._cut_if_due(verdict.reason_to_cut, script)
        elif self.reader.just_closed and verdict.think_on:
            # An end marker of several tokens cannot be held aside, so open a new block.
            self._insert(script.gap, script.starts[0])
            self._nudge(script)
        if self.reader.muted and not self.may_think:
            self._open_answer(script, unless_tools=True)

    def _resolve(self, held: Held, script: Script) -> None:
        """Keep the held token, or drop it and insert something else."""
        verdict = self.review()
        piece = self.brief.vocabulary.pieces[held.token].decode(errors="ignore")
        thinks_on = verdict.think_on and self.reader.zone is Zone.THOUGHT
        match held.doubt:
            case Doubt.EARLY_CLOSE | Doubt.END_OF_TURN if thinks_on:
                self._nudge(script)
            case Doubt.START if self._doubt_ahead(verdict):  # a cut may have removed the doubt
                self._start(held.token, script, must_think=verdict.think_on)
            case Doubt.START | Doubt.END_OF_TURN if self._ends_turn(held.token):
                self._end_or_go_on(held.token, script)
            case Doubt.SENTENCE if piece[:1].isspace():
                self._close("budget", script)
            case _:
                self._accept(held.token)

    def _start(self, token: int, script: Script, *, must_think: bool) -> None:
        """Opening leads to Thinking if the token is part of the start marker, or if we insist."""
        marker, begun = script.family.start_marker, self.reader.unfinished_marker
        if self._begins_the_marker(token):
            self._accept(token)
        elif (begun or must_think) and marker.startswith(begun):
            self._insert(script.starts[len(begun)])
        else:
            self._skip_thinking(script)

    def _begins_the_marker(self, token: int) -> bool:
        assert self.brief.script
        marker = self.brief.script.family.start_marker.lstrip()
        piece = self.brief.vocabulary.pieces[token].decode(errors="ignore")
        written = (self.reader.unfinished_marker + piece).lstrip()
        on_course = marker.startswith(written) or written.startswith(marker)
        return bool(piece) and on_course and self.completion_tokens < MOST_TOKENS_TO_SETTLE

    def _end_or_go_on(self, token: int | None, script: Script) -> None:
        """The model has tried to end its turn, which it may do only once it has replied."""
        said, reader = self.transcript, self.reader
        reader.settle_header()
        if reader.muted:
            reader.reject_draft()  # the grammar will have the call made properly
        elif reader.has_draft:
            reader.settle()
            reader.reject_unfit_draft()
        self._follow_the_reader()
        replied = reader.replied or reader.has_draft or reader.call or reader.literal
        if isinstance(self.phase, Thinking | Settling):
            self._close(self.wanted_cut or "eos", script)
        elif replied or not (said.thought_tokens or said.closings) or said.prods == _MOST_PRODS:
            self._end("stop", token)
        else:
            said.prods += 1
            length = len(self.ids)
            self._open_answer(script)
            if len(self.ids) == length:
                self._insert(script.newline)  # a leg that adds no id would force a rollback

    def _cut_if_due(self, reason: Reason | None, script: Script) -> None:
        steps = self.phase.steps + 1 if isinstance(self.phase, Settling) else 1
        if reason is None:
            self.phase = Thinking()
        elif self.reader.settled or steps > MOST_TOKENS_TO_SETTLE:
            self._close(reason, script)
        else:
            self.phase = Settling(steps)

    def _close(self, reason: Reason, script: Script) -> None:
        """Every cut comes here: what the engine holds, plus these ids."""
        said = self.transcript
        self._note_closing()
        if said.closings > _MOST_CLOSINGS:
            self._end("stop" if self.reader.replied else "length")
            return
        if said.closings == 1:
            self.cut_by = reason if said.limits.thinking else None
            short = 2 * len(script.wrap_up.ids) <= min(said.limits.reserve, said.room)
            if short and said.thought_tokens and reason not in ("eos", "confident"):
                self._insert(script.wrap_up, as_thought=True)
        self._insert(script.close)
        # Opening the answer rules out a call, so the model gets one chance to choose.
        self._open_answer(script, unless_tools=said.closings == 1 or self.reader.muted)

    def _skip_thinking(self, script: Script) -> None:
        """Where the template has no switch for it, an empty block does as well."""
        said, tools = self.transcript, self.brief.tools
        self._note_closing()
        if self.reader.zone is Zone.THOUGHT:
            inserts = [script.close, script.gap]
        else:
            inserts = [] if script.family.header and not tools else [script.empty_block, script.gap]
        inserts += [] if tools else [script.answer]
        length = sum(len(insert.ids) for insert in inserts)
        if 2 * length > said.room:  # it would leave no answer, so count it as prompt
            said.prompt_tokens += length
        self._insert(*inserts)

    def _note_closing(self) -> None:
        self.transcript.note_closing()
        self._follow_the_reader()
        if isinstance(self.phase, Opening):
            self.phase = Choosing()

    def _open_answer(self, script: Script, *, unless_tools: bool = False) -> None:
        if self.reader.just_closed:
            self._insert(script.gap)
        if isinstance(self.phase, Choosing) and not (unless_tools and self.brief.tools):
            self._insert(script.answer)

    def _nudge(self, script: Script) -> None:
        self.transcript.nudges += 1
        self._insert(script.nudge, as_thought=True)

    def _insert(self, *inserts: Insert, as_thought: bool = False) -> None:
        """Add tokens of ours, unless they would leave no room for one of the model's."""
        for insert in inserts:
            if insert.ids and not self.finish:
                if len(insert.ids) >= self.transcript.room:
                    self._end("length")
                    return
                self.transcript.write(insert, as_thought=as_thought)
                self._follow_the_reader()

    def _end(self, finish: Finish, last_token: int | None = None) -> None:
        if last_token is not None:
            self.ids.append(last_token)
        self.reader.flush()
        self.finish = "tool_calls" if finish == "stop" and self.reader.calls else finish
        self.phase = Done()

    # After the end.

    @property
    def can_make_again(self) -> bool:
        return self.finish != "length" and bool(self.reader.stood or self._way_back)

    def make_again(self, brief: Brief) -> None:
        """Drop the calls or the constrained answer, and write them anew under these grammars."""
        reader, script = self.reader, brief.script
        self.brief, self._legs, self.finish = brief, Legs(brief, self.transcript), None
        self._lost_its_grammar = False
        # A draft stays as thinking, so the engine has nothing to take back but the end of turn.
        way_back = (len(self.ids) - 1, reader.stood) if reader.stood else self._way_back
        assert way_back
        length, place = way_back
        del self.ids[length:]
        reader.take_back(place)
        self._zone = reader.zone
        self.phase = Constrained() if reader.literal else _ENTERED_BY_A_MARKER[place.zone]
        if script and place.zone is not Zone.CALL and not reader.literal:
            self._end_or_go_on(None, script)
