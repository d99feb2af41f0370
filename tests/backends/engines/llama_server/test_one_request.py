"""On llama-server an ordinary turn is one request, and any other goes on by ids."""

import json

import pytest

from tests.support import scripts, workloads
from tests.support.cuts import CLOSING, assert_clean_cut
from tests.support.engines import wait_for
from tests.support.puppet import ATTENTION, EOS, HYBRID, MARKERS, TURN
from tests.support.scripts import (
    CALL,
    NOTE,
    REPLY,
    WEATHER,
    calls_weather,
    long_thought,
    text,
    thinks,
    words,
)
from tests.support.stories import OSLO
from thinkcap_backends.engines.llama_server import pacing

SAVE = {"type": "function", "function": {"name": "weather", "parameters": NOTE}}


@pytest.fixture
def qwen(templates):
    """A puppet whose prompt opens the thinking."""

    def script(*reply, thought=None, arch=HYBRID):
        chain = ["\n", *(thought or words(300)), "</think>", "\n\n", *reply, EOS]
        return {"chains": [chain], "template": templates["Qwen3.5-4B"], "arch": arch}

    return script


def in_one_request(proxy, *budget, **fields):
    """By the server's own log, apart from a primer, which makes one token."""

    def requests():
        times = [line for line in proxy.upstream.log.splitlines() if " eval time =" in line]
        made = [line for line in times if "prompt eval" not in line]
        return sum(int(line.partition("/")[2].split()[0]) > 1 for line in made)

    before = requests()
    result = proxy.stream(*budget, **fields)
    wait_for(lambda: requests() > before)
    assert (requests() - before, result.report.get("reread")) == (1, None)
    assert result.report["read"] in (0, None)
    return result


@pytest.mark.parametrize("arch", [HYBRID, ATTENTION])
@pytest.mark.parametrize("opened", [False, True], ids=["the model opens", "the prompt opens"])
def test_a_budget_or_the_reserve(serve_upstream, qwen, arch, opened):
    script = qwen("The", arch=arch) if opened else long_thought(300, arch=arch)
    script["chains"][0] = [piece for piece in script["chains"][0] if piece != EOS]
    proxy = serve_upstream(script)
    for budget in (1, 50):
        result = in_one_request(proxy, budget)
        assert_clean_cut(result, budget)
        assert result.thought == text(words(budget)) + CLOSING
    assert_clean_cut(in_one_request(proxy, max_tokens=400), 200, "reserve")
    assert in_one_request(proxy, 400).report["ended_by"] == "model"
    assert_clean_cut(in_one_request(proxy, 50, reasoning_budget_message=""), 50)


@pytest.mark.parametrize("choice", ["auto", "required"])
@pytest.mark.parametrize("budget", [0, 8, 100])
def test_a_call_is_held_to_its_schema(serve_upstream, choice, budget):
    script = calls_weather()
    script["chains"][0][script["chains"][0].index('"Oslo"}')] = '"Bern"}'
    proxy = serve_upstream(script)
    [(name, arguments)] = in_one_request(proxy, budget, tools=[WEATHER], tool_choice=choice).calls
    assert (name, json.loads(arguments)["city"] in ("Oslo", "Rome")) == ("weather", True)


@pytest.mark.parametrize("choice", ["auto", "required"])
def test_a_second_call_opens_with_the_same_token(serve_upstream, choice):
    script = {"chains": [[TURN, "<think>", " a", "</think>", "\n\n", *CALL, "\n", CALL[0]]]}
    result = serve_upstream(script).ask(5, tools=[WEATHER], tool_choice=choice, max_tokens=200)
    assert result.calls[:3] == OSLO * 3


def test_text_and_then_a_call_where_the_prompt_opens(serve_upstream, templates):
    script = workloads.script(templates["Qwen3.5-4B"], HYBRID, calls=True)
    chain = script["chains"][0]
    chain.insert(chain.index("<tool_call>"), "I will look.\n")
    result = in_one_request(serve_upstream(script), 20, tools=[WEATHER])
    assert (result.answer, result.calls, result.thinking) == ("I will look.", OSLO, 20)


def test_an_answer_under_a_schema(serve_upstream, qwen):
    proxy = serve_upstream(qwen('{"note": "', "fine", '"}'))
    for budget in (10, 400):
        assert in_one_request(proxy, budget, json_schema=NOTE).answer == '{"note": "fine"}'
    assert in_one_request(proxy, 10, json_schema={"enum": ["no"]}).answer == '"no"'


@pytest.mark.parametrize("family", ["gpt_oss", "muse"])
def test_a_channel_format(serve_upstream, templates, family):
    template = templates["muse-glimmer" if family == "muse" else "openai-gpt-oss-120b"]
    script = getattr(scripts, family)(template)
    script["markers"] += [" to", "=self", "=user", "analysis", "final"]
    result = in_one_request(serve_upstream(script), 64)
    assert (result.thinking, result.answer) == (64, REPLY)


def quoting(*pieces):
    """The answer quotes the very token that opens the thinking, and goes on past the budget."""
    rest = [*pieces[:1], "<think>", *words(40, "a"), *pieces[1:], EOS]
    chains = [[TURN, "<think>", *words(100), "</think>", "\n\n", rest[0], "<think>"]]
    return {"chains": chains, "trigger": pieces[0], "later": [rest]}


def test_an_opener_that_the_answer_quotes_brings_no_wrap_up(serve_upstream):
    proxy = serve_upstream(quoting("It begins with "))
    for budget in (10, 60):
        result = proxy.stream(budget)
        assert result.answer == "It begins with <think>" + text(words(40, "a"))
        assert (result.thinking, result.finish) == (budget, "stop")
    in_one_request(proxy, 60)  # The answer ends before the server's new count does.


def test_nor_does_one_inside_a_value(serve_upstream, templates):
    quoted = "<think>" + text(words(40, "a"))
    proxy = serve_upstream(quoting('{"note": "', '"}'))
    assert json.loads(proxy.stream(10, json_schema=NOTE).answer) == {"note": quoted}
    script = quoting('{"note": "', '"}}\n', "</tool_call>")
    script["chains"][0][-2:-2] = ["<tool_call>", '\n{"name": "weather", "arguments": ']
    [(_, arguments)] = serve_upstream(script).stream(10, tools=[SAVE]).calls
    assert json.loads(arguments) == {"note": quoted}


def test_a_value_may_quote_the_tokens_that_the_grammar_names(serve_upstream):
    opening = ["<tool_call>", '\n{"name": "weather", "arguments": {"note": "']
    later = [[opening[1], "</think>", " or ", "<tool_call>", '"}}\n', "</tool_call>", EOS]]
    script = thinks(words(9), then=opening, trigger=opening[1], later=later)
    proxy = serve_upstream(script)
    for choice in ("auto", "required"):
        [(_, arguments)] = in_one_request(proxy, 5, tools=[SAVE], tool_choice=choice).calls
        assert json.loads(arguments) == {"note": "</think> or <tool_call>"}


def test_a_second_block_shares_the_budget(serve_upstream):
    script = {"chains": [[TURN, "<think>", *words(5), "</think>", "\n\n", "<think>"]]}
    script |= {"trigger": " w4", "later": [["<think>", "\n", *words(50, "v")]]}
    script["later"] += [[" v4", " v5"], ["</think>", "\n\n"]]
    result = serve_upstream(script).ask(20, max_tokens=400)
    assert (result.thinking, result.report["ended_by"]) == (20, "budget")


def test_a_thought_whose_last_token_looks_like_the_wrap_ups_first(serve_upstream):
    script = {"chains": [[TURN, "<think>", " a", "\n\n", " b", " c", "</think>", "The"]]}
    result = in_one_request(serve_upstream(script), 2)
    assert (result.thought, result.thinking) == (" a\n\n" + CLOSING, 2)


def test_the_server_waits_for_a_token_that_is_text_by_itself(serve_upstream):
    thought = [" a", b"\xf0\x9f\x98", b"\x80", " b", " c"]
    result = in_one_request(serve_upstream(thinks(thought)), 3)
    assert (result.thought, result.thinking, result.answer) == (" a😀 b" + CLOSING, 4, REPLY)


def test_a_live_cut_inside_a_character(serve_one, qwen):
    """The grammar that opens the thinking cannot take the wrap-up there, and fails the request."""
    cycle = [b"\x98\x80%d\xf0\x9f" % n for n in range(400)]
    script = qwen("The", thought=[b"So \xf0\x9f", *cycle, b"\x98\x80."])
    script["chains"] = [
        script["chains"][0][:-4],
        ["</think>", "\n\n"],
        [b"\x98\x80.", b"So \xf0\x9f"],
    ]
    proxy = serve_one(script, "--no-loop", context=65_536)
    for _ in range(3):
        result = proxy.stream(on_thought=proxy.answer_now)
        assert (result.answer, result.report["ended_by"]) == (REPLY, "request")
        assert result.thought.endswith(CLOSING)


def test_a_live_cut_shows_no_half_of_a_character(serve_one):
    """Nine tokens in ten end inside one, and the control route forces the wrap-up even there."""
    cycle = [
        b"\x98\x80" * (n % 10 > 0) + b" %d" % n + b"\xf0\x9f" * (n % 10 < 9) for n in range(3000)
    ]
    script = {"chains": [[TURN, "<think>", *cycle, cycle[0]]]}
    proxy = serve_one(script, "--no-loop", context=65_536)
    for _ in range(5):
        result = proxy.stream(on_thought=proxy.answer_now)
        assert (result.answer, result.thought.endswith(CLOSING)) == (REPLY, True)
        assert ("\ufffd" in result.thought, "reread" in result.report) == (False, False)


def test_log_probabilities_are_those_of_the_models_own_tokens(serve_upstream, qwen):
    proxy = serve_upstream(qwen("Yes", "!"))
    choice = proxy.create(3, logprobs=True).choices[0]
    written = "".join(entry.token for entry in choice.logprobs.content)
    assert written.startswith(text(words(3)) + "\n\nYes!")


def test_a_lone_long_thought_is_split_and_one_with_tools_is_not(serve_one, monkeypatch):
    monkeypatch.setattr(pacing, "LONGEST_WHOLE", 500)
    proxy = serve_one(calls_weather(2000) | {"markers": MARKERS})
    assert proxy.ask(1000).report["read"] > 0
    assert in_one_request(proxy, 1000, tools=[WEATHER]).calls == OSLO


def test_with_no_control_route_a_live_cut_waits_for_an_ending_that_is_near(serve_on, monkeypatch):
    monkeypatch.setattr(pacing, "_WORTH_WAITING_SECONDS", 3)
    proxy = serve_on("b9222", long_thought(), context=131_072)
    result = in_one_request(proxy, 600, thinkcap={"deadline": 0.001})
    assert (result.thinking, result.report["ended_by"], result.answer) == (600, "deadline", REPLY)
