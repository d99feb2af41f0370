"""Several clients at once on the embedded engine."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import engines
from tests.support.engines import wait_for
from tests.support.faults import assert_whole, worker
from tests.support.keys import key
from tests.support.puppet import ATTENTION, HYBRID, SLIDING
from tests.support.scripts import REPLY, endless, long_thought
from thinkcap.commands.cli import main
from thinkcap_backends.engines.embedded.child import Child

ARCHS = pytest.mark.parametrize("arch", [HYBRID, SLIDING, ATTENTION])
PRIORITIES = """
[keys.low]
key = "low-secret"
priority = "low"
[keys.high]
key = "high-secret"
priority = "high"
"""


@pytest.fixture
def clients():
    with ThreadPoolExecutor(8) as pool:
        yield pool


def says(content):
    return [{"role": "user", "content": content}]


def thinking(proxy, least=1):
    return [run for run in proxy.running if run.thought_tokens >= least]


def answer_of(reply):
    return reply.json["choices"][0]["message"]["content"]


def test_a_greeting_does_not_wait_for_anothers_thought(serve_on, clients):
    proxy = serve_on("embedded", endless(), context=131_072)
    long = clients.submit(proxy.ask)
    [run] = wait_for(lambda: thinking(proxy))
    assert (proxy.ask(0, messages=says("Hi")).answer, run.turn.may_think) == (REPLY, True)
    proxy.answer_now(run.id)
    assert (long.result().answer, long.result().report.get("reread")) == (REPLY, None)


@pytest.mark.parametrize(("flags", "slots"), [((), 4), (("--slots", 2), 2)])
def test_as_many_turns_run_as_there_are_slots(serve_on, clients, flags, slots):
    proxy = serve_on("embedded", endless(), *flags, context=131_072)
    replies = [clients.submit(proxy.ask) for _ in range(5)]
    wait_for(lambda: len(proxy.running) == 5 and len(thinking(proxy, 50)) == slots)
    assert sum(run.waiting for run in proxy.running) == 5 - slots
    for run in proxy.running:
        proxy.answer_now(run.id)
    assert [reply.result().answer for reply in replies] == [REPLY] * 5


@ARCHS
def test_choices_read_their_prompt_once(serve_on, monkeypatch, arch):
    proxy, read, output = serve_on("embedded", long_thought(20, arch=arch)), [], Child.output

    async def counting(child, channel):
        messages = await output(child, channel)
        read.extend(m["report"]["read"] for m in messages if isinstance(m, dict) and "report" in m)
        return messages

    monkeypatch.setattr(Child, "output", counting)
    reply = proxy.create(n=4, messages=says("abc" * 1000))
    assert [choice.message.content for choice in reply.choices] == [REPLY] * 4
    assert sum(read) <= reply.usage.prompt_tokens + 3 * 4


@ARCHS
def test_turns_that_outgrow_the_context_keep_their_budgets(serve_on, clients, arch):
    proxy = serve_on("embedded", long_thought(arch=arch), context=2048)
    for result in clients.map(lambda n: proxy.ask(900, messages=says(f"{n}" * 200)), range(5)):
        assert_whole(result, 900)
        assert not {"reread", "warning"} & result.report.keys()


def test_a_turn_that_had_to_be_read_again_says_why(serve_on, clients):
    proxy = serve_on("embedded", long_thought(), "--cache-ram", 0, context=4096)
    results = list(clients.map(lambda n: proxy.ask(3000, messages=says(f"{n}")), range(2)))
    for result in results:
        assert_whole(result, 3000)
    [report] = (result.report for result in results if "reread" in result.report)
    assert "--cache-ram" in report["warning"]


def test_a_higher_priority_gets_the_cells_at_once(serve_on, config, clients):
    proxy = serve_on("embedded", endless(), *config(PRIORITIES), context=16_384)
    low = clients.submit(proxy.chat, key("low"), messages=says("a" * 8200), top_k=1)
    [run] = wait_for(lambda: thinking(proxy))
    high = proxy.chat(key("high"), messages=says("b" * 8200), reasoning_budget_tokens=0)
    assert (high.status, run.turn.may_think) == (200, True)
    proxy.post(
        "/v1/chat/completions/control",
        {"id": run.id, "action": "reasoning_end"},
        headers=key("low"),
    )
    assert (answer_of(low.result()), low.result().json["thinkcap"].get("reread")) == (REPLY, None)


def test_max_wait_helps_a_turn_that_waits_for_cells(serve_on, clients):
    proxy = serve_on("embedded", endless(), "--max-wait", 0.01, context=16_384)
    first = clients.submit(proxy.ask, messages=says("a" * 8200))
    wait_for(lambda: thinking(proxy))
    assert proxy.ask(0, messages=says("b" * 8200)).answer == REPLY
    assert first.result().report["ended_by"] == "load"


def test_a_crash_loses_no_turn(serve_on, clients):
    proxy = serve_on("embedded", long_thought(), context=16_384)
    replies = [clients.submit(proxy.ask, 2000) for _ in range(4)]
    wait_for(lambda: len(thinking(proxy)) == 4)
    worker().kill()
    for reply in replies:
        assert_whole(reply.result(), 2000)


def test_a_request_that_crashes_the_engine_each_time_fails_alone(serve_on, clients, monkeypatch):
    proxy, send = serve_on("embedded", long_thought(), context=16_384), Child.send

    def crashing(child, operation, **arguments):
        if child.alive and "1234567" in json.dumps(arguments.get("legs")):
            worker().kill()
        send(child, operation, **arguments)

    monkeypatch.setattr(Child, "send", crashing)
    replies = [clients.submit(proxy.ask, 2000) for _ in range(3)]
    wait_for(lambda: len(thinking(proxy)) == 3)
    assert "second time" in proxy.chat(top_k=1234567).json["error"]["message"]
    for reply in replies:
        assert_whole(reply.result(), 2000)


def test_what_it_does_not_do_is_said(model, tmp_path, capsys):
    flags = "--model", model(long_thought(3)), "--tokenizer", "x", "--shared-context", "--slots", 2
    with engines.thinkcap(*flags) as proxy:
        embeddings = engines.fetch(proxy.url + "/v1/embeddings", {"input": "Hi"})
        assert "<title>thinkcap" in engines.fetch(proxy.url + "/").text
        [line] = wait_for(lambda: [x for x in proxy.log.splitlines() if "no effect on this" in x])
    assert json.loads(line)["settings"] == ["--tokenizer", "--shared-context"]
    assert main(["serve", "--port", "0", "--model", str(tmp_path)]) == 1
    for message in (embeddings.json["error"]["message"], capsys.readouterr().err):
        assert all(word in message for word in ("router", "Ollama", "--upstream"))


def test_its_settings_are_named_as_unused_in_front_of_an_upstream(llama_server):
    flags = "--upstream", llama_server(long_thought(3)).url, "--slots", 4, "--threads", 2
    with engines.thinkcap(*flags) as proxy:
        [line] = wait_for(lambda: [x for x in proxy.log.splitlines() if "no effect on this" in x])
    assert json.loads(line)["settings"] == ["--threads", "--slots"]
