"""What to insert between two legs, while the engine stands still."""

from thinkcap.core.events import Reason
from thinkcap.model.markers import Zone
from thinkcap.model.script import Script
from thinkcap.turn import grace
from thinkcap.turn.state import State

MOST_TOKENS_TO_SETTLE = 16  # a model can go on beginning markers for ever
_MOST_CLOSINGS = 5
_MOST_PRODS = 3


class Steering:
    def __init__(self, turn: State, script: Script) -> None:
        self.must_go_on = False
        """The model has tried to end its turn with no answer."""
        self._turn = turn
        self._reader = turn.reader
        self._script = script
        self._prods = self._settling = 0

    def steer(self, held: int | None) -> None:
        """`held` is the last leg's last token, if it was held aside."""
        turn, reader, script = self._turn, self._reader, self._script
        self.must_go_on = False
        if held is not None:
            self._decide_on(held)
        if turn.finish:
            return
        untouched = not turn.completion_tokens and not turn.closings
        if untouched and turn.may_think and (turn.wanted_cut or not turn.limits.thinking):
            turn.cut_by = turn.wanted_cut
            self._skip_thinking()
        elif reader.zone is Zone.THOUGHT and (reason := self._reason_to_cut()):
            self._settling += 1
            if reader.settled or self._settling > MOST_TOKENS_TO_SETTLE:
                self._close(reason)
        elif reader.just_closed and turn.below_floor:
            # An end marker of several tokens cannot be held aside, so open a new block.
            turn.insert(script.gap, script.starts[0])
            self._nudge()
        if reader.muted and not turn.may_think:
            self._open_answer(unless_tools=True)

    def _decide_on(self, token: int) -> None:
        turn, vocabulary = self._turn, self._turn.brief.vocabulary
        piece = vocabulary.pieces[token].decode(errors="ignore")
        ends_thought = token in vocabulary.ends or piece == self._script.family.end_marker
        if self._reader.zone is Zone.THOUGHT and ends_thought and turn.below_floor:
            self._nudge()
        elif turn.watching_start:
            self._decide_on_start(token, piece)
        elif token in vocabulary.ends and piece != self._script.family.end_marker:
            self._decide_on_end(token)
        elif piece[:1].isspace():  # so the point before it ended a sentence
            self._close("budget")
        else:
            turn.accept(token)

    def _decide_on_start(self, token: int, piece: str) -> None:
        turn, marker = self._turn, self._script.family.start_marker
        begun = self._reader.unfinished_marker
        written = (begun + piece).lstrip()
        on_course = marker.lstrip().startswith(written) or written.startswith(marker.lstrip())
        if piece and on_course and turn.completion_tokens < MOST_TOKENS_TO_SETTLE:
            turn.accept(token)
        elif (begun or turn.below_floor) and marker.startswith(begun):
            turn.insert(self._script.starts[len(begun)])
            turn.undecided = False
        else:
            self._skip_thinking()

    def _decide_on_end(self, token: int) -> None:
        turn, reader = self._turn, self._reader
        if reader.muted:
            reader.reject_draft()  # the grammar will have the call made properly
        said = reader.replied or reader.has_draft or reader.call or reader.literal
        if reader.zone is Zone.THOUGHT:
            self._close(turn.wanted_cut or "eos")
        elif said or not (turn.thought_tokens or turn.closings) or self._prods == _MOST_PRODS:
            turn.end("stop", token)
        else:
            self._prods += 1
            length = len(turn.ids)
            self._open_answer()
            if len(turn.ids) == length:
                turn.insert(self._script.newline)  # a leg that adds no id forces a rollback
            self.must_go_on = True

    def _reason_to_cut(self) -> Reason | None:
        turn = self._turn
        if turn.wanted_cut:
            return turn.wanted_cut
        if turn.allowance() > 0:
            return None
        if turn.allowance(with_grace=True) > 0 and not grace.at_an_end(self._reader.recent_thought):
            return None
        return turn.limits.reason if turn.thought_tokens >= turn.limits.thinking else "reserve"

    def _close(self, reason: Reason) -> None:
        """Every cut comes here: what the engine holds, plus these ids."""
        turn, script = self._turn, self._script
        turn.note_closing()
        self._settling = 0
        if turn.closings > _MOST_CLOSINGS:
            turn.end("stop" if self._reader.replied else "length")
            return
        if turn.closings == 1:
            turn.cut_by = reason if turn.limits.thinking else None
            short = 2 * len(script.wrap_up.ids) <= min(turn.limits.reserve, turn.room)
            if short and turn.thought_tokens and reason != "eos":
                turn.insert(script.wrap_up, as_thought=True)
        turn.insert(script.close)
        # Opening the answer rules out a call, so the model gets one chance to choose.
        self._open_answer(unless_tools=turn.closings == 1 or self._reader.muted)

    def _skip_thinking(self) -> None:
        """Where the template has no switch for it, an empty block does as well."""
        turn, script, tools = self._turn, self._script, self._turn.brief.tools
        turn.note_closing()
        if self._reader.zone is Zone.THOUGHT:
            inserts = [script.close, script.gap]
        else:
            inserts = [] if script.family.header and not tools else [script.empty_block, script.gap]
        inserts += [] if tools else [script.answer]
        length = sum(len(insert.ids) for insert in inserts)
        if 2 * length > turn.room:  # it would leave no answer, so count it as prompt
            turn.prompt_tokens += length
        turn.insert(*inserts)

    def _open_answer(self, *, unless_tools: bool = False) -> None:
        turn = self._turn
        if self._reader.just_closed:
            turn.insert(self._script.gap)
        if self._reader.zone is Zone.BETWEEN and not (unless_tools and turn.brief.tools):
            turn.insert(self._script.answer)

    def _nudge(self) -> None:
        self._turn.nudges += 1
        self._turn.insert(self._script.nudge, as_thought=True)
