"""The exit for calls, and for values under a schema."""

from itertools import repeat

import pytest

from tests.support.probing import CLOSES, GOES_ON, sentences, think, whole
from tests.support.puppet import EOS
from tests.support.scripts import CALL, WEATHER
from tests.support.toy import toy

OSLO = (*CALL, EOS)
ROME = tuple(piece.replace("Oslo", "Rome") for piece in OSLO)
THOUGHT = whole(sentences(600), ROME[:-1])
AS_JSON = {"response_format": {"type": "json_object"}}


def turn(confidence=True, **fields):
    return toy().turn("auto", thinkcap={"loop": False, "confidence": confidence}, **fields)


@pytest.mark.parametrize("choice", ["auto", "required"])
def test_the_same_call_again_where_the_model_would_close_is_the_reply(choice):
    stage = turn(tools=[WEATHER], tool_choice=choice)
    tight = tuple(piece.replace(": ", ":") for piece in OSLO)
    places = think(stage, THOUGHT, after=(), trial=[tight, OSLO], closing=[GOES_ON, CLOSES])
    assert places["trial"][1] == places["closing"][1] == stage.turn.thought_tokens
    assert (stage.turn.ended_by, stage.turn.finish) == ("confident", "tool_calls")
    assert stage.calls == [("weather", '{"city": "Oslo"}')]
    assert stage.response == f"<think>{stage.thought}\n</think>\n\n{''.join(OSLO)}"
    assert stage.turn.can_make_again


def test_a_trial_has_the_grammar_of_the_reply():
    stage, pieces = turn(tools=[WEATHER]), iter(THOUGHT)
    while stage.next() is not None and not stage.leg.aside:
        stage.says(*stage.bounded(pieces))
    assert "Oslo" in stage.leg.grammar
    assert stage.engine.text(stage.leg.ids).endswith(" word.\n</think>\n\n")


@pytest.mark.parametrize(
    "replies",
    [
        {"trial": repeat(OSLO)},
        {"trial": [OSLO, ROME] * 50, "closing": repeat(CLOSES)},
        {"trial": [OSLO, (*CALL, "\n", *OSLO)] * 50, "closing": [CLOSES]},
    ],
    ids=["it would not close", "the call changes", "a call is added"],
)
def test_otherwise_the_thought_goes_on_and_no_trial_shows(replies):
    stage = turn(tools=[WEATHER])
    assert think(stage, THOUGHT, **replies)["trial"]
    assert (stage.turn.ended_by, stage.calls) == ("model", [("weather", '{"city": "Rome"}')])
    assert "Oslo" not in stage.raw + stage.response


def test_at_a_low_threshold_two_equal_trials_are_enough():
    stage = turn(0.9, tools=[WEATHER])
    assert think(stage, THOUGHT, trial=repeat(OSLO)).keys() == {"trial"}
    assert stage.calls == [("weather", '{"city": "Oslo"}')]


def test_a_value_under_a_schema_is_kept_as_it_was_written():
    stage = turn(0.9, **AS_JSON)
    think(stage, THOUGHT, after=(), trial=[('{"a":"b c"}', EOS), ('{"a": ', '"b c"}', EOS)])
    assert (stage.answer, stage.turn.finish) == ('{"a": "b c"}', "stop")


def test_white_space_in_a_string_is_no_layout():
    stage = turn(0.9, **AS_JSON)
    think(
        stage,
        whole(sentences(140), ["{}"]),
        ("{}", EOS),
        trial=[('{"a":"b c"}', EOS), ('{"a":"bc"}', EOS)],
    )
    assert (stage.turn.ended_by, stage.answer) == ("model", "{}")


@pytest.mark.parametrize(
    "trial",
    [("No tool fits.", EOS), ("Let me see.\n", *OSLO), (*CALL[:3], '"', *["long"] * 999)],
    ids=["prose", "prose and a call", "long arguments"],
)
def test_after_one_trial_that_cannot_be_compared_the_thought_is_left_alone(trial):
    stage = turn(tools=[WEATHER])
    assert think(stage, THOUGHT, trial=repeat(trial), closing=repeat(CLOSES)) == {"trial": [80]}
    assert (stage.turn.ended_by, stage.calls) == ("model", [("weather", '{"city": "Rome"}')])
    assert stage.probe_tokens < 50


def test_a_short_thought_is_not_probed():
    assert think(turn(tools=[WEATHER]), whole(sentences(59), CALL), closing=repeat(CLOSES)) == {}
