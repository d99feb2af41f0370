"""The exit for code, prose and chat, the soft landing, and what probes may cost."""

from itertools import repeat

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.probing import CLOSES, GOES_ON, sentences, think, whole
from tests.support.puppet import EOS
from tests.support.rig import QUESTION
from tests.support.scripts import CALL, WEATHER
from tests.support.toy import toy, toy_for
from thinkcap.model.families.detect import detect

PROSE = [("Dear", " Sam", "\n\n")]


def turn(budget="auto", **fields):
    return toy().turn(
        budget,
        **fields | {"thinkcap": {"loop": False, "confidence": True} | fields.get("thinkcap", {})},
    )


def test_a_thought_ends_where_the_model_would_close_twice_in_a_row():
    stage = turn()
    places = think(stage, whole(sentences(900)), closing=[GOES_ON, CLOSES, GOES_ON, CLOSES, CLOSES])
    assert places == {"closing": [40, 80, 100, 140, 160]}
    assert (stage.turn.ended_by, stage.turn.thought_tokens) == ("confident", 160)
    assert stage.response == f"<think>{''.join(sentences(160))}\n</think>\n\nDone{EOS}"
    assert (stage.thought, stage.answer) == ("".join(sentences(160)), "Done")


@pytest.mark.parametrize("end", [".\n\n", "。", "？", '."', "```\n\n", "\n\n"])
def test_the_last_token_is_rewritten_as_the_end_of_a_thought(end):
    stage, sentence = turn(), ["字"] * 39 + [end]
    think(stage, whole(sentence * 5), closing=repeat(CLOSES))
    thought = "".join(sentence * 2).rstrip("\n")
    assert stage.response == f"<think>{thought}\n</think>\n\nDone{EOS}"
    assert stage.raw == stage.response.removesuffix(EOS)


def test_a_last_token_with_no_such_form_is_followed_by_the_line_break():
    stage = turn()
    think(stage, whole(([" word"] * 39 + [" end.\n\n"]) * 5), closing=repeat(CLOSES))
    assert stage.response.endswith(f" end.\n\n\n</think>\n\nDone{EOS}")
    assert stage.raw == stage.response.removesuffix(EOS)


@pytest.mark.parametrize("tokens", [("3", "."), (" os", ".path")])
def test_a_point_that_ends_no_sentence_gets_no_probe(tokens):
    stage = turn()
    assert think(stage, whole([" word", *tokens] * 60), closing=repeat(CLOSES)) == {}
    assert stage.answer == "Fine"


@pytest.mark.parametrize(("confidence", "signs"), [(0, 2), (0.993, 2), (0.999, 3), (0.9999, 4)])
def test_each_nine_of_the_threshold_asks_for_a_sign(confidence, signs):
    stage = turn(thinkcap={"confidence": confidence})
    assert len(think(stage, whole(sentences(900)), closing=repeat(CLOSES))["closing"]) == signs


def test_a_threshold_of_one_makes_no_probe():
    assert think(turn(thinkcap={"confidence": 1}), whole(sentences(900))) == {}


@pytest.mark.parametrize(
    ("result", "signs"),
    [
        ("Sunny, 21 degrees", 2),
        ("Process exited with code 0", 2),
        ("A long file " * 100 + "about errors" + " and more" * 100, 2),
        ("Error: no such city", 3),
        ("Collecting\n" * 100 + "Exit code 1", 3),
    ],
)
def test_a_thought_that_has_met_an_error_needs_one_more(result, signs):
    call = {"id": "1", "type": "function", "function": {"name": "weather", "arguments": "{}"}}
    step = [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": result},
    ]
    stage = turn(messages=[*QUESTION, *step])
    assert len(think(stage, whole(sentences(900)), closing=repeat(CLOSES))["closing"]) == signs


def test_near_the_budget_the_first_place_to_close_is_taken():
    def ending(every):
        stage = turn(800)
        closing = (CLOSES if n % every == 1 else GOES_ON for n in range(99))
        think(stage, whole(sentences(2000)), closing=closing, heading=PROSE)
        return stage.turn.ended_by, stage.turn.thought_tokens

    reason, length = ending(every=2)
    assert (reason, 700 <= length <= 740) == ("confident", True)
    assert ending(every=99) == ("budget", 800)


@given(
    st.integers(50, 4000),
    st.integers(2, 60),
    st.sampled_from([{}, {"tools": [WEATHER]}, {"response_format": {"type": "json_object"}}]),
    st.lists(st.sampled_from([CLOSES, GOES_ON, (EOS,), ()]), max_size=40),
    st.lists(st.lists(st.sampled_from([*CALL, EOS, "{}", " so", "<think>", b"\xf0"]), max_size=60)),
    st.sampled_from([PROSE, [(" so",) * 99], [("\\boxed",)]]),
)
def test_whatever_probes_say_they_keep_to_their_allowance(
    length, each, fields, closing, trial, heading
):
    stage = turn(**fields)
    think(stage, whole(sentences(length, each)), closing=closing, trial=trial, heading=heading)
    assert stage.probe_tokens <= max(100, 0.15 * stage.turn.thought_tokens)
    assert stage.answer or stage.calls
    assert stage.thought == "".join(sentences(length, each)[: stage.turn.thought_tokens])


def test_every_family_closes_as_its_template_does(templates):
    families = {}
    for template in templates.values():
        if family := detect(template, toy_for(template).card.vocabulary.special_ids).family:
            families.setdefault(family.name, toy_for(template))
    assert len(families) > 10
    for name, engine in families.items():
        stage = engine.turn("auto", chat_template_kwargs={"enable_thinking": True})
        family, pieces = engine.profile.family, engine.card.vocabulary.pieces
        start, end = (
            [pieces[t] for t in engine.encode(m)] for m in (family.start_marker, family.end_marker)
        )
        opening = [] if type(stage.turn.phase).__name__ == "Thinking" else start
        think(stage, [*opening, *sentences(200)], ("Done", "<end of turn>"), closing=repeat(end))
        assert (name, stage.turn.ended_by, stage.answer) == (name, "confident", "Done")
        assert f" word.{family.forced_end}Done" in stage.response
