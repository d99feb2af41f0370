"""What holds on vLLM, SGLang and Ollama alike."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.servers.launch import CONTEXT
from tests.servers.schemas import FORMAT, is_a_verdict, letters
from tests.servers.scripts import QUITS, SIGN, SPLIT, THOUGHT
from tests.support.cuts import CLOSING
from tests.support.engines import wait_for
from tests.support.retries import RETRY, abandon, thinking_spent
from tests.support.scripts import REPLY, WEATHER, text
from tests.support.streams import ROUTE, opened, said
from thinkcap.commands.cli import main

CALLING = [{"role": "user", "content": f"What is the weather? {SIGN}"}]
OSLO = "weather", '{"city": "Oslo"}'


@pytest.mark.parametrize("budget", [1, 64, 256])
def test_the_budget_is_exact_and_an_answer_follows(proxy, budget):
    result = proxy.stream(budget)
    assert (result.thought, result.answer) == (text(THOUGHT[:budget]) + CLOSING, REPLY)
    assert (result.thinking, result.finish) == (budget, "stop")
    assert not {"reread", "warning"} & result.report.keys()


def test_a_dropped_stream_is_resumed(proxy):
    with opened(proxy.url, reasoning_budget=200) as response:
        begun = response.read(100).decode()
    assert said(begun + proxy.get(f"{ROUTE}&from=100").text) == (
        text(THOUGHT[:200]) + CLOSING,
        REPLY,
    )


def test_a_retry_goes_on(proxy):
    abandon(proxy, reasoning_budget=256)
    with opened(proxy.url, RETRY, reasoning_budget=256) as response:
        assert said(response.read().decode()) == (text(THOUGHT[:256]) + CLOSING, REPLY)
    wait_for(lambda: not proxy.running)
    assert thinking_spent(proxy) == 256


def test_a_budget_of_zero_skips_the_thinking(proxy):
    result = proxy.ask(0)
    assert (result.thought, result.answer, result.thinking) == ("", REPLY, 0)


def test_a_thought_that_ends_by_itself_is_left_whole(proxy):
    result = proxy.stream()
    assert (result.thought, result.answer) == (text(THOUGHT), REPLY)
    assert result.report["ended_by"] == "model"


def test_a_cut_leaves_no_half_of_a_character(proxy):
    result = proxy.ask(SPLIT + 1)
    assert "\ufffd" not in result.thought
    assert (abs(result.thinking - SPLIT - 1) <= 1, result.answer) == (True, REPLY)


def test_a_small_max_tokens_still_gets_an_answer(proxy):
    result = proxy.ask(5000, max_tokens=200)
    assert (result.answer, result.finish, result.report["ended_by"]) == (REPLY, "stop", "reserve")
    assert result.usage.completion_tokens <= 200


def test_a_model_that_stops_in_mid_thought_still_answers(proxy):
    begun = {"role": "assistant", "reasoning_content": QUITS}
    messages = [{"role": "user", "content": "Go"}, begun]
    result = proxy.ask(messages=messages, continue_final_message="reasoning_content")
    assert (result.thought, result.answer, result.report["ended_by"]) == (" so", REPLY, "eos")


def test_a_deadline_cuts_a_running_thought(proxy):
    result = proxy.stream(thinkcap={"deadline": 0.001})
    assert (result.report["ended_by"], result.answer) == ("deadline", REPLY)
    assert "reread" not in result.report


@pytest.mark.parametrize("budget", [0, 30, None])
def test_a_schema_is_kept(proxy, budget):
    result = proxy.stream(budget, response_format=FORMAT)
    assert (is_a_verdict(result.answer), result.finish) == (True, "stop")
    assert not {"reread", "warning"} & result.report.keys()


def test_a_tool_loop(proxy):
    first = proxy.create(30, messages=CALLING, tools=[WEATHER]).choices[0]
    [call] = first.message.tool_calls
    assert (call.function.name, call.function.arguments) == OSLO
    assert (first.finish_reason, first.message.content or "") == ("tool_calls", "")
    result = {"role": "tool", "tool_call_id": call.id, "content": "Rain"}
    messages = [*CALLING, first.message.model_dump(exclude_none=True), result]
    second = proxy.ask(30, messages=messages, tools=[WEATHER])
    assert (second.thinking, second.calls, second.report.get("warning")) == (30, [OSLO], None)


def test_a_named_tool_is_called_by_a_model_that_would_rather_answer(proxy):
    named = {"type": "function", "function": {"name": "weather"}}
    closed = json.loads(json.dumps(WEATHER))
    closed["function"]["parameters"]["additionalProperties"] = False
    result = proxy.ask(30, tools=[closed], tool_choice=named)
    [(name, arguments)] = result.calls
    assert (name, json.loads(arguments)["city"] in ("Oslo", "Rome")) == ("weather", True)


def test_with_tools_and_a_schema_the_model_chooses(proxy):
    both = {"tools": [WEATHER], "response_format": FORMAT}
    assert proxy.ask(30, messages=CALLING, **both).calls == [OSLO]
    other = proxy.ask(30, **both)
    assert other.calls or is_a_verdict(other.answer)


def test_more_stop_strings_than_the_server_takes(proxy):
    result = proxy.ask(5, stop=["a1", "b2", "c3", "d4", "e5", " is"])
    assert (result.answer, result.finish) == ("The answer", "stop")


def test_logprobs_come_in_openais_form(proxy):
    choice = proxy.create(3, logprobs=True, top_logprobs=2).choices[0]
    [entry] = [entry for entry in choice.logprobs.content if entry.token == " 42"]
    assert (entry.bytes, round(entry.logprob, 2)) == (list(b" 42"), 0)
    assert [other.token == " 42" for other in entry.top_logprobs] == [True, False]


def test_a_field_that_cannot_be_honoured_is_named(proxy):
    result = proxy.ask(3, dry_multiplier=0.8, xtc_probability=0, top_k=0, user="ann")
    assert (result.answer, result.report["warning"]) == (
        REPLY,
        "this engine cannot honour dry_multiplier",
    )


def test_a_seeded_request_repeats(proxy):
    def said(seed):
        return proxy.ask(5, temperature=2, top_k=50, seed=seed, response_format=letters(40)).answer

    assert said(1) == said(1) != said(2)


def test_a_prompt_that_is_too_long_is_refused_and_not_truncated(proxy):
    reply = proxy.chat(messages=[{"role": "user", "content": "x" * CONTEXT}])
    assert (reply.status, reply.json["error"]["code"]) == (400, "context_length_exceeded")


def test_a_turn_may_fill_the_context(proxy):
    result = proxy.ask(messages=[{"role": "user", "content": "x" * (CONTEXT - 300)}])
    assert (result.answer, result.report["ended_by"]) == (REPLY, "reserve")


def test_many_clients_each_get_their_own_budget(proxy):
    def ask(budget):
        return proxy.stream(budget, messages=[{"role": "user", "content": f"Number {budget}"}])

    with ThreadPoolExecutor(16) as clients:
        results = list(clients.map(ask, range(1, 17)))
    assert [(r.thinking, r.answer) for r in results] == [(n, REPLY) for n in range(1, 17)]


def test_anthropics_client(proxy):
    reply = proxy.anthropic.messages.create(
        model="any",
        max_tokens=2000,
        messages=[{"role": "user", "content": "Go"}],
        thinking={"type": "enabled", "budget_tokens": 20},
        extra_body={"temperature": 0},
    )
    thinking, answer = reply.content
    assert (thinking.thinking, answer.text) == (text(THOUGHT[:20]) + CLOSING, REPLY)


def test_native_mode_goes_to_the_servers_own_chat_route(proxy, before):
    result = before(proxy.upstream, "--mode", "native").stream(0)
    assert (result.answer.strip(), result.report["mode"], result.finish) == (
        REPLY,
        "native",
        "stop",
    )
    assert result.usage.prompt_tokens > 0


def test_check_passes(proxy, capsys):
    assert main(["check", "--upstream", proxy.upstream.url]) == 0
    assert "Note" not in capsys.readouterr().out


def test_tune_runs(proxy, tmp_path):
    (tmp_path / "q.jsonl").write_text('{"prompt": "Six times seven?", "answer": "42"}\n')
    flags = ["--upstream", proxy.upstream.url, "--budgets", "8,32", "--out", str(tmp_path)]
    assert main(["tune", str(tmp_path / "q.jsonl"), *flags]) == 0
    assert len((tmp_path / "scores.jsonl").read_text().splitlines()) == 3
