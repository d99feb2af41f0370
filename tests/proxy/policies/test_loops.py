"""A loop is found within a few repeats, and honest work is left alone."""

import random
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.paths import ROOT
from tests.support.puppet import EOS, TURN
from tests.support.scripts import CALL, REPLY, WEATHER, thinks, words
from tests.support.toy import toy
from thinkcap.policies.counting import Counting
from thinkcap.policies.loop import SHORTEST_RUN, Loop

ALL = {"loop": "all"}


def fires_at(tokens):
    loop = Loop()
    return next((n for n, token in enumerate(tokens, 1) if loop.fires(token, 0)), None)


def tokens_of(text):
    """Cut finer than a real tokenizer would, which only makes an alarm likelier."""
    ids = {}
    return [ids.setdefault(piece, len(ids)) for piece in re.findall(r" ?[A-Za-z]+|\s+|.", text)]


@given(st.integers(1, 1000), st.integers(0, 500), st.sampled_from([2, 50_000]), st.integers(0, 9))
def test_any_period_is_found_within_a_few_repeats(period, lead, alphabet, seed):
    choose = random.Random(seed)
    passage = choose.choices(range(alphabet), k=period)
    found = fires_at([*range(60_000, 60_000 + lead), *passage * (SHORTEST_RUN // period + 20)])
    # A passage such as 0101 is itself a repetition, and its true period is the shorter one.
    shortest = next(n for n in range(1, period + 1) if passage[n:] + passage[:n] == passage)
    assert 0 <= found - lead - max(SHORTEST_RUN, 4 * shortest) < 16


HONEST = {
    "a table": "".join(f"| {n} | item | yes | 0.00 | none |\n" for n in range(500)),
    "a count": ", ".join(map(str, range(3000))),
    "a times table": "".join(f"{a} x {b} = {a * b}\n" for a in range(30) for b in range(30)),
    "a truth table": "".join(" ".join(f"{n:09b}") + "\n" for n in range(512)),
    "a matrix of zeros": "[0, 0, 0, 0, 0, 0, 0, 0, 0, 0],\n" * 10,
    "similar lines of code": "".join(
        f"    self.field_{n} = data.get('field_{n}', None)\n" for n in range(400)
    ),
    "a passage said three times": "".join(f"Step {n} holds. " for n in range(60)) * 3,
    "this project": "".join(p.read_text("utf-8") for p in sorted((ROOT / "tests").rglob("*.py"))),
}


@pytest.mark.parametrize("name", HONEST)
def test_honest_work_is_not_a_loop(name):
    assert fires_at(tokens_of(HONEST[name])) is None
    assert not counts(HONEST[name])


@pytest.mark.parametrize(
    "draft",
    ["[" + "0, " * 19 + "0],\n", "0 " * 19 + "0\n"],
)
def test_a_thought_may_draft_a_grid_of_zeros(draft):
    assert fires_at(tokens_of(draft * 20)) is None


def test_a_thought_may_draft_a_hundred_equal_lines():
    assert fires_at(tokens_of("I will not throw paper planes in class again.\n" * 100)) is None


def counts(text):
    engine = toy()
    policy = Counting(engine.card.vocabulary)
    return any(
        policy.fires(engine.id(piece), 0) for piece in re.findall(r" ?[A-Za-z]+|\s+|.", text)
    )


@pytest.mark.parametrize(
    "sentence",
    [
        "Wait, let me check step {} again. ",
        "Maybe the answer is {}, but I am not sure.\n\n",
        "让我再检查一下第{}步是否正确。",
    ],
)
def test_one_sentence_with_a_changing_number_is_a_loop(sentence):
    assert counts("".join(map(sentence.format, range(400))))
    assert not counts("".join(map(sentence.format, range(60))))


def test_a_counting_thought_is_cut_only_on_request(serve):
    proxy = serve(thinks([f" Does {n} divide it? It does not." for n in range(2, 3000)]))
    result = proxy.ask(2800)
    assert (result.report["ended_by"], "Does 1000 " in result.thought) == ("budget", True)
    result = proxy.ask(2800, thinkcap=ALL)
    assert (result.answer, result.report["ended_by"]) == (REPLY, "loop")


def test_an_answer_may_say_one_line_a_hundred_times():
    line = ["I", " will", " not", " throw", " paper", " planes", ".", "\n"]
    stage = toy().turn().play(["<think>", " a", "</think>", *line * 100, EOS])
    assert (stage.answer.strip(), stage.turn.finish) == (("".join(line) * 100).strip(), "stop")


def test_a_word_that_repeats_inside_a_string_of_the_answer(serve):
    proxy = serve(thinks(words(3), then=['{"note": "', "so", " very", " very"]))
    schema = {"type": "object", "properties": {"note": {"type": "string"}}}
    result = proxy.ask(json_schema=schema, max_tokens=3000, thinkcap=ALL)
    assert (result.finish, "repeating" in result.report["warning"]) == ("length", True)
    assert result.usage.completion_tokens < 900
    left_alone = proxy.ask(json_schema=schema, max_tokens=1500)
    assert left_alone.usage.completion_tokens == 1500


def test_a_loop_in_the_arguments_of_a_call():
    script = ["<think>", " a", "</think>", *CALL[:3], '"', *[" la"] * 2000]
    stage = toy().turn(tools=[WEATHER], thinkcap=ALL).play(script)
    assert (stage.turn.finish, stage.calls, bool(stage.turn.warning)) == ("length", [], True)
    assert stage.turn.completion_tokens < 900


def test_the_same_call_over_and_over(serve):
    proxy = serve({"chains": [[TURN, "<think>", " a", "</think>", *CALL, "\n", CALL[0]]]})
    for result in (ask(tools=[WEATHER], thinkcap=ALL) for ask in (proxy.ask, proxy.stream)):
        assert (len(result.calls), result.finish, result.answer) == (4, "tool_calls", "")
        assert "copies" in result.report["warning"]
    assert len(proxy.ask(tools=[WEATHER], max_tokens=100).calls) > 4


def calls_made(towns, **options):
    calls = [p for town in towns for p in (*CALL[:3], f'"{town}"}}', *CALL[4:], "\n")]
    stage = toy().turn(tools=[WEATHER], **options)
    stage.play(["<think>", " a", "</think>", *calls, EOS])
    assert stage.turn.warning is None
    return len(stage.calls)


@pytest.mark.parametrize("loop", [True, "all"])
def test_nothing_caps_the_number_of_different_calls(loop):
    assert calls_made([f"Town {n}" for n in range(70)], thinkcap={"loop": loop}) == 70


def test_the_same_call_may_be_made_five_times():
    assert calls_made(["Oslo"] * 5) == 5
