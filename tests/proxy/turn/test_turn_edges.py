"""The turn at its limits, and with models that do not go quietly."""

import itertools

from tests.support.puppet import EOS, TEMPLATE
from tests.support.scripts import CALL, WEATHER, words
from tests.support.stories import CLOSING, OSLO, spelling_toy
from tests.support.toy import SPECIAL, toy, toy_for

JSON = {"type": "json_object"}


def begun(*pieces, budget=None, engine=None, **fields):
    stage = (engine or toy()).turn(budget, **fields)
    stage.next()
    stage.says(*pieces)
    return stage


def test_a_thinking_leg_is_exact_and_can_be_stopped_and_an_answers_is_neither():
    stage = begun("<think>", " a", budget=1)
    assert (stage.leg.exact, stage.leg.stoppable) == (True, True)
    stage.next()
    assert (stage.leg.exact, stage.leg.stoppable, stage.leg.stop) == (False, False, ("<think>",))


def test_thinking_that_passes_its_budget_in_a_false_call_stops_the_leg():
    stage = begun("<think>", " a", *CALL[:3], budget=4, tools=[WEATHER])
    stage.next()
    assert (stage.leg.stop, stage.leg.stoppable) == (("</tool_call>", "</think>"), True)
    stage.says(CALL[3])
    assert not stage.turn.wants_stop
    stage.says(" no, wait")
    assert stage.turn.wants_stop


def test_a_draft_goes_token_by_token_until_it_shows_itself_to_be_a_call():
    stage = begun("<think>", " a", CALL[0], budget=2, tools=[WEATHER])
    stage.next()
    assert (stage.leg.limit, stage.leg.exact) == (1, True)
    roomy = begun("<think>", " a", CALL[0], budget=50, tools=[WEATHER])
    roomy.next()
    assert roomy.leg.limit == 48


def test_a_call_that_fits_no_tool_gets_no_grammar_and_one_that_does_gets_the_rest():
    known, unknown = (
        begun("<think>", " a", "</think>", CALL[0], f'\n{{"name": "{name}', tools=[WEATHER])
        for name in ("wea", "other")
    )
    assert (known.next(), unknown.next()) == ("", "")
    assert ("ther" in known.leg.grammar, unknown.leg.grammar) == (True, None)


def test_tokens_past_the_end_of_the_turn_are_dropped_and_stop_the_engine():
    stage = begun("<think>", "</think>", "a", "END", stop=["END"])
    assert (stage.turn.finish, stage.turn.wants_stop) == ("stop", False)
    stage.turn.receive([stage.engine.id(" more")])
    assert (stage.turn.wants_stop, stage.response[-3:]) == (True, "END")


def test_max_tokens_holds_even_if_the_engine_makes_more():
    stage = toy().turn(0, max_tokens=3)
    stage.next()
    stage.turn.receive(list(map(stage.engine.id, words(9))))
    assert stage.turn.next_leg() is None
    assert (stage.turn.completion_tokens, stage.turn.finish) == (3, "length")


def test_an_answer_that_comes_first_leaves_less_for_the_thinking(templates):
    gemma = toy_for(templates["google-gemma-4-31B-it"])  # It may think in mid-answer.
    script = [*words(149), "<|channel>", "thought\n", *words(500, "v")]
    stage = gemma.turn(max_tokens=256).play(script, after_cut=("Done", "<end of turn>"))
    assert (stage.turn.thought_tokens, stage.turn.ended_by) == (256 - 64 - 151, "reserve")
    assert stage.answer.endswith("Done")


def test_a_grammars_leg_is_the_last_even_if_it_breaks_off():
    stage = begun("{", budget=0, response_format=JSON)
    stage.next()
    assert (stage.leg, stage.turn.finish) == (None, "length")


def test_with_a_schema_the_model_may_think_but_not_start_an_answer_of_its_own():
    thinker = begun("<think>", response_format=JSON)
    assert (thinker.next(), thinker.leg.stop) == ("", ("</think>",))
    thinker.says(" a", "</think>")
    assert (thinker.next(), bool(thinker.leg.grammar)) == ("\n\n", True)
    hasty = begun("Sure", response_format=JSON)
    assert (hasty.next(), hasty.answer) == ("<think>\n\n</think>\n\n", "")


def test_a_start_marker_that_goes_astray_is_finished_for_the_model():
    stage = begun("<", engine=spelling_toy(), response_format=JSON)
    assert stage.next() == ""
    stage.says("b>")
    assert stage.next() == "think>\n"


def test_an_end_of_turn_in_mid_thought_gets_the_marker_and_no_wrap_up():
    stage = begun("<think>", " a", EOS)
    assert (stage.next(), stage.turn.ended_by) == ("\n</think>\n\n", "eos")


def test_a_model_that_will_not_answer_is_prodded_three_times():
    stage = begun("<think>", " a", "</think>", EOS)
    prods = []
    while inserted := stage.next():
        prods.append(inserted)
        stage.says(EOS)
    assert (prods, stage.turn.finish) == (["\n\n", "\n", "\n"], "stop")


def test_a_model_that_keeps_opening_blocks_is_banned_from_it_and_then_given_up():
    stage, banned = begun("<think>", " a", budget=1), []
    while stage.next() and stage.leg:
        banned.append(stage.engine.id("<think>") in stage.leg.banned)
        stage.says("<think>")
    assert (banned, stage.turn.finish) == ([False, False, True, True, True], "length")
    assert stage.turn.thought_tokens == 1


def test_with_tool_choice_none_no_leg_may_open_a_call():
    stage = begun("<think>", " a", budget=1, tools=[WEATHER], tool_choice="none")
    thinking = stage.leg
    stage.next()
    assert thinking.banned == stage.leg.banned == (stage.engine.id("<tool_call>"),)


def test_on_a_channel_format_a_cut_leaves_the_choice_of_a_call_open_once(templates):
    oss = toy_for(templates["openai-gpt-oss-120b"])
    start, final = ["<|channel|>", "analysis", "<|message|>"], "<|channel|>final<|message|>"
    plain, agent = (begun(*start, " a", budget=1, engine=oss, tools=t) for t in ([], [WEATHER]))
    assert (plain.next().endswith(final), agent.next().endswith(final)) == (True, False)
    agent.says(*start)
    assert agent.next().endswith(final)
    assert oss.turn(0).next() == final
    assert oss.turn(0, tools=[WEATHER]).next() == "".join(start) + "<|end|><|start|>assistant"


def test_an_empty_block_counts_as_prompt_if_it_would_take_over_half_the_room():
    engine = toy(TEMPLATE.replace("enable_thinking is defined", "false"))
    counted = []
    for max_tokens in (11, 12):
        stage = engine.turn(0, max_tokens=max_tokens)
        assert stage.next() == "<think>\n\n</think>\n\n"
        counted.append(stage.turn.completion_tokens)
    assert counted == [0, 6]


def test_a_model_with_no_thinking_ends_when_it_says_so():
    stage = begun("Yes", EOS, engine=toy(TEMPLATE.replace("think>", "b>"), SPECIAL[2:]))
    stage.next()
    assert (stage.response, stage.turn.finish, stage.turn.ended_by) == (f"Yes{EOS}", "stop", None)


def test_a_cut_before_the_first_token_gives_its_reason():
    stage = toy().turn()
    stage.turn.cut("request")
    stage.next()
    assert stage.turn.ended_by == "request"


def test_a_loop_is_cut_unless_that_is_switched_off():
    for loop, ended_by in ((True, "loop"), (False, "budget")):
        stage = begun(
            "<think>", *itertools.repeat(" a", 2100), budget=2100, thinkcap={"loop": loop}
        )
        assert (stage.next(), stage.turn.ended_by) == (CLOSING, ended_by)


def test_the_floor_gives_way_to_the_budget_and_to_the_reserve():
    def nudged(thought, **fields):
        stage = begun("<think>", thinkcap={"min_tokens": 99}, **fields)
        stage.next()
        stage.says(*words(thought), EOS)
        return "Wait" in stage.next()

    assert (nudged(4, budget=5), nudged(5, budget=5)) == (True, False)
    assert (nudged(10, max_tokens=128), nudged(40, max_tokens=128)) == (True, False)


def test_grace_stops_for_calls_too_and_ends_on_its_last_token():
    stage = begun("<think>", " a", budget=1, tools=[WEATHER], thinkcap={"grace": 1})
    stage.next()
    assert (stage.leg.limit, {"<tool_call>", "."} <= set(stage.leg.stop)) == (1, True)


def test_a_call_after_a_cut():
    stage = toy().turn(1, tools=[WEATHER]).play(["<think>", " a"], after_cut=[*CALL, EOS])
    assert stage.calls == OSLO
