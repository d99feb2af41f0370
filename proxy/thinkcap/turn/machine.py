"""The turn: tokens go in, and events and legs come out. It does no I/O.

    while leg := turn.next_leg():
        for ids in engine.generate(leg):
            turn.receive(ids, now)
            if turn.wants_stop:
                engine.stop()

`ids` only grows. A token that we may not want, such as an end of turn in mid-thought, is held
aside instead. It is always the last of its leg, so the engine has not committed it either.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from thinkcap.events import Finish, Reason
from thinkcap.families.tools import Toolset
from thinkcap.grammar.reply import call_grammar
from thinkcap.turn.limits import Limits
from thinkcap.turn.markers import Zone
from thinkcap.turn.reader import Reader
from thinkcap.turn.script import Insert, Script
from thinkcap.turn.watches import Watch
from thinkcap_backends.leg import Leg
from thinkcap_backends.vocabulary import Vocabulary

MOST_NUDGES = 8
MOST_TOKENS_TO_SETTLE = 16  # a model can go on beginning markers for ever
_CLOSINGS_BEFORE_BAN = 2
_MOST_CLOSINGS = 5
_MOST_PRODS = 3
_SENTENCE_STOPS = (".", "!", "?", "\n", "。", "！", "？")
_SENTENCE_END = re.compile(r"""[.!?。！？]["')\]*]*\s*$""")
_NUMBER_AND_POINT = re.compile(r"\d\.$")


@dataclass(frozen=True)
class Brief:
    """What a request asks of its turn."""

    prompt: Sequence[int]
    limits: Limits
    script: Script | None = None
    """None for a model with no thinking."""
    expects_thought: bool = False
    """The prompt leaves it to the model to open its thinking."""
    grammar: str | None = None
    """For all that follows the thinking. Empty allows any answer, but no call."""
    tools: Toolset | None = None
    stop: tuple[str, ...] = ()
    banned: tuple[int, ...] = ()


class Turn:
    def __init__(
        self, brief: Brief, vocabulary: Vocabulary, reader: Reader, watches: Sequence[Watch] = ()
    ) -> None:
        self.brief = brief
        self.reader = reader
        self.ids = list(brief.prompt)
        self.prompt_tokens = len(self.ids)
        self.finish: Finish | None = None
        self.cut_by: Reason | None = None
        """Why we ended the thinking, once we have."""
        self.overrun = 0
        self.wants_stop = False

        self.limits = brief.limits
        self._vocabulary = vocabulary
        self._watches = watches
        self._script = brief.script
        self._end_token = vocabulary.special_ids.get(self._family_end)
        self._undecided = brief.expects_thought and brief.script is not None
        self._steered = brief.grammar is not None
        self._wanted_cut: Reason | None = None
        self._held: int | None = None
        self._hold_next = self._must_go_on = False
        self._closings = self._thought_at_closing = 0
        self._nudges = self._prods = self._settling = 0
        reader.muted = self._steered

    @property
    def completion_tokens(self) -> int:
        return len(self.ids) - self.prompt_tokens

    @property
    def thought_tokens(self) -> int:
        return self.reader.thought_tokens

    @property
    def ended_by(self) -> Reason | None:
        return self.cut_by or ("model" if self.thought_tokens else None)

    @property
    def may_think(self) -> bool:
        """Whether a cut now would make a difference."""
        return not self.finish and (self._undecided or self._zone in (Zone.THOUGHT, Zone.DRAFT))

    def cut(self, reason: Reason) -> None:
        """End the thinking as soon as the engine can be stopped."""
        self._wanted_cut = self._wanted_cut or reason

    def receive(self, ids: Iterable[int], now: float = 0) -> None:
        reader, ends = self.reader, self._vocabulary.ends
        for token in ids:
            if self.finish or self._held is not None or not self._room:
                self.wants_stop = True
                return
            if token == self._end_token and reader.zone is Zone.THOUGHT:
                hold = self._below_floor  # on some engines this marker also ends a leg
            else:
                hold = self._hold_next or token in ends
            if hold:
                self._held = token
            else:
                self._accept(token, now)
        thinking = reader.zone is Zone.THOUGHT
        if thinking and (self._wanted_cut or self._allowance(self.limits.grace) < 0):
            self.wants_stop = reader.settled

    def next_leg(self) -> Leg | None:
        """Call when the engine has stopped. None means that the turn is over."""
        held, self._held = self._held, None
        self.wants_stop = self._hold_next = self._must_go_on = False
        if held is not None and not self.finish:
            self._decide_on(held)
        if self._script and not self.finish:
            self._steer(self._script)
        # A grammar cannot be resumed, so its leg is the last.
        if not self.finish and (not self._room or (self.reader.literal and self.reader.replied)):
            self._end("length")
        return None if self.finish else self._plan()

    # Where the turn stands

    @property
    def _zone(self) -> Zone:
        return self.reader.zone

    @property
    def _family_end(self) -> str:
        return self._script.family.end_marker if self._script else ""

    @property
    def _room(self) -> int:
        return self.limits.max_tokens - len(self.ids) + self.prompt_tokens

    def _allowance(self, grace: int = 0) -> int:
        """Thinking tokens left. An earlier part of the answer may have used some of the room."""
        if self._closings:
            return self._thought_at_closing - self.thought_tokens
        limits = self.limits
        left = min(limits.thinking + grace, limits.ceiling) - self.thought_tokens
        return min(left, self._room - limits.reserve // 2)

    @property
    def _below_floor(self) -> bool:
        if self._wanted_cut or self._nudges == MOST_NUDGES or not self._script:
            return False
        fits = self._allowance() > 0 and self._room - self.limits.reserve > len(
            self._script.nudge.ids
        )
        return fits and self.thought_tokens < self.limits.floor

    @property
    def _watching_start(self) -> bool:
        """The model may not begin an answer of its own, so we look at each token first."""
        return self._undecided and (self._steered or self._below_floor)

    # Tokens

    def _accept(self, token: int, now: float = 0) -> None:
        reader = self.reader
        before = reader.thought_tokens
        self.ids.append(token)
        reader.decode(token)
        if self._wanted_cut:
            self.overrun += reader.thought_tokens - before
        elif reader.zone is Zone.THOUGHT:
            for watch in self._watches:
                if watch.fires(token, now):
                    self.cut(watch.reason)
        if self._undecided and reader.zone is not Zone.BETWEEN:
            self._undecided = False
        if reader.stop_string is not None:
            self._end("stop")

    def _insert(self, *inserts: Insert, thought: bool = False) -> None:
        for insert in inserts:
            if self.finish or not insert.ids:
                continue
            if len(insert.ids) >= self._room:
                return self._end("length")
            self.ids += insert.ids
            (self.reader.quote if thought else self.reader.write)(insert.text)
        return None

    def _end(self, finish: Finish) -> None:
        self.reader.flush()
        self.finish = "tool_calls" if finish == "stop" and self.reader.calls else finish

    # Decisions between legs

    def _decide_on(self, token: int) -> None:
        script, ends = self._script, self._vocabulary.ends
        piece = self._vocabulary.pieces[token].decode(errors="ignore")
        if script is None:
            self._end_of_turn(token)
        elif self._zone is Zone.THOUGHT and self._below_floor and token in (*ends, self._end_token):
            self._nudge(script)
        elif self._watching_start:
            self._decide_on_start(token, piece, script)
        elif token in ends:
            self._try_to_end(token, script)
        elif piece[:1].isspace():  # so the full stop before it was no decimal point
            self._close(script, "budget")
        else:
            self._accept(token)

    def _decide_on_start(self, token: int, piece: str, script: Script) -> None:
        marker, begun = script.family.start_marker, self.reader.unfinished_marker
        written = (begun + piece).lstrip()
        on_course = marker.lstrip().startswith(written) or written.startswith(marker.lstrip())
        if piece and on_course and self.completion_tokens < MOST_TOKENS_TO_SETTLE:
            self._accept(token)
        elif (begun or self._below_floor) and marker.startswith(begun):
            self._insert(script.starts[len(begun)])
            self._undecided = False
        else:
            self._skip_thinking(script)

    def _try_to_end(self, token: int, script: Script) -> None:
        reader = self.reader
        if reader.muted:
            reader.reject_draft()  # the grammar will have the call made properly
        if self._zone is Zone.THOUGHT:
            self._close(script, self._wanted_cut or "eos")
        elif reader.replied or reader.has_draft or reader.call or reader.literal:
            self._end_of_turn(token)
        elif (reader.thought_tokens or self._closings) and self._prods < _MOST_PRODS:
            self._prods += 1
            length = len(self.ids)
            self._open_answer(script)
            if len(self.ids) == length:
                self._insert(script.newline)  # a leg that adds no id forces a rollback
            self._must_go_on = True
        else:
            self._end_of_turn(token)

    def _end_of_turn(self, token: int) -> None:
        self.ids.append(token)
        self._end("stop")

    def _steer(self, script: Script) -> None:
        untouched = not self.completion_tokens and not self._closings
        if untouched and self.may_think and (self._wanted_cut or not self.limits.thinking):
            self.cut_by = self._wanted_cut
            self._skip_thinking(script)
        elif self._zone is Zone.THOUGHT and (reason := self._reason_to_cut()):
            self._settling += 1
            if self.reader.settled or self._settling > MOST_TOKENS_TO_SETTLE:
                self._close(script, reason)
        elif self._zone is Zone.BETWEEN and self.reader.just_closed and self._below_floor:
            # An end marker of several tokens cannot be held aside, so open a new block.
            self._insert(script.gap, script.starts[0])
            self._nudge(script)
        if self.reader.muted and not self.may_think:
            self._open_answer(script, unless_tools=True)

    def _reason_to_cut(self) -> Reason | None:
        if self._wanted_cut:
            return self._wanted_cut
        if self._allowance() > 0:
            return None
        if self._allowance(self.limits.grace) > 0 and not self._at_sentence_end():
            return None
        spent = self.thought_tokens >= self.limits.thinking
        return self.limits.reason if spent else "reserve"

    def _at_sentence_end(self) -> bool:
        recent = self.reader.recent_thought
        ends = _SENTENCE_END.search(recent) and not _NUMBER_AND_POINT.search(recent)
        return bool(ends) or self.reader.at_line_end

    def _nudge(self, script: Script) -> None:
        self._nudges += 1
        self._insert(script.nudge, thought=True)

    def _skip_thinking(self, script: Script) -> None:
        """Where the template has no switch for it, an empty block does as well."""
        self._undecided = False
        self._closings += 1
        self.reader.settle()
        if self._zone is Zone.THOUGHT:
            inserts = [script.close, script.gap]
        else:
            straight = script.family.header and not self.brief.tools
            inserts = [] if straight else [script.empty_block, script.gap]
        inserts += [] if self.brief.tools else [script.answer]
        length = sum(len(insert.ids) for insert in inserts)
        if 2 * length > self.limits.max_tokens:  # it would leave no answer, so call it prompt
            self.prompt_tokens += length
        for insert in inserts:
            self.ids += insert.ids
            self.reader.write(insert.text)

    def _close(self, script: Script, reason: Reason) -> None:
        """Every cut comes here: what the engine holds, plus these ids."""
        self._closings += 1
        self._thought_at_closing, self._settling = self.thought_tokens, 0
        if self._closings > _MOST_CLOSINGS:
            return self._end("stop" if self.reader.replied else "length")
        if self._closings == 1:
            self.cut_by = reason if self.limits.thinking else None
            short = 2 * len(script.wrap_up.ids) <= min(self.limits.reserve, self._room)
            if short and self.thought_tokens and reason != "eos":
                self._insert(script.wrap_up, thought=True)
        self.reader.settle()
        self._insert(script.close)
        # Opening the answer rules out a call, so the model gets one chance to choose.
        return self._open_answer(script, unless_tools=self._closings == 1 or self._steered)

    def _open_answer(self, script: Script, *, unless_tools: bool = False) -> None:
        if self.reader.just_closed:
            self._insert(script.gap)
        if self._zone is Zone.BETWEEN and not (unless_tools and self.brief.tools):
            self._insert(script.answer)

    # The next leg

    def _plan(self) -> Leg:
        reader = self.reader
        if reader.muted and not self.may_think:
            reader.muted = False
            if self.brief.grammar:
                reader.begin_literal()
        if reader.literal:
            return Leg(self.ids, self._room, grammar=self.brief.grammar)
        if self._zone is Zone.CALL and (grammar := self._call_grammar()):
            return Leg(self.ids, self._room, grammar=grammar)
        if self._must_go_on:
            return self._step(also_banned=self._vocabulary.ends)
        if self._watching_start:
            self._hold_next = True
            return self._step()
        # A leg's text and stop strings cannot see the half of anything that an earlier leg made.
        if not reader.settled:
            return self._step()
        if self._zone is Zone.DRAFT:
            return self._plan_draft()
        if self.may_think:
            return self._plan_thought()
        start = [self._script.family.start_marker] if self._script else []
        stop = (*start, *self._openers, *self.brief.stop)
        return Leg(self.ids, self._room, stop=stop, banned=self._banned)

    def _plan_thought(self) -> Leg:
        stop = self._openers
        if self._steered or self._below_floor:
            stop += (self._family_end,)
        limit = self._allowance() + self._undecided  # a start marker is at least one token
        if limit <= 0 and self._undecided:
            return self._step()
        if limit <= 0:
            if _NUMBER_AND_POINT.search(self.reader.recent_thought):
                self._hold_next = True
                return self._step()
            limit, stop = self._allowance(self.limits.grace), stop + _SENTENCE_STOPS
        return Leg(self.ids, limit, stop=stop, banned=self._banned, exact=True, stoppable=True)

    def _plan_draft(self) -> Leg:
        """A call is never cut, but whatever follows it may be thinking again."""
        call, tools = self.reader.call, self.brief.tools
        assert call and tools
        if self._allowance() > 0 and not self._wanted_cut:
            return self._plan_thought()
        if not call.in_arguments:
            return self._step()
        last_word = "".join(tools.syntax.tail.split()[-1:]) or "}"
        return Leg(self.ids, self._room, stop=(last_word, self._family_end), stoppable=True)

    def _step(self, also_banned: Iterable[int] = ()) -> Leg:
        return Leg(self.ids, 1, banned=(*self._banned, *also_banned), exact=True)

    def _call_grammar(self) -> str | None:
        call, tools = self.reader.call, self.brief.tools
        assert call and tools
        if call.calls:
            return None
        return call_grammar(tools, call.opener, call.written.removeprefix(call.opener))

    @property
    def _openers(self) -> tuple[str, ...]:
        return self.brief.tools.syntax.openers if self.brief.tools else ()

    @property
    def _banned(self) -> tuple[int, ...]:
        script = self._script
        if script is None or self._closings <= _CLOSINGS_BEFORE_BAN:
            return self.brief.banned
        # On a channel format, the model has to end its answer before it can think again.
        way_back = script.close if script.family.header else script.starts[0]
        return (*self.brief.banned, way_back.ids[0])
