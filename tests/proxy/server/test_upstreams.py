"""Everything else an upstream does: its own chat route, its other routes, its router."""

import pytest

from tests.support.engines import fetch, wait_for
from tests.support.images import IMAGE
from tests.support.puppet import TEMPLATE
from tests.support.rig import Proxy
from tests.support.scripts import (
    REPLY,
    WEATHER,
    calls_weather,
    endless,
    long_thought,
    muse,
    text,
    words,
)


def test_native_mode_hands_on_the_budget_and_the_reserve(serve_upstream):
    proxy = serve_upstream(long_thought(), "--mode", "native")
    for fields, thinking, ended_by in (
        ({"budget": 20}, 20, "budget"),
        ({"max_tokens": 600}, 300, "reserve"),
    ):
        result = proxy.stream(**fields)
        assert result.thought.startswith(text(words(thinking)))
        assert f" w{thinking + 1}" not in result.thought
        assert (result.answer, result.thinking) == (REPLY, thinking)
        assert (result.report["mode"], result.report["ended_by"]) == ("native", ended_by)


def test_native_mode_has_calls_and_answer_now(serve_one):
    result = serve_one(calls_weather(), "--mode", "native").ask(tools=[WEATHER])
    assert (result.calls, result.finish) == ([("weather", '{"city": "Oslo"}')], "tool_calls")
    proxy = serve_one(endless(), "--mode", "native", context=65_536)
    result = proxy.stream(on_thought=proxy.answer_now)
    assert (result.answer, result.report["ended_by"]) == (REPLY, "request")


def test_native_mode_says_what_it_cannot_hand_on(serve_one):
    proxy = serve_one(long_thought(5), "--mode", "native")
    assert "warning" not in proxy.ask().report
    assert "min_tokens" in proxy.ask(thinkcap={"min_tokens": 50}).report["warning"]


def test_native_mode_says_when_the_budget_did_not_hold(serve_one, templates):
    result = serve_one(muse(templates["muse-glimmer"]), "--mode", "native").ask(20)
    assert "did not hold" in result.report["warning"]


def test_what_ids_cannot_carry_goes_to_the_chat_route(serve_on):
    script = long_thought(5, template=TEMPLATE.replace("tool_call>", "invoke>"))
    proxy = serve_on("current", script)
    assert proxy.ask().report["mode"] == "ids"
    assert proxy.ask(tools=[WEATHER]).report["mode"] == "native"
    assert "image input is not supported" in proxy.chat(messages=IMAGE).json["error"]["message"]
    refusal = serve_on("embedded", script).chat(messages=IMAGE)
    assert (refusal.status, "--upstream" in refusal.text) == (400, True)


def test_harmless_routes_pass_through(serve_upstream):
    proxy = serve_upstream(long_thought(3))
    for path, body in (
        ("/tokenize", {"content": "a<think>"}),
        ("/detokenize", {"tokens": [97]}),
        ("/apply-template", {"messages": [{"role": "user", "content": "a"}]}),
        ("/v1/embeddings", {"input": "a"}),  # an error passes through too
        ("/props", None),
    ):
        direct, through = fetch(proxy.upstream.url + path, body), proxy.post(path, body)
        assert (through.status, through.json) == (direct.status, direct.json)
    events = proxy.post("/completion", {"prompt": "a", "stream": True, "temperature": 0}).events
    assert "".join(event["content"] for event in events) == REPLY


def test_the_web_ui_passes_through(serve_on):
    proxy = serve_on("b9222", long_thought(3), "--api-key", "k")
    assert proxy.get("/").text == fetch(proxy.upstream.url).text != ""


def test_other_routes_stay_closed_unless_they_are_opened(serve_one):
    proxy = serve_one(long_thought(3), "--allow-route", "/lora-*")
    for path, body in (
        ("/slots", None),
        ("/props", {}),
        ("/tools", {}),
        ("/slots/0?action=erase", {}),
    ):
        reply = proxy.post(path, body)
        assert (reply.status, "--allow-route" in reply.text) == (403, True)
    assert proxy.get("/_app/../slots").status == proxy.get("/_app/%2e%2e/slots").status == 403
    assert proxy.get("/lora-adapters").json == []


def test_a_wrong_base_url_is_told_the_route_and_not_how_to_get_around_the_budget(serve_one):
    proxy = serve_one(long_thought(3))
    for path, meant in {
        "/v1/chat/completions/": "/v1/chat/completions",
        "/v1//chat/completions": "/v1/chat/completions",
        "/v1/v1/messages": "/v1/messages",
        "/messages/count_tokens": "/v1/messages/count_tokens",
    }.items():
        reply = proxy.post(path, {})
        assert (reply.status, f"for {meant}, check the base URL" in reply.text) == (404, True)
    native = proxy.post("/completions", {"prompt": "a", "n_predict": 1})
    assert native.json["tokens_predicted"] == 1


def test_the_upstreams_key_is_sent_and_the_clients_is_not(llama_server, enter):
    server = llama_server(long_thought(3), "--api-key", "secret")
    assert (
        enter(Proxy("--upstream", server.url, "--upstream-api-key", "secret")).ask().answer == REPLY
    )
    keyless = enter(Proxy("--upstream", server.url))
    headers = {"Authorization": "Bearer secret"}
    assert "--upstream-api-key" in keyless.chat(headers=headers).text
    assert keyless.post("/tokenize", {"content": "a"}, headers=headers).status == 401


@pytest.mark.parametrize("build", ["current", "b9222"])
def test_a_router_has_a_family_for_each_model(
    llama_server, model, enter, templates, tmp_path, build
):
    for name, script in (("plain", long_thought()), ("channels", muse(templates["muse-glimmer"]))):
        (tmp_path / f"{name}.gguf").write_bytes(model(script).read_bytes())
    proxy = enter(
        Proxy("--upstream", llama_server(None, "--models-dir", tmp_path, build=build).url)
    )
    assert {"plain", "channels"} <= {listed.id for listed in proxy.openai.models.list()}
    for name in ("plain", "channels", "plain"):
        result = proxy.ask(30, model=name)
        assert (result.thinking, result.answer, result.report.get("reread")) == (30, REPLY, None)
    unknown = proxy.chat(model="other")
    assert (unknown.status, "channels" in unknown.text) == (404, True)


def test_upstreams_with_different_models_are_chosen_by_name(llama_server, enter):
    one, two = (llama_server(long_thought(n), "--alias", f"m{n}") for n in (3, 4))
    proxy = enter(Proxy("--upstream", one.url, "--upstream", two.url))
    wait_for(lambda: all(member.problem is None for member in proxy.pool.members))
    assert [proxy.ask(model=f"m{n}").thinking for n in (3, 4, 4)] == [3, 4, 4]
    assert proxy.chat(model="other").status == 404
