"""A client that times out and tries again goes on from its abandoned thought."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.error import HTTPError

import pytest

from tests.support.cuts import CLOSING
from tests.support.engines import wait_for
from tests.support.keys import TEAM, key
from tests.support.retries import RETRY, abandon, thinking_spent
from tests.support.rig import QUESTION, settings_from
from tests.support.scripts import REPLY, endless, text, words
from tests.support.streams import opened, said
from thinkcap.commands.engines import open_service, prepare
from thinkcap_backends.leg import Leg
from thinkcap_backends.pool import lease

LONG = {"reasoning_budget": 2500}


def slow():
    """It is still thinking when a client that hangs up at once is noticed."""
    return endless() | {"ballast": 3000}


def thought_of(count):
    return " First." + text((words(3000) * (count // 3000 + 1))[: count - 2]) + CLOSING


@pytest.mark.parametrize(("first", "second"), [({}, RETRY), ({"Idempotency-Key": "é"},) * 2])
def test_a_retry_gets_the_whole_thought_and_no_token_is_thought_twice(serve, first, second):
    proxy = serve(slow())
    assert 0 < abandon(proxy, first, **LONG) < 2500
    with opened(proxy.url, second, **LONG) as response:
        assert said(response.read().decode()) == (thought_of(2500), REPLY)
    wait_for(lambda: not proxy.running)
    assert thinking_spent(proxy) == 2500
    assert proxy.recent[-1].outcome.timings["predicted_n"] < 2500


async def test_an_old_server_survives_a_retry_with_exactly_what_its_slot_holds(llama_server):
    settings = settings_from("--upstream", llama_server(endless(), build="b9222").url)
    async with open_service(settings, prepare(settings)) as service, service.pool.lease() as lease:

        async def made(leg):
            async with lease.seat(leg.ids) as seat:
                return [token async for tokens in seat.generate(leg) for token in tokens.ids]

        prompt = await lease.engine.tokenize(["Think about it<think>"])
        *held, last = await made(Leg(prompt, 20))
        assert await made(Leg(prompt + held, 1, resumes=True)) == [last]


def test_a_thought_outlasts_a_retry_that_finds_no_engine(serve_one, monkeypatch):
    monkeypatch.setattr(lease, "COMEBACK_SECONDS", 0.1)
    proxy = serve_one(slow())
    abandon(proxy, **LONG)
    proxy.upstream.kill()
    wait_for(lambda: not proxy.pool.ready)
    with pytest.raises(HTTPError, match="502"), opened(proxy.url, RETRY, **LONG):
        pass
    proxy.upstream.start()
    wait_for(lambda: proxy.pool.ready)
    with opened(proxy.url, RETRY, **LONG) as response:
        assert said(response.read().decode()) == (thought_of(2500), REPLY)
    wait_for(lambda: not proxy.running)
    assert thinking_spent(proxy) == 2500


def test_the_deadline_stands_still_until_the_retry(serve_one):
    proxy = serve_one(slow(), "--deadline", 1, "--no-loop", context=65_536)
    before = abandon(proxy)
    time.sleep(1)
    with opened(proxy.url, RETRY) as response:
        response.read()
    wait_for(lambda: not proxy.running)
    outcome = proxy.recent[-1].outcome
    assert (outcome.ended_by, outcome.reasoning_tokens - outcome.overrun > before + 1) == (
        "deadline",
        True,
    )


def test_each_choice_goes_on_and_its_schema_still_holds(serve_one):
    proxy, fields = serve_one(slow(), slots=2), LONG | {"n": 2, "json_schema": {"const": 7}}
    abandon(proxy, **fields)
    with opened(proxy.url, RETRY, **fields) as response:
        events = response.read().decode().split("\n\n")
    for index in (0, 1):
        own = "\n".join(event for event in events if f'"index":{index},' in event)
        assert said(own) == (thought_of(2500), "7")
    wait_for(lambda: not proxy.running)
    assert thinking_spent(proxy) == 5000


@pytest.mark.parametrize(
    ("headers", "fields"),
    [
        (key("bob"), {}),
        (key("bob") | {"X-Stainless-Retry-Count": "0"}, {}),
        (key("bob") | {"Idempotency-Key": "another"}, {}),
        (key("bob") | RETRY, {"seed": 1}),
        (key("root") | RETRY, {}),
    ],
)
def test_a_plain_repeat_another_body_or_another_key_thinks_afresh(
    serve_one, config, headers, fields
):
    proxy = serve_one(slow(), *config(TEAM))
    before = abandon(proxy, key("bob"), **LONG)
    with opened(proxy.url, headers, **LONG, **fields) as response:
        response.read()
    wait_for(lambda: not proxy.running)
    assert thinking_spent(proxy) == before + 2500


@pytest.mark.parametrize("dialect", ["chat", "responses", "messages"])
def test_the_official_clients_with_a_short_timeout(serve_one, dialect):
    proxy = serve_one(slow(), "--no-loop", context=65_536)
    client = proxy.anthropic if dialect == "messages" else proxy.openai
    client = client.with_options(timeout=0.5, max_retries=8)
    create, fields = {
        "chat": lambda: (client.chat.completions.create, {"messages": QUESTION}),
        "responses": lambda: (client.responses.create, {"input": QUESTION}),
        "messages": lambda: (
            client.messages.create,
            {"messages": QUESTION, "max_tokens": 60_000, "thinking": {"type": "adaptive"}},
        ),
    }[dialect]()

    def cut_a_retry():
        """One may time out before the cut reaches it, and then the next one is cut."""
        retries = (run for run in proxy.running if run.inherited.thinking)
        return [run for run in retries if proxy.answer_now(run.id)["success"]]

    with ThreadPoolExecutor() as background:
        reply = background.submit(create, model="any", **fields)
        [retry] = wait_for(cut_a_retry)
        whole = reply.result().model_dump_json()
    wait_for(lambda: not proxy.running)
    outcome = proxy.recent[-1].outcome
    assert thinking_spent(proxy) == outcome.reasoning_tokens >= retry.inherited.thinking
    assert json.dumps(thought_of(outcome.reasoning_tokens)) in whole
    assert REPLY in whole
