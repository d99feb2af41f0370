"""The next leg: how far it may go, and where it has to stop so that we can decide."""

from collections.abc import Iterable

from thinkcap.compat.grammars import call_grammar
from thinkcap.model.families.calls import CallReader
from thinkcap.model.markers import Zone
from thinkcap.turn import grace
from thinkcap.turn.state import State
from thinkcap_backends.leg import Leg

_CLOSINGS_BEFORE_BAN = 2


def wants_a_look(turn: State) -> bool:
    """Whether the next token has to be seen before it is kept."""
    in_grace = turn.reader.zone is Zone.THOUGHT and turn.reader.settled and turn.allowance() <= 0
    return turn.watching_start or (in_grace and grace.in_doubt(turn.reader.recent_thought))


def step(turn: State, also_banned: Iterable[int] = ()) -> Leg:
    return Leg(turn.ids, 1, banned=(*_banned(turn), *also_banned), exact=True)


def plan(turn: State) -> Leg:
    reader, brief = turn.reader, turn.brief
    if reader.literal:
        return Leg(turn.ids, turn.room, grammar=brief.grammar)
    if reader.call and reader.zone is Zone.CALL and (grammar := _call_grammar(reader.call)):
        return Leg(turn.ids, turn.room, grammar=grammar)
    # A leg's text and stop strings cannot see the half of anything that an earlier leg made.
    if not reader.settled:
        return step(turn)
    if reader.call and reader.zone is Zone.DRAFT and (turn.wanted_cut or turn.allowance() <= 0):
        return _rest_of_draft(turn, reader.call)
    if turn.may_think:
        return _thought(turn)
    start = [brief.script.family.start_marker] if brief.script else []
    return Leg(turn.ids, turn.room, (*start, *_openers(turn), *brief.stop), banned=_banned(turn))


def _thought(turn: State) -> Leg:
    """A planned cut is the bound on this leg."""
    stop = _openers(turn)
    if turn.reader.muted or turn.below_floor:
        stop += _end_marker(turn)
    limit = turn.allowance() + turn.undecided  # a start marker takes one token at least
    if limit <= 0:
        limit, stop = max(turn.allowance(with_grace=True), 1), stop + grace.STOPS
    return Leg(turn.ids, limit, stop, banned=_banned(turn), exact=True, stoppable=True)


def _rest_of_draft(turn: State, call: CallReader) -> Leg:
    """A call is never cut, but whatever follows it may be thinking again."""
    if not call.in_arguments:
        return step(turn)
    last_word = call.tools.syntax.tail.split()[-1:] or ["}"]
    return Leg(turn.ids, turn.room, (*last_word, *_end_marker(turn)), stoppable=True)


def _call_grammar(call: CallReader) -> str | None:
    written = call.written.removeprefix(call.opener)
    return None if call.calls else call_grammar(call.tools, call.opener, written)


def _openers(turn: State) -> tuple[str, ...]:
    return turn.brief.tools.syntax.openers if turn.brief.tools else ()


def _end_marker(turn: State) -> tuple[str, ...]:
    return (turn.brief.script.family.end_marker,) if turn.brief.script else ()


def _banned(turn: State) -> tuple[int, ...]:
    script = turn.brief.script
    if script is None or turn.closings <= _CLOSINGS_BEFORE_BAN:
        return turn.brief.banned
    # On a channel format, the model has to end its answer before it can think again.
    way_back = script.close if script.family.header else script.starts[0]
    return (*turn.brief.banned, way_back.ids[0])
