"""Keys, origins, limits and metrics."""

import re

import pytest

from tests.support.cuts import BY_LEGS
from tests.support.engines import wait_for
from tests.support.scripts import endless, long_thought, thinks, words

IN_A_CONTAINER = ["--host", "0.0.0.0"]
BROWSER = {"User-Agent": "Mozilla/5.0"}


def test_keys(serve_one):
    proxy = serve_one(long_thought(3), "--api-key", "one", "--api-key", "two")
    for headers, status in (
        ({}, 401),
        ({"Authorization": "Bearer three"}, 401),
        ({"Authorization": "Bearer é"}, 401),
        ({"Authorization": "bearer one"}, 200),
        ({"x-api-key": "two"}, 200),
    ):
        assert proxy.chat(headers=headers).status == status
    closed = ("/v1/models", "/metrics", "/thinkcap/state", "/props")
    assert {proxy.get(path).status for path in closed} == {401}
    assert {proxy.get(path).status for path in ("/health", "/ready", "/thinkcap")} == {200}


def test_one_key_cannot_steer_or_see_anothers_turns(serve_one):
    proxy = serve_one(endless(), "--api-key", "none", "--api-key", "other", context=65_536)
    mine, theirs = {"x-api-key": "none"}, {"x-api-key": "other"}
    with proxy.create(stream=True) as stream:
        response_id = next(stream).id
        assert not proxy.answer_now(response_id, headers=theirs)["success"]
        assert proxy.get("/thinkcap/state", headers=theirs).json["running"] == []
        assert proxy.get("/thinkcap/state", headers=mine).json["running"][0]["id"] == response_id
        assert proxy.answer_now(response_id, headers=mine)["success"]
        list(stream)
    assert proxy.get("/thinkcap/state", headers=theirs).json["recent"] == []


def test_web_origins(serve_one):
    proxy = serve_one(long_thought(3), "--allow-origin", "https://Good.example/")
    for origin in ("https://evil.example", "null", "http://127.0.0.1:1"):
        refusal = proxy.chat(headers={"Origin": origin})
        assert (refusal.status, f"--allow-origin {origin}" in refusal.text) == (403, True)
        assert "Access-Control-Allow-Origin" not in refusal.headers
    assert proxy.get("/props", headers={"Sec-Fetch-Site": "cross-site"}).status == 403
    assert proxy.chat(headers={"Origin": proxy.url}).status == 200
    good = {"Origin": "https://good.example", "Access-Control-Request-Headers": "authorization"}
    for reply in (
        proxy.chat(headers=good, stream=True),
        proxy.get("/v1/messages", headers=good, method="OPTIONS"),
    ):
        assert reply.status in (200, 204)
        assert reply.headers["Access-Control-Allow-Origin"] == "https://good.example"


@pytest.mark.parametrize(
    ("flags", "headers", "status"),
    [
        ([], BROWSER | {"Host": "rebound.example:8090"}, 403),
        ([], {"Host": "rebound.example", "Origin": "http://rebound.example"}, 403),
        ([], BROWSER | {"Host": "localhost:8090"}, 200),
        ([], {"Host": "llm.example"}, 200),  # a program behind nginx
        (["--allow-host", "llm.example"], BROWSER | {"Host": "LLM.example:443"}, 200),
        (IN_A_CONTAINER, {"Host": "rebound.example", "Origin": "http://rebound.example"}, 403),
        (IN_A_CONTAINER, BROWSER | {"Host": "thinkcap:8090"}, 200),
        (IN_A_CONTAINER, BROWSER | {"Host": "192.168.1.7:8090"}, 200),
        (IN_A_CONTAINER, {"Host": "thinkcap.default.svc.cluster.example"}, 200),
        (["--api-key", "k"], BROWSER | {"Host": "llm.example", "x-api-key": "k"}, 200),
    ],
)
def test_host_names(serve_one, flags, headers, status):
    reply = serve_one(long_thought(3), *flags).chat(headers=headers)
    assert reply.status == status
    assert ("--allow-host rebound.example" in reply.text) == (status == 403)


def test_a_body_over_the_limit(serve_one):
    reply = serve_one(long_thought(3)).post(
        "/v1/messages", b"{}", headers={"Content-Length": str(33 << 20)}
    )
    assert (reply.status, reply.json["error"]["type"]) == (413, "request_too_large")


def test_a_full_queue(serve_one):
    proxy = serve_one(endless(), "--max-queue", 0, context=65_536)
    with proxy.create(stream=True):
        reply = proxy.chat()
        assert (reply.status, reply.headers["Retry-After"]) == (429, "5")
    wait_for(lambda: not proxy.running)
    assert proxy.chat(thinking_budget=1).status == 200


def test_each_request_has_an_id(serve_one):
    proxy = serve_one(long_thought(3))
    replies = [proxy.chat(), proxy.chat(stream=True), proxy.chat(n=0), proxy.get("/props")]
    assert len({reply.headers["X-Request-Id"] for reply in replies} - {None}) == 4
    assert proxy.chat(headers={"X-Request-Id": "mine-1"}).headers["X-Request-Id"] == "mine-1"
    assert proxy.chat(headers={"X-Request-Id": "a b"}).headers["X-Request-Id"] != "a b"


def test_metrics(serve_on):
    proxy = serve_on("current", thinks([".", *words(5000, emoji_every=93)]))
    planned = proxy.ask(100, **BY_LEGS)  # Its streamed leg ends inside the emoji.
    live = proxy.stream(on_thought=proxy.answer_now)
    for n in range(3):
        proxy.get(f"/nowhere{n}")
    text = proxy.get("/metrics").text
    values = {name: float(value) for name, value in re.findall(r"(?m)^thinkcap_(\S+) (\S+)$", text)}
    assert "nowhere" not in text
    assert values['requests_total{route="/v1/chat/completions",status="200"}'] == 2
    assert values['turns_total{ended_by="budget",mode="ids"}'] == 1
    assert values["thinking_tokens_sum"] == planned.thinking + live.thinking
    assert values["overrun_tokens_total"] == live.report["overrun"] > 0
    assert values["reread_tokens_total"] == planned.report["reread"] + live.report.get("reread", 0)
    assert (values["cut_seconds_count"], values["queued_turns"]) == (2, 0)
    assert values[f'upstream_up{{upstream="{proxy.upstream.url}"}}'] == 1
