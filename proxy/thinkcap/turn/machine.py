"""The turn: tokens go in, and events and legs come out. It does no I/O.

    while leg := turn.next_leg():
        for ids in engine.generate(leg):
            turn.receive(ids, now)
            if turn.wants_stop:
                engine.stop()

A token that we may not want, such as an end of turn in mid-thought, is held aside until its leg
has ended. It is always the leg's last, so the engine has not committed it either.
"""

from collections.abc import Iterable

from thinkcap.model.markers import Zone
from thinkcap.turn import planning
from thinkcap.turn.reader import Reader
from thinkcap.turn.state import Brief, State
from thinkcap.turn.steering import Steering
from thinkcap_backends.leg import Leg


class Turn(State):
    def __init__(self, brief: Brief, reader: Reader) -> None:
        super().__init__(brief, reader)
        self.wants_stop = False
        script = brief.script
        self._steering = script and Steering(self, script)
        self._end_token = script and brief.vocabulary.special_ids.get(script.family.end_marker)
        self._held: int | None = None
        self._hold_next = False
        self._set_bounds()

    def receive(self, ids: Iterable[int], now: float = 0) -> None:
        reader, ends = self.reader, self.brief.vocabulary.ends
        for token in ids:
            if self.finish or self._held is not None or len(self.ids) == self._most_ids:
                self.wants_stop = True
                return
            if token == self._end_token and reader.zone is Zone.THOUGHT:
                hold = self.below_floor  # some engines count this marker among their end tokens
            else:
                hold = self._hold_next or token in ends
            if hold:
                self._held = token
            else:
                self.accept(token, now)
        # Thinking passes the budget only when what looked like a call turns out to be none.
        if self.wanted_cut or reader.thought_tokens > self._most_thought:
            self.wants_stop = reader.zone is Zone.THOUGHT and reader.settled

    def next_leg(self) -> Leg | None:
        """Call when the engine has stopped. None means that the turn is over."""
        self._decide()
        reader = self.reader
        # A grammar cannot be resumed, so its leg is the last.
        if not self.finish and (not self.room or (reader.literal and reader.replied)):
            self.end("length")
        if self.finish:
            return None
        if reader.muted and not self.may_think:
            reader.unmute(literal=bool(self.brief.grammar))
        self._set_bounds()
        self._hold_next = planning.wants_a_look(self)
        if self._hold_next:
            return planning.step(self)
        if self._steering and self._steering.must_go_on and not reader.literal:
            return planning.step(self, also_banned=self.brief.vocabulary.ends)
        return planning.plan(self)

    def _decide(self) -> None:
        held, self._held, self.wants_stop = self._held, None, False
        if self.finish:
            return
        if self._steering:
            self._steering.steer(held)
        elif held is not None:
            self.end("stop", held)

    def _set_bounds(self) -> None:
        self._most_ids = len(self.ids) + self.room
        self._most_thought = self.thought_tokens + self.allowance(with_grace=True)
