"""Engines that are late, die or stall, and clients that are slow."""

import asyncio
import json
import os
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import openai
import psutil
import pytest
from aiohttp import web

from tests.support import engines
from tests.support.engines import wait_for
from tests.support.faults import assert_whole, worker
from tests.support.needs import need
from tests.support.puppet import TEMPLATE, TURN
from tests.support.rig import QUESTION, Proxy
from tests.support.scripts import REPLY, endless, long_thought, muse, words
from thinkcap_backends.engines.server import UpstreamOptions
from thinkcap_backends.engines.upstream import Upstream
from thinkcap_backends.errors import EngineLost, Loading
from thinkcap_backends.net.http import Http
from thinkcap_backends.pool import lease, pool
from thinkcap_backends.text.tokenizer_files import TokenizerFiles


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(lease, "COMEBACK_SECONDS", 0.3)


@pytest.fixture
def pair(llama_server, enter):
    def start(script, *flags):
        servers = [llama_server(script), llama_server(script)]
        proxy = enter(Proxy(*(x for server in servers for x in ("--upstream", server.url)), *flags))
        wait_for(lambda: all(member.problem is None for member in proxy.pool.members))
        return proxy, servers

    return start


def test_it_starts_before_its_upstream_and_follows_it(model, enter):
    binary = need(engines.server_binary("current"), "llama-server")
    server = engines.LlamaServer(binary, model(long_thought(3)))
    proxy = enter(Proxy("--upstream", server.url))
    reply = proxy.chat(stream=True)
    assert (reply.status, server.url in reply.text) == (502, True)
    assert (proxy.get("/health").status, proxy.get("/ready").status) == (200, 503)
    with server:
        wait_for(lambda: proxy.get("/ready").status == 200)
        assert proxy.ask().answer == REPLY
    wait_for(lambda: proxy.get("/ready").status == 503)


async def test_a_loading_upstream_is_waited_for_within_a_limit(model, unused_tcp_port):
    """A puppet loads too quickly to show this, so a fake says that it is loading."""
    asked = []

    async def loading(request):
        asked.append(request.path)
        return web.json_response({"error": {"message": "Loading model"}}, status=503)

    runner = web.ServerRunner(web.Server(loading))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", unused_tcp_port).start()
    upstream = Upstream(
        f"http://127.0.0.1:{unused_tcp_port}", UpstreamOptions(TokenizerFiles(None, None))
    )
    with pytest.raises(Loading, match="Loading model"):
        async with pool.Pool([upstream], load_seconds=0.5).lease():
            pass
    assert len(asked) > 1
    await upstream.close()
    await runner.cleanup()


async def test_a_long_prefill_is_not_a_stall_but_silence_after_a_token_is(unused_tcp_port):
    async def slow(request):
        response = web.StreamResponse()
        await response.prepare(request)
        for event in ({"prompt_progress": {}}, {"tokens": [1]}, {"tokens": [2]}):
            await asyncio.sleep(0.3)
            await response.write(b"data: %b\n\n" % json.dumps(event).encode())
        return response

    runner = web.ServerRunner(web.Server(slow, handler_cancellation=True))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", unused_tcp_port).start()
    http, seen = Http(f"http://127.0.0.1:{unused_tcp_port}", None, stall_seconds=0.05), []
    with pytest.raises(EngineLost, match="stalled"):
        async for events in http.events("/", {}, patience=30):
            seen += events
    assert seen == [{"prompt_progress": {}}, {"tokens": [1]}]
    await http.close()
    await runner.cleanup()


@pytest.mark.parametrize("refusals", [2, 1000])
def test_a_server_that_turns_legs_away_is_asked_a_few_times(serve_one, monkeypatch, refusals):
    proxy, send, asked = serve_one(long_thought(30)), Http._send, []
    proxy.ask(5)

    async def with_a_full_queue(http, path, *rest):
        if "prompt" in (rest[0] or ()):
            asked.append(path)
            if len(asked) <= refusals:
                raise http._failure(503, {"message": "The request queue is full."})
        return await send(http, path, *rest)

    monkeypatch.setattr(Http, "_send", with_a_full_queue)
    monkeypatch.setattr(lease, "_PAUSES", (0, 0.01, 0.02))
    reply = proxy.chat(reasoning_budget=5)
    if refusals == 2:
        assert reply.json["choices"][0]["message"]["content"] == REPLY
    else:
        assert (reply.status, "queue is full" in reply.text, len(asked)) == (503, True, 4)


def test_a_turn_moves_to_another_upstream_with_no_gap_or_repeat(pair):
    proxy, servers = pair(long_thought())
    result = proxy.stream(4000, on_thought=lambda _: servers[0].kill())
    assert_whole(result)
    assert result.report["reread"] > 0
    servers[0].start()
    wait_for(lambda: proxy.pool.members[0].problem is None)


def test_a_turn_leaves_an_upstream_that_has_stalled(pair):
    proxy, servers = pair(long_thought(), "--stall-timeout", 1.5)
    assert_whole(
        proxy.stream(4000, on_thought=lambda _: servers[0].process.send_signal(signal.SIGSTOP))
    )


def test_a_turn_waits_for_its_upstream_to_come_back(serve_upstream):
    proxy = serve_upstream(long_thought())
    assert_whole(
        proxy.stream(4000, on_thought=lambda _: (proxy.upstream.kill(), proxy.upstream.start()))
    )


@pytest.mark.usefixtures("impatient")
def test_without_another_upstream_the_stream_ends_in_an_error(serve_one):
    proxy = serve_one(endless(), context=65_536)
    with pytest.raises(openai.APIError, match=proxy.upstream.url):
        proxy.stream(on_thought=lambda _: proxy.upstream.kill())


@pytest.mark.usefixtures("impatient")
@pytest.mark.parametrize("dialect", ["responses", "messages"])
def test_every_dialects_client_raises_on_an_error_event(serve_one, dialect):
    proxy = serve_one(endless(), context=65_536)
    if dialect == "responses":
        stream = proxy.openai.responses.create(model="x", input="Hi", stream=True)
    else:
        thinking = {"type": "adaptive"}  # Without it the model answers at once.
        stream = proxy.anthropic.messages.create(
            model="x", messages=QUESTION, max_tokens=60_000, thinking=thinking, stream=True
        )
    wait_for(lambda: any(run.thought_tokens for run in proxy.running))
    proxy.upstream.kill()
    with pytest.raises(Exception, match="lost the connection to upstream"):
        list(stream)


def test_an_answer_under_a_grammar_cannot_move(pair):
    cycle = words(50)
    proxy, servers = pair({"chains": [["\n\n", *cycle, cycle[0]]]})
    stream = proxy.create(0, stream=True, grammar="root ::= [^!]*")
    servers[0].kill()
    with pytest.raises(openai.APIError, match="grammar"):
        list(stream)


def test_an_upstream_that_comes_back_with_another_model(llama_server, enter, templates):
    first = llama_server(long_thought())
    proxy = enter(Proxy("--upstream", first.url))
    assert proxy.ask(9).thinking == 9
    first.kill()
    llama_server(muse(templates["muse-glimmer"]), port=first.port)
    assert_whole(proxy.ask(9), 9)


def test_new_conversations_spread_out_and_old_ones_return(pair):
    proxy, servers = pair(endless())
    busy = proxy.create(stream=True, messages=[{"role": "user", "content": "Other"}])
    proxy.ask(5)
    busy.close()
    wait_for(lambda: not proxy.running and not servers[0].busy)
    before = [server.tokens_read for server in servers]
    assert before[1] > 10  # the first was busy
    proxy.ask(5, messages=[*QUESTION, {"role": "assistant", "content": REPLY}, *QUESTION])
    assert servers[0].tokens_read == before[0]
    assert servers[1].tokens_read > before[1]


def test_the_embedded_engine_is_restarted_and_the_turn_goes_on(serve_on):
    proxy = serve_on("embedded", long_thought())
    assert_whole(proxy.stream(4900, on_thought=lambda _: worker().kill()), 4900)


def test_a_request_that_crashes_the_embedded_engine_twice_gets_an_error(serve_on):
    proxy = serve_on("embedded", endless(), context=65_536)

    def crash_twice(_):
        for _ in range(2):
            [run] = proxy.running
            legs = run.ledger.legs
            worker().kill()
            wait_for(lambda legs=legs, run=run: run.ledger.legs > legs or not proxy.running)

    with pytest.raises(openai.APIError, match="second time"):
        proxy.stream(on_thought=crash_twice)
    assert proxy.ask(5).answer == REPLY


@pytest.mark.parametrize("expression", [r'"\ud83d"', r'raise_exception("\ud83d")'])
def test_a_reply_that_the_embedded_engine_cannot_send_is_an_error(serve_on, expression):
    template = TEMPLATE + "{% if odd %}{{ " + expression + " }}{% endif %}"
    proxy = serve_on("embedded", long_thought(3, template=template))
    assert proxy.chat(chat_template_kwargs={"odd": True}).status == 400
    assert proxy.ask().answer == REPLY


def test_the_embedded_engine_never_outlives_the_proxy(model):
    with engines.thinkcap("--model", model(long_thought(3))) as proxy:
        [child] = psutil.Process(proxy.process.pid).children()
        proxy.kill()
        wait_for(lambda: not child.is_running() or child.status() == psutil.STATUS_ZOMBIE, 10)


def test_sigterm_makes_a_thinking_turn_answer(model):
    flags = ["--model", model(endless()), "--threads", 1, "--ctx-size", 0, "--shutdown-grace", 3]
    with engines.thinkcap(*flags) as proxy, ThreadPoolExecutor() as background:
        route = proxy.url + "/v1/chat/completions"
        reply = background.submit(engines.fetch, route, {"messages": QUESTION})
        wait_for(lambda: engines.fetch(proxy.url + "/thinkcap/state").json["running"])
        os.kill(proxy.process.pid, signal.SIGTERM)
        wait_for(lambda: engines.fetch(proxy.url + "/ready").status == 503)
        refused = engines.fetch(route, {"messages": QUESTION})
        assert (refused.status, refused.headers["Retry-After"]) == (503, "5")
        assert reply.result().json["choices"][0]["message"]["content"] == REPLY
        assert reply.result().json["thinkcap"]["ended_by"] == "shutdown"
        assert proxy.process.wait(10) == 0


@pytest.mark.parametrize(
    ("fields", "problem"), [({}, None), ({"logprobs": True}, "client_too_slow")]
)
def test_a_client_that_does_not_read_delays_no_one(serve_on, fields, problem):
    cycle = [word * 200 for word in words(1500)]  # far more than the sockets' buffers hold
    script = {"chains": [[TURN, "<think>", *cycle, cycle[0]]]}
    proxy = serve_on("embedded", script, "--slots", 1, context=32_768)
    body = json.dumps(
        {"messages": QUESTION, "stream": True, "thinking_budget": 12_000, **fields}
    ).encode()
    with socket.socket() as client:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        client.connect(("127.0.0.1", int(proxy.url.rpartition(":")[2])))
        head = (
            b"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"
        )
        client.sendall(head % len(body) + body)
        wait_for(lambda: proxy.running)
        assert proxy.ask(3).answer == REPLY
        assert proxy.recent[0].problem == problem


def test_turns_go_on_when_the_log_cannot_be_written(model, enter):
    serve = [sys.executable, "-m", "thinkcap", "serve", "--model", model(long_thought(3))]
    proxy = enter(engines.Process(["sh", "-c", 'exec "$@" 2>/dev/full', "sh", *serve], "/ready"))
    reply = engines.fetch(proxy.url + "/v1/chat/completions", {"messages": QUESTION, "top_k": 1})
    assert reply.json["choices"][0]["message"]["content"] == REPLY
