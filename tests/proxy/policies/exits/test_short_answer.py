"""The exit for a boxed answer, as the turn and its rule see it."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import probing
from tests.support.cuts import ASKED
from tests.support.probing import UNSURE
from tests.support.puppet import EOS
from tests.support.rig import QUESTION, settings_from
from tests.support.scripts import paragraphs, words
from tests.support.toy import toy, toy_for
from thinkcap.config.settings import DEFAULT_CONFIDENCE
from thinkcap.config.terms import terms_for
from thinkcap.dialects import chat
from thinkcap.model.families.detect import detect
from thinkcap.policies.exits.short_answer import ExitRule
from thinkcap.turn.policy import ProbeKind, Reading
from thinkcap.turn.probes import LONGEST_BOX
from thinkcap_backends.errors import Rejected, SetupError

SURE = ("{", "42", "}\n", "</think>")


def think(stage, thought, boxes, after=("Done", EOS), **replies):
    return probing.think(stage, thought, after, box=boxes, **replies)["box"]


def whole(count):
    return probing.whole(paragraphs(count))


def test_a_kept_probe_ends_the_thought_and_a_rejected_one_leaves_no_trace():
    stage = toy().turn("auto")
    first, second = think(stage, whole(5000), [UNSURE, SURE])
    assert (first, second % 40, stage.turn.ended_by) == (280, 0, "confident")
    assert stage.thought == "".join(paragraphs(second)) + ASKED + "{42}"
    assert stage.response == f"<think>{stage.thought}\n</think>\n\nDone{EOS}"
    assert stage.answer == "Done"


@pytest.mark.parametrize(
    "probe",
    [
        ("{", "42", "}\n", "Wait"),
        ("{", "42", "}", " or 43", "</think>"),
        ("{", "}\n", "</think>"),
        ("{", "\\frac{1", "}", "</think>"),
        (" 42", "</think>"),
        ("{", "42", "}\n"),
        ("</think>",),
        (),
    ],
)
def test_a_probe_is_kept_only_if_it_is_one_box_and_then_the_end(probe):
    stage = toy().turn("auto")
    assert think(stage, whole(400), [probe]) == [280]
    assert (stage.turn.ended_by, stage.answer) == ("model", "Fine")


def test_a_probe_that_ends_the_turn_is_kept_and_an_answer_still_follows():
    stage = toy().turn("auto")
    think(stage, whole(400), [("{42}", EOS)])
    assert stage.response.endswith(f"boxed{{42}}\n</think>\n\nDone{EOS}")
    assert (stage.turn.ended_by, stage.answer) == ("confident", "Done")


def reading(answer, probability):
    return Reading(ProbeKind.BOX, ["{", answer, "}\n"], [0, math.log(probability), 0], True, 12)


def test_an_answer_that_keeps_coming_may_be_less_sure():
    def kept(*answers):
        rule = ExitRule(0.99)
        return [rule.keeps(reading(answer, 0.97), 1000) for answer in answers]

    assert kept("1", "1", "1") == [False, False, True]
    assert kept("1", "2", "1", "2") == [False] * 4
    assert ExitRule(0.96).keeps(reading("1", 0.97), 1000)


def test_hesitating_to_close_counts_only_in_a_longer_thought():
    hesitant = Reading(ProbeKind.BOX, ["{", "1", "}\n"], [0, 0, math.log(0.7)], True, 12)
    assert [ExitRule(0.99).keeps(hesitant, length) for length in (500, 5000)] == [True, False]


def test_a_threshold_of_one_is_never_reached():
    assert not ExitRule(1).keeps(reading("1", 1), 1000)


@pytest.mark.parametrize("probe", [UNSURE, tuple(words(20, "x"))])
@pytest.mark.parametrize("length", [3000, 20_000])
def test_probes_take_a_twentieth_of_a_long_thought_at_most(probe, length):
    places = think(toy().turn("auto"), whole(length), [probe] * length)
    cost = len(places) * (len(ASKED) + len(probe) + 1)
    assert 0.03 * length < cost <= 0.05 * length


def test_a_thought_without_paragraphs_takes_few_legs_and_no_probe():
    stage, legs = toy().turn("auto"), 0
    pieces = iter(["<think>", *words(20_000), "</think>", "Fine", EOS])
    while stage.next() is not None and stage.leg:
        assert not stage.leg.aside
        legs += 1
        stage.says(*stage.bounded(pieces))
    assert (stage.answer, legs < 12) == ("Fine", True)


def test_scarce_probes_are_spread_over_a_long_thought():
    stage, pieces, places = toy().turn("auto"), iter(whole(20_000)), set()
    while stage.turn.allow(10 - len(places)) or (stage.next() is not None and stage.leg):
        if stage.leg.aside:
            places.add(stage.turn.thought_tokens)
            is_a_box = stage.turn.phase.probe.kind is ProbeKind.BOX
            stage.answers_probe(*(UNSURE if is_a_box else ["\\boxed"]))
        else:
            stage.says(*stage.bounded(pieces))
    assert (len(places), min(places), max(places) > 10_000) == (10, 40, True)


def test_no_probe_comes_before_the_floor():
    stage = toy().turn("auto", thinkcap={"min_tokens": 1000})
    assert think(stage, whole(5000), [SURE]) == [1000]


def test_a_cut_during_a_probe_takes_effect_after_it():
    stage, pieces = toy().turn("auto"), iter(whole(5000))
    while stage.next() is not None and not stage.leg.aside:
        stage.says(*stage.bounded(pieces))
    assert stage.turn.may_think
    stage.turn.cut("request")
    stage.answers_probe("\\boxed")
    assert (stage.next(), stage.turn.ended_by) == ("\n\nTime.\n</think>\n\n", "request")


@given(
    st.integers(200, 1500),
    st.integers(3, 300),
    st.lists(st.lists(st.sampled_from([*SURE, "\n\n", EOS, "<think>", b"\xf0"]), max_size=5)),
    st.booleans(),
)
def test_whatever_probes_say_the_budget_holds_and_there_is_an_answer(budget, length, probes, sure):
    stage = toy().turn(budget, thinkcap={"confidence": True})
    think(stage, ["<think>", *paragraphs(2000, length)], [*probes, *[SURE] * sure])
    turn = stage.turn
    assert stage.answer == "Done"
    if turn.ended_by == "confident":
        assert (turn.thought_tokens < budget, stage.thought.count(ASKED)) == (True, 1)
    else:
        assert (turn.thought_tokens, ASKED in stage.response) == (budget, False)


def test_every_family_exits(templates):
    by_family = {}
    for template in templates.values():
        if family := detect(template, toy_for(template).card.vocabulary.special_ids).family:
            by_family.setdefault(family.name, template)
    assert len(by_family) > 10
    for template in by_family.values():
        engine = toy_for(template)
        stage = engine.turn("auto", chat_template_kwargs={"enable_thinking": True})
        family, pieces = engine.profile.family, engine.card.vocabulary.pieces
        start = [pieces[token] for token in engine.encode(family.start_marker)]
        opened = stage.turn.phase.__class__.__name__ == "Thinking"
        thought = [*([] if opened else start), *paragraphs(400)]
        end = [pieces[token] for token in engine.encode(family.end_marker)]
        end = end if len(end) < LONGEST_BOX else [family.end_marker]  # The toy spells it in bytes.
        think(stage, thought, [("{42}", *end)], after=("Done", "<end of turn>"))
        assert (family.name, stage.turn.ended_by, stage.answer) == (
            family.name,
            "confident",
            "Done",
        )
        assert stage.thought.endswith("\\boxed{42}")


@pytest.mark.parametrize(
    ("heading", "boxes"),
    [
        (("\\boxed",), [280]),
        (("Ann writes", " $\\", "boxed"), [280]),
        (("```", "python\n\n"), []),
        (("Liebe", " Anna,\n\n"), []),
        (("The", " boxed"), []),
    ],
)
def test_only_a_model_that_would_box_its_answer_is_asked_for_a_box(heading, boxes):
    assert think(toy().turn("auto"), whole(2000), [SURE], heading=[heading]) == boxes


@pytest.mark.parametrize(
    ("task", "boxes"),
    [
        ("Write a function that sums the primes below 100.", []),
        ("What does this print?\n```\nprint(1)\n```", []),
        ("I am five. Could you explain what 0.999... is?", []),
        ("What is 6 times 7? Give me a short poem about it.", []),
        ("Let n be odd. Prove that n + 1 is even.", []),
        ("Why is 91 no prime?", []),
        ("Sum of 1 to 10 in C++", []),
        ("What is half of a third? Write your answer as a fraction.", [280]),
        ("What is 6 times 7? Solve it, and explain your reasoning.", [280]),
        ("The function f doubles. What is f(2)? Please reason step by step.", [280]),
        ("Ann can write 3 letters a day. How many does she write in a week?", [280]),
    ],
)
def test_a_request_for_code_or_prose_gets_no_box_even_then(task, boxes):
    stage = toy().turn("auto", messages=[{"role": "user", "content": task}])
    assert think(stage, whole(2000), [SURE]) == boxes


def test_once_it_boxes_only_the_box_decides():
    stage = toy().turn("auto", thinkcap={"loop": False})
    closing = [probing.GOES_ON] * 6 + [probing.CLOSES] * 99
    think(stage, probing.whole(probing.sentences(900)), [], closing=closing)
    assert stage.turn.ended_by == "model"


def test_a_thought_that_writes_code_is_left_alone():
    thought = whole(2000)
    thought[100] = "```c"
    assert think(toy().turn("auto"), thought, [SURE]) == []


@pytest.mark.parametrize(
    ("flags", "fields", "budget", "threshold"),
    [
        ("", {}, None, None),
        ("--budget AUTO", {}, 32_768, DEFAULT_CONFIDENCE),
        ("--budget auto --max-budget 900 --confidence 0.9", {}, 900, 0.9),
        ("--budget auto --confidence False", {}, 32_768, None),
        ("--budget auto", {"thinking_budget": 500}, 500, None),
        ("--budget auto", {"reasoning_effort": "low"}, 1024, DEFAULT_CONFIDENCE),
        ("--budget auto", {"thinkcap": {"confidence": False}}, 32_768, None),
        ("--budget auto --auto-limit 900", {}, 900, DEFAULT_CONFIDENCE),
        ("--budget auto --auto-limit 900", {"thinking_budget": 5000}, 5000, None),
        ("--budget 5000 --auto-limit 900 --confidence 0.9", {}, 5000, 0.9),
        ("--budget auto --max-budget 50000", {}, 32_768, DEFAULT_CONFIDENCE),
        ("--budget 100", {"thinking": {"budget_tokens": " Auto"}}, 32_768, DEFAULT_CONFIDENCE),
        ("--confidence false", {"reasoning_budget": "auto"}, 32_768, DEFAULT_CONFIDENCE),
        ("--confidence 0.9", {"reasoning_budget": 500}, 500, 0.9),
        ("--confidence 0.9", {"thinkcap": {"confidence": True}}, None, 0.9),
        ("--confidence true", {"thinkcap": {"confidence": "0.5"}}, None, 0.5),
        ("", {"thinkcap": {"confidence": 1}}, None, 1),
        ("", {"thinkcap": {"confidence": 0}}, None, 0),
    ],
)
def test_who_decides_on_the_exit(flags, fields, budget, threshold):
    request = chat.read({"messages": QUESTION, **fields}).requests[0]
    terms = terms_for(request, settings_from(*flags.split()), "any")
    assert (terms.budget, terms.confidence) == (budget, threshold)


def test_auto_does_not_reach_a_template_as_its_budget():
    body = {"messages": QUESTION, "chat_template_kwargs": {"thinking_budget": "auto"}}
    request = chat.read(body).requests[0]
    assert (request.thinking.auto, request.variables) == (True, {})


def test_a_wrong_threshold_is_named():
    with pytest.raises(SetupError, match="--confidence: it should be less than or equal to 1"):
        settings_from("--confidence", 95)
    with pytest.raises(Rejected, match=r"thinkcap\.confidence: it should be a valid number"):
        chat.read({"messages": QUESTION, "thinkcap": {"confidence": "very"}})
