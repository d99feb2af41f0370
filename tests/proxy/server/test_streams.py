"""Resumable streams, with llama-server's header and routes."""

import gc

import pytest

from tests.support.cuts import CLOSING
from tests.support.engines import fetch, wait_for
from tests.support.keys import TEAM, key
from tests.support.scripts import REPLY, endless, long_thought, text, words
from tests.support.streams import ID, ROUTE, opened, said
from thinkcap.server import exchange
from thinkcap.server.recording import Recording


def look_up(url, headers=None):
    return fetch(url + "/v1/streams/lookup", {"conversation_ids": ["chat-1", "x"]}, headers).json


def test_a_dropped_stream_goes_on_and_is_resumed_from_any_byte(serve):
    proxy = serve(long_thought())
    with opened(proxy.url, reasoning_budget=3000) as response:
        begun = response.read(777).decode()
    rest = proxy.get(f"{ROUTE}&from=777").text
    assert said(begun + rest) == (text(words(3000)) + CLOSING, REPLY)
    assert proxy.get(ROUTE).text == begun + rest
    [found] = look_up(proxy.url)
    assert (found["is_done"], found["total_bytes"]) == (True, len(begun + rest))


def test_the_routes_answer_as_llama_servers_do(serve_one):
    proxy = serve_one(long_thought(5))

    def replies(url):
        with opened(url) as response:
            response.read()
        [found] = wait_for(lambda: [each for each in look_up(url) if each["is_done"]])
        targets = (ROUTE, f"{ROUTE}&from=", f"{ROUTE}&from=x", "/v1/stream", "/v1/stream?conv_id=x")
        statuses = [fetch(url + target).status for target in targets]
        statuses += [fetch(url + ROUTE, method=m).status for m in ("DELETE", "DELETE", "GET")]
        return {name: type(value) for name, value in found.items()}, statuses, look_up(url)

    assert replies(proxy.url) == replies(proxy.upstream.url)


def test_only_a_stop_or_a_new_stream_of_its_own_key_ends_it(serve_one, config):
    proxy = serve_one(endless(), *config(TEAM), context=65_536)
    for _ in range(2):
        with opened(proxy.url, ID | key("bob"), thinkcap={"loop": False}) as response:
            response.read(1)
    for other in (key("ann"), key("root")):
        assert (look_up(proxy.url, other), proxy.get(ROUTE, headers=other).status) == ([], 404)
        proxy.get(ROUTE, headers=other, method="DELETE")
    assert [found["is_done"] for found in look_up(proxy.url, key("bob"))] == [False]
    assert len(proxy.running) == 1
    proxy.get(ROUTE, headers=key("bob"), method="DELETE")
    wait_for(lambda: not proxy.running and not proxy.upstream.busy, 10)


def test_a_refusal_has_its_status_and_leaves_no_stream(serve_one):
    proxy = serve_one(long_thought(5))
    reply = proxy.chat(ID, stream=True, messages=[{"role": "user", "content": "x" * 9000}])
    assert (reply.status, look_up(proxy.url)) == (400, [])


def test_a_stream_too_large_to_keep_is_whole_for_its_reader_and_an_error_later(serve_one):
    proxy = serve_one(long_thought(), "--keep-mb", 0.1)
    reply = proxy.chat(ID, stream=True, reasoning_budget=4000, logprobs=True, top_logprobs=1)
    assert said(reply.text) == (text(words(4000)) + CLOSING, REPLY)
    assert proxy.get(ROUTE).status == 404


@pytest.mark.parametrize("flag", ["--keep-seconds", "--keep-mb"])
def test_with_nothing_kept_a_hang_up_stops_the_engine(serve_one, flag):
    proxy = serve_one(endless(), flag, 0, context=65_536)
    with opened(proxy.url, thinkcap={"loop": False}) as response:
        response.read(1)
    wait_for(lambda: not proxy.running, 5)
    assert proxy.recent[-1].problem == "abandoned"


def test_a_new_stream_takes_the_old_ones_place_in_a_full_queue(serve_one):
    proxy = serve_one(endless(), "--max-queue", 0, "--no-loop", context=65_536)
    for _ in range(2):
        with opened(proxy.url) as response:
            assert response.read(5) == b"data:"


def test_a_stream_that_nobody_reads_gets_no_pings(serve_one, monkeypatch):
    monkeypatch.setattr(exchange, "PING_SECONDS", 0.01)
    proxy = serve_one(long_thought())
    name = proxy.post("/v1/responses", {"input": "Hi", "background": True}).json["id"]
    wait_for(lambda: not proxy.running)
    events = proxy.get(f"/v1/responses/{name}?stream=true").events
    assert [event["type"] for event in events].count("response.in_progress") == 1


def test_what_the_store_does_not_count_is_freed_at_once(serve_one):
    def alive(kind):
        return sum(type(each) is kind for each in gc.get_objects())

    proxy = serve_one(endless(), "--no-loop", context=65_536)
    gc.collect()
    before = alive(Recording), alive(exchange.Exchange)
    name = proxy.post("/v1/responses", {"input": "Hi", "background": True}).json["id"]
    proxy.post(f"/v1/responses/{name}/cancel", {})
    gc.disable()
    try:
        wait_for(lambda: alive(exchange.Exchange) == before[1], 10)
        proxy.get(f"/v1/responses/{name}", method="DELETE")
        wait_for(lambda: alive(Recording) == before[0], 10)
    finally:
        gc.enable()
