"""Policies of our own making, to show what any policy can ask for."""

from dataclasses import replace

from tests.support.scripts import words
from tests.support.toy import Stage, toy
from thinkcap.turn import phases
from thinkcap.turn.policy import Bound, Policy
from thinkcap.turn.transitions import Turn


class Impatient(Policy):
    """Allows two more tokens once it has seen the word ` w2`."""

    def __init__(self):
        self._seen, self._most = 0, None

    def fires(self, token, now):
        self._seen += 1
        if token == toy().id(" w2"):
            self._most = self._seen + 1  # the start marker was among those seen
        return self._most is not None

    def review(self, turn):
        return self._most and Bound(self._most - turn.thought_tokens, "deadline")


def with_policy(policy, budget=None, **fields):
    made = toy().turn(budget, **fields).turn
    return Stage(
        toy(), Turn(replace(made.brief, policies=[*made.brief.policies, policy]), made.reader)
    )


def test_a_bound_that_a_policy_lowers_in_mid_leg_stops_the_leg():
    stage = with_policy(Impatient(), 100)
    stage.next()
    stage.says("<think>", *words(5))
    assert not stage.turn.wants_stop
    stage.says(" w5")
    assert stage.turn.wants_stop
    stage.next()
    assert (stage.turn.ended_by, stage.turn.thought_tokens) == ("deadline", 6)


def test_a_lowered_bound_is_exact_when_the_leg_ends_before_it():
    stage = with_policy(Impatient(), 100, thinkcap={"grace": 50})
    stage.next()
    stage.says("<think>", *words(3))
    stage.next()
    assert stage.leg.limit == 2
    stage.says(" a", " b")
    stage.next()
    assert (stage.turn.ended_by, stage.turn.thought_tokens) == ("deadline", 5)  # with no grace


def test_limits_that_are_lowered_in_mid_leg_stop_the_leg():
    stage = toy().turn(100)
    stage.next()
    stage.says("<think>", *words(5))
    stage.turn.transcript.limits = replace(stage.turn.limits, budget=3)
    stage.turn.review()
    stage.says(" a")
    assert stage.turn.wants_stop
    stage.next()
    assert stage.turn.ended_by == "budget"


def test_the_phases_of_a_cut_inside_a_character():
    stage, seen = toy().turn(2), []
    for pieces in (["<think>"], [" a", b"\xf0\x9f"], [b"\x98\x80"], ["Yes"], ["<|im_end|>"], []):
        stage.next()
        seen.append(type(stage.turn.phase))
        stage.says(*pieces)
    names = "Opening Thinking Settling Choosing Answering Done"
    assert seen == [getattr(phases, name) for name in names.split()]


def test_a_cut_while_the_first_token_is_in_doubt_inserts_no_stray_marker():
    stage = toy().turn(thinkcap={"min_tokens": 5})
    stage.next()
    stage.says(" Sure")
    stage.turn.cut("request")
    assert (stage.next(), stage.answer) == ("", " Sure")
