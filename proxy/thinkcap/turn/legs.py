"""The next leg in each phase: how far it may go, and where it has to stop so that we can decide."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from thinkcap.model.families.calls import CallReader
from thinkcap.turn.brief import Brief
from thinkcap.turn.phases import Calling, Constrained, Drafting, Opening, Phase, Thinking
from thinkcap.turn.policy import Probe, Verdict
from thinkcap.turn.probes import LONGEST_BOX, stops_for
from thinkcap.turn.transcript import Transcript
from thinkcap_backends.grammar.kinds import OpenCall
from thinkcap_backends.leg import Leg

_CLOSINGS_BEFORE_BAN = 2
_USUAL_PARAGRAPH = 128  # tokens, at most


@dataclass(frozen=True)
class Legs:
    """Plans the legs of one turn. It only reads the transcript."""

    brief: Brief
    transcript: Transcript

    def plan(self, phase: Phase, verdict: Verdict) -> Leg:
        ids, room, reader = self.transcript.ids, self.transcript.room, self.transcript.reader
        if isinstance(phase, Constrained):
            # No engine can take up a grammar half way, so then only the validator is left.
            return Leg(
                ids, room, grammar=None if reader.replied else self.brief.grammar, final=True
            )
        if isinstance(phase, Calling) and reader.call and reader.call.in_doubt:
            return self.step()  # A grammar would make a call of what may be only a mention.
        if isinstance(phase, Calling) and (grammar := self._call_grammar(reader.call)):
            return Leg(ids, room, grammar=grammar, final=True)
        # A new leg's stop strings would miss a marker that began in the last one.
        if not reader.settled:
            return self.step()
        if isinstance(phase, Drafting) and (verdict.cut or verdict.bound.left <= 0):
            return self._rest_of_draft(reader.call)
        if isinstance(phase, Opening | Thinking | Drafting):
            return self._thought(verdict, opens=isinstance(phase, Opening))
        script = self.brief.script
        start = (script.family.start_marker,) if script and reader.may_think_again else ()
        stop = (*start, *self._openers, *self.brief.stop)
        return Leg(ids, room, stop, banned=self._banned, final=not self._openers)

    def step(self, also_banned: Iterable[int] = ()) -> Leg:
        """A leg of one token."""
        return Leg(self.transcript.ids, 1, banned=(*self._banned, *also_banned), exact=True)

    def beside_a_probe(self, verdict: Verdict) -> Leg:
        """It stops at the end of the thought, after which the probe is of no use."""
        leg = self._thought(replace(verdict, probes=()), opens=False)
        return replace(leg, stop=(*leg.stop, *self._end_marker))

    def _thought(self, verdict: Verdict, *, opens: bool) -> Leg:
        """A planned cut is the bound on this leg."""
        stop = self._openers
        if self.transcript.reader.muted or verdict.think_on:
            stop += self._end_marker
        limit = verdict.bound.left + opens  # a start marker takes one token at least
        if limit <= 0:
            limit = max(verdict.most, 1)
            stop += verdict.leeway.stop if verdict.leeway else ()
        ids = self.transcript.ids
        leg = Leg(ids, limit, stop, banned=self._banned, exact=True, stoppable=True)
        return _pausing(leg, verdict.probes)

    def _rest_of_draft(self, call: CallReader | None) -> Leg:
        """A call is never cut, but whatever follows it may be thinking again."""
        if call is None or not call.in_arguments:
            return self.step()
        stop = (*(call.tools.syntax.tail.split()[-1:] or ["}"]), *self._end_marker)
        return Leg(self.transcript.ids, self.transcript.room, stop, stoppable=True)

    def _call_grammar(self, call: CallReader | None) -> str | None:
        if call is None or call.calls or self.brief.tools is None:
            return None
        written = call.written.removeprefix(call.opener)
        compiled = self.brief.compile(OpenCall(self.brief.tools, call.opener, written))
        return compiled.grammar if compiled else None

    @property
    def _openers(self) -> tuple[str, ...]:
        return self.brief.tools.syntax.openers if self.brief.tools else ()

    @property
    def _end_marker(self) -> tuple[str, ...]:
        return (self.brief.script.family.end_marker,) if self.brief.script else ()

    @property
    def _banned(self) -> tuple[int, ...]:
        """A model that keeps opening new blocks loses the token that opens one."""
        script = self.brief.script
        if script is None or self.transcript.closings <= _CLOSINGS_BEFORE_BAN:
            return self.brief.banned
        # On a channel format, the model has to end its answer before it can think again.
        way_back = script.close if script.family.header else script.starts[0]
        return (*self.brief.banned, way_back.ids[0])


def _pausing(leg: Leg, probes: Sequence[Probe]) -> Leg:
    """One leg runs until a probe is due, and the next one to a place for it."""
    limit = leg.limit
    for probe in probes:
        if probe.after > 0:
            limit = min(limit, probe.after)
        else:  # These legs grow, in case the model writes no such place.
            limit = min(limit, max(-2 * probe.after, _USUAL_PARAGRAPH))
            leg = replace(leg, stop=tuple(dict.fromkeys((*leg.stop, *stops_for(probe)))))
    if limit + LONGEST_BOX >= leg.limit:
        return leg
    return replace(leg, limit=limit, exact=False, horizon=leg.limit)
