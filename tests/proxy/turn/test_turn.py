"""The turn machine, told as stories."""

import itertools

import pytest

from tests.support.puppet import EOS, TEMPLATE
from tests.support.rig import QUESTION
from tests.support.scripts import CALL, WEATHER, text, words
from tests.support.stories import CLOSING, OSLO, spelling_toy
from tests.support.toy import SPECIAL, toy
from thinkcap.policies.floor import MOST_NUDGES
from thinkcap.turn.handover import MOST_TOKENS_TO_SETTLE
from thinkcap.turn.limits import Limits


def after_live_cut(*overrun, engine=None):
    stage = (engine or toy()).turn()
    stage.next()
    stage.says("<think>", " a", " b")
    stage.turn.cut("request")
    stage.says(*overrun)
    return stage


def test_a_planned_cut_is_a_bound_on_the_leg():
    stage = toy().turn(3)
    stage.next()
    assert stage.leg.limit == 4
    stage.says("<think>", " a", " b", " c")
    assert not stage.turn.wants_stop
    assert stage.next() == CLOSING
    stage.says("Yes", EOS)
    stage.next()
    assert (stage.thought, stage.answer) == (" a b c\n\nTime.", "Yes")
    assert (stage.turn.thought_tokens, stage.turn.ended_by, stage.turn.overrun) == (3, "budget", 0)


def test_a_live_cut_keeps_its_overrun():
    stage = after_live_cut(" c")
    assert stage.turn.wants_stop
    stage.says(" d", " e")
    assert stage.next() == CLOSING
    assert stage.thought == " a b c d e\n\nTime."
    assert (stage.turn.thought_tokens, stage.turn.overrun) == (5, 3)


def test_an_overrun_that_closes_the_thinking_gets_no_wrap_up():
    stage = after_live_cut(" c", "</think>", "Ye")
    assert stage.next() == ""
    assert (stage.turn.ended_by, stage.answer) == ("model", "Ye")


def test_an_overrun_that_ends_inside_a_character_is_finished_first():
    stage = after_live_cut(b" \xf0\x9f")
    assert (stage.next(), stage.leg.limit) == ("", 1)
    stage.says(b"\x98\x80")
    assert stage.next() == CLOSING
    assert stage.thought.startswith(" a b 😀\n")


def test_an_overrun_that_ends_inside_a_marker_is_finished_first():
    stage = after_live_cut("</", engine=spelling_toy())
    for piece in ("think", ">"):
        assert (stage.next(), stage.leg.limit) == ("", 1)
        stage.says(piece)
    assert stage.next() == ""
    assert (stage.thought, stage.turn.thought_tokens, stage.turn.overrun) == (" a b", 2, 0)


def test_an_overrun_loses_only_its_stop_token():
    stage = after_live_cut(" c", EOS)
    assert stage.next() == CLOSING
    assert stage.response == "<think> a b c" + CLOSING


def test_a_cut_before_the_first_token_skips_the_thinking():
    stage = toy().turn()
    stage.turn.cut("request")
    assert stage.next() == "<think>\n\n</think>\n\n"


def test_a_marker_spelt_out_of_pieces_is_a_quotation():
    stage = toy().turn().play(["<think>", "</", "think", ">", " x", "</think>", "Yes"])
    assert (stage.thought, stage.answer, stage.turn.thought_tokens) == ("</think> x", "Yes", 4)


def test_the_newlines_around_markers_are_hidden_and_others_kept():
    script = ["<think>", "\n", "a", "\n\n", "b\n", "</think>", "\n\n", "c", "\n", " d\n"]
    stage = toy().turn().play(script)
    assert (stage.thought, stage.answer) == ("a\n\nb", "c\n d\n")


def test_the_budget_covers_all_blocks():
    script = ["<think>", *words(3), "</think>", "\n", "<think>", "\n", *words(9, "v")]
    stage = toy().turn(5).play(script)
    assert stage.thought == " w0 w1 w2 v0 v1\n\nTime."
    assert (stage.turn.thought_tokens, stage.answer) == (5, "Done")


def test_a_model_that_only_begins_markers_is_cut_all_the_same():
    stage = spelling_toy().turn(4).play(itertools.chain(["<think>"], itertools.repeat("<")))
    assert stage.turn.thought_tokens == 4 + MOST_TOKENS_TO_SETTLE
    assert stage.answer == "Done"


def test_an_empty_answer_is_not_accepted():
    stage = toy().turn()
    stage.next()
    stage.says("<think>", " a", "</think>", EOS)
    assert stage.next() == "\n\n"
    assert stage.engine.id(EOS) in stage.leg.banned


def test_the_wrap_up_goes_if_it_would_take_over_half_the_reserve():
    for length, kept in ((30, True), (31, False)):
        stage = toy().turn(2, max_tokens=128, reasoning_budget_message="x" * length)
        assert ("x" in stage.play(["<think>", *words(9)]).thought) is kept


def test_a_wrap_up_that_spells_a_marker_stays_text():
    stage = toy().turn(1, reasoning_budget_message="</think><|im_end|>").play(["<think>", " a"])
    assert stage.turn.ids.count(stage.engine.id("</think>")) == 1
    assert (stage.thought, stage.answer) == (" a\n\n</think><|im_end|>", "Done")


@pytest.mark.parametrize(
    ("max_tokens", "thinking"),
    [(63, 0), (64, 32), (600, 300), (1000, 500), (2048, 1536), (81_920, 61_440)],
)
def test_the_reserve(max_tokens, thinking):
    assert Limits(max_tokens).thinking == thinking


def test_a_draft_that_is_the_last_word_is_the_call():
    stage = toy().turn(3, tools=[WEATHER]).play(["<think>", " a", *CALL, "\n", EOS])
    assert (stage.calls, stage.turn.finish) == (OSLO, "tool_calls")
    assert (stage.thought, stage.turn.thought_tokens) == (" a", 1)


def test_a_draft_that_only_the_end_marker_follows_is_the_call():
    stage = toy().turn(tools=[WEATHER]).play(["<think>", " a", *CALL, "</think>", "\n\n", EOS])
    assert (stage.calls, stage.thought, stage.answer) == (OSLO, " a", "")


def test_a_draft_that_thinking_follows_is_thinking():
    script = ["<think>", " a", *CALL, " no", "</think>", *CALL]
    stage = toy().turn(tools=[WEATHER]).play(script)
    assert (stage.calls, stage.thought) == (OSLO, f" a{text(CALL)} no")
    assert stage.turn.thought_tokens == len(CALL) + 2


def test_a_mention_of_the_opener_does_not_suspend_the_budget():
    stage = toy().turn(5, tools=[WEATHER]).play(["<think>", "<tool_call>", *words(50)])
    assert (stage.turn.thought_tokens, stage.answer) == (5, "Done")


@pytest.mark.parametrize("broken", ["\n{oops}\n", '{"name": "weather", "arguments": {"a": }}'])
def test_a_call_that_cannot_be_parsed_comes_as_text(broken):
    script = ["<think>", " a", "</think>", "<tool_call>", broken, "</tool_call>"]
    stage = toy().turn(tools=[WEATHER]).play(script)
    assert (stage.calls, stage.answer) == ([], text(script[3:]))
    assert stage.turn.finish == "stop"


def test_a_call_is_held_to_its_schema_from_its_opener_on():
    stage = toy().turn(tools=[WEATHER])
    stage.next()
    assert "<tool_call>" in stage.leg.stop
    stage.says("<think>", " a", "</think>", "<tool_call>")
    assert stage.next() == ""
    assert "Rome" in stage.leg.grammar


@pytest.mark.parametrize("begun", [[], [{"role": "assistant", "content": "I will look."}]])
@pytest.mark.parametrize("thinks", [True, False])
def test_a_forced_call_is_read_wherever_it_begins(begun, thinks):
    engine = toy() if thinks else toy(TEMPLATE.replace("think>", "b>"), SPECIAL[2:])
    stage = engine.turn(0, messages=QUESTION + begun, tools=[WEATHER], tool_choice="required")
    stage.next()
    assert stage.leg.grammar
    stage.says(*CALL, EOS)
    stage.next()
    assert (stage.calls, stage.answer) == (OSLO, "")


def test_an_answer_under_a_grammar_is_left_as_it_is():
    stage = toy().turn(0, grammar="root ::= .*")
    stage.next()
    stage.says("\n", "<think>", "a\n", EOS)
    stage.next()
    assert (stage.answer, stage.turn.finish) == ("\n<think>a\n", "stop")


def test_a_stop_string_may_span_tokens():
    stage = toy().turn(stop=["END"]).play(["<think>", "END", "</think>", "a E", "x E", "ND b"])
    assert (stage.thought, stage.answer, stage.turn.reader.stop_string) == ("END", "a Ex ", "END")


@pytest.mark.parametrize(
    ("rest", "kept"),
    [
        ([" b", " c.", " d"], " b c."),
        ([" b", "\n", "d"], " b"),
        ([" 3", ".", "14", ".", " d"], " 3.14."),
        (words(20), text(words(8))),
    ],
)
def test_grace_goes_to_the_end_of_the_sentence(rest, kept):
    stage = toy().turn(1, thinkcap={"grace": 8}).play(["<think>", " a", *rest])
    assert stage.thought.removesuffix("Time.").rstrip("\n") == " a" + kept
    assert stage.turn.ended_by == "budget"


def test_grace_is_not_used_at_the_end_of_a_sentence():
    assert (
        toy().turn(1, thinkcap={"grace": 8}).play(["<think>", "a.", " b"]).turn.thought_tokens == 1
    )


def test_a_deadline_counts_from_the_first_thought():
    stage = toy().turn(thinkcap={"deadline": 5})
    stage.next()
    stage.says("<think>", " a", now=100)
    stage.says(" b", now=104.9)
    assert not stage.turn.wants_stop
    stage.says(" c", now=105)
    assert (stage.turn.wants_stop, stage.next(), stage.turn.ended_by) == (True, CLOSING, "deadline")


@pytest.mark.parametrize("early_end", ["</think>", EOS])
def test_the_floor_takes_an_early_end_back(early_end):
    stage = toy().turn(thinkcap={"min_tokens": 3})
    stage.next()
    stage.says("Sure")
    assert stage.next() == "<think>\n"  # it has to think, whether it meant to or not
    stage.says(" a", early_end)
    assert stage.next() == "\nWait, let me check that again."
    stage.says(" b", " c", "</think>")
    assert stage.next() == ""
    assert stage.response.count("</think>") == 1


def test_the_floor_reopens_a_block_whose_end_has_several_tokens():
    stage = spelling_toy().turn(thinkcap={"min_tokens": 3})
    stage.next()
    stage.says("<think>")
    stage.next()
    stage.says(" a", "</", "think>")
    assert stage.next() == "\n\n<think>\n\nWait, let me check that again."


def test_the_floor_gives_up():
    stage = toy().turn(thinkcap={"min_tokens": 500})
    stage.next()
    stage.says("Sure")
    while stage.next():
        stage.says(" a", "</think>")
    assert stage.thought.count("Wait") == MOST_NUDGES
