"""Ollama's API in front of other engines. `tests/servers` compares it with Ollama's own."""

import base64
import json

import ollama
import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_ollama import ChatOllama

from tests.support.cuts import CLOSING
from tests.support.projector import PICTURE
from tests.support.puppet import EOS
from tests.support.rig import QUESTION
from tests.support.scripts import (
    REPLY,
    WEATHER,
    calls_weather,
    calls_with,
    long_thought,
    text,
    words,
    would_close,
)
from thinkcap.dialects.ollama import context
from thinkcap.dialects.ollama.reader import read_chat, read_generate
from thinkcap.dialects.wire import parse_json
from thinkcap_backends.errors import Rejected

IMAGE = PICTURE["image_url"]["url"].partition(",")[2]
GREEDY = {"temperature": 0}


def request(**fields):
    return read_chat({"messages": QUESTION, **fields}).requests[0]


def lines(reply):
    return list(map(json.loads, reply.text.splitlines()))


def test_the_official_client(serve):
    client = ollama.Client(serve(long_thought(300), "--budget", 40).url)
    [model] = client.list().models
    whole = client.chat(model.model, QUESTION, options=GREEDY)
    assert (whole.message.thinking, whole.message.content) == (text(words(40)) + CLOSING, REPLY)
    assert (whole.model, whole.done_reason, whole.eval_count > 40) == (model.model, "stop", True)
    assert whole.total_duration > whole.eval_duration > 0
    *pieces, last = client.chat("any", QUESTION, think="low", stream=True, options=GREEDY)
    assert "".join(p.message.thinking or "" for p in pieces) == text(words(10)) + CLOSING
    assert ("".join(p.message.content for p in pieces), last.done) == (REPLY, True)
    assert not any(p.done or (p.message.thinking and p.message.content) for p in pieces)
    assert client.chat("any", QUESTION, think=False, options=GREEDY).message.thinking is None
    short = client.generate("any", "Hi", think=False, options=GREEDY | {"num_predict": 2})
    assert (short.response, short.done_reason) == ("The answer", "length")
    assert client.show(model.model).capabilities == ["completion", "tools", "thinking"]
    assert [running.context_length for running in client.ps().models] == [8192]
    assert client.generate(model.model, keep_alive=0).done_reason == "unload"


def test_langchain_runs_a_tool_loop(serve_one):
    proxy = serve_one(calls_weather(300), "--budget", 20)
    model = ChatOllama(model="any", base_url=proxy.url, reasoning=True, temperature=0, num_ctx=9)
    model, asked = model.bind_tools([WEATHER]), HumanMessage("The weather?")
    first = model.invoke([asked])
    [call] = first.tool_calls
    assert (call["name"], call["args"]) == ("weather", {"city": "Oslo"})
    assert first.additional_kwargs["reasoning_content"] == text(words(20)) + CLOSING
    second = model.invoke([asked, first, ToolMessage("Rain", tool_call_id=call["id"])])
    assert second.usage_metadata["input_tokens"] > first.usage_metadata["total_tokens"]


@pytest.mark.parametrize(
    ("fields", "budget", "effort", "auto"),
    [
        ({}, None, None, False),
        ({"think": True}, None, None, False),
        ({"think": False}, 0, None, False),
        ({"think": "High"}, None, "high", False),
        ({"options": {"think": 128}}, 128, None, False),
        ({"think": 0}, 0, None, False),
        ({"think": "1,024"}, 1024, None, False),
        ({"think": " AUTO"}, None, None, True),
        ({"think": True, "options": {"thinking_budget": 7}}, 7, None, False),
        ({"think": False, "options": {"thinking_budget": 7}}, 0, None, False),
    ],
)
def test_the_spellings_of_think(fields, budget, effort, auto):
    wishes = request(**fields).thinking
    assert (wishes.budget, wishes.effort, wishes.auto) == (budget, effort, auto)


def test_options_cannot_steer_the_request():
    options = {"n": 9, "messages": [], "numa": True, "top_k": "3", "stop": ["x"], "num_predict": -2}
    [own] = read_chat({"messages": QUESTION, "options": options}).requests
    assert (own.sampling, own.stop, own.max_tokens, own.load) == ({"top_k": 3}, ("x",), None, None)


@pytest.mark.parametrize(
    ("written", "seconds"),
    [("5m", 300), ("1h30m", 5400), ("-1s", -1), ("500ms", 0.5), (-1, -1), ("300", 300), ("0", 0)],
)
def test_keep_alive_as_people_write_it(written, seconds):
    assert request(keep_alive=written).load.keep_alive == seconds


def test_results_with_no_ids_find_their_calls():
    calls = [{"function": {"name": name, "arguments": {}}} for name in "aba"]
    results = [{"role": "tool", "content": "", "tool_name": name} for name in ("b", "", "a")]
    _, asked, *answered = request(
        messages=[*QUESTION, {"role": "assistant", "tool_calls": calls}, *results]
    ).messages
    ids = [call["id"] for call in asked["tool_calls"]]
    assert [result["tool_call_id"] for result in answered] == [ids[1], ids[0], ids[2]]


def test_a_call_keeps_every_digit_and_stays_on_its_line(serve_one):
    proxy = serve_one(calls_with('{\n"n": 123456789012345678901234567890\n}'))
    tool = {"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}
    reply = proxy.post("/api/chat", {"messages": QUESTION, "tools": [tool], "options": GREEDY})
    [call] = [call for line in lines(reply) for call in line["message"].get("tool_calls", ())]
    assert call["function"]["arguments"] == {"n": 123456789012345678901234567890}
    assert reply.headers["Content-Type"] == "application/x-ndjson"


def test_auto_a_format_and_an_image(serve_on, with_projector):
    proxy = serve_on("embedded", would_close(0), *with_projector)
    seen = [QUESTION[0] | {"images": [IMAGE]}]
    reply = proxy.post("/api/chat", {"messages": seen, "think": "auto", "options": GREEDY})
    assert lines(reply)[-1]["thinkcap"]["ended_by"] == "confident"
    client = ollama.Client(proxy.url)
    value = client.generate("m", "?", images=[IMAGE], format={"const": [1]}, think=False)
    assert (json.loads(value.response), "vision" in client.show("m").capabilities) == ([1], True)


def test_a_large_image_is_not_taken_for_text():
    data = base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(9 << 20)).decode()
    body = parse_json(json.dumps({"prompt": "?", "images": [data]}).encode())
    assert read_generate(body).requests[0].needs_native


def test_generate_goes_on_from_its_context(serve_one):
    client = ollama.Client(serve_one(long_thought(3)).url)
    first = client.generate("m", "One", system="Be brief", options=GREEDY)
    second = client.generate("m", "Two", context=first.context, options=GREEDY)
    said = [message["content"] for message in context.unpacked(second.context)]
    assert said == ["Be brief", "One", REPLY, "Two", REPLY]
    assert second.prompt_eval_count > first.prompt_eval_count + len(REPLY)


@given(st.lists(st.text(), max_size=4), st.lists(st.integers(0, 2**31 - 1), min_size=1))
def test_a_context_is_read_back_or_refused(texts, noise):
    messages = [{"role": "user", "content": content} for content in texts]
    assert context.unpacked(context.packed(messages)) == messages
    for broken in (noise, context.packed(messages)[:-1] + noise[:1] * 2):
        with pytest.raises(Rejected, match="context"):
            context.unpacked(broken)


def test_a_raw_prompt_is_continued_with_its_space(serve_one):
    proxy = serve_one({"chains": [[":", "\n\n", "    pass", EOS]]})
    reply = ollama.Client(proxy.url).generate("m", "def f():", raw=True, options=GREEDY)
    assert (reply.response, reply.context) == ("\n\n    pass", None)


def test_the_oldest_exchanges_go_when_the_context_is_full(serve_one):
    proxy = serve_one(long_thought(3), context=1024)
    past = [{"role": role, "content": "x" * 90} for role in ("user", "assistant") * 20]
    body = {"messages": [{"role": "system", "content": "s" * 200}, *past, *QUESTION]}
    body |= {"stream": False, "options": GREEDY}
    reply = proxy.post("/api/chat", body).json
    assert (reply["message"]["content"], 400 < reply["prompt_eval_count"] <= 640) == (REPLY, True)
    assert "the oldest 36 messages" in reply["thinkcap"]["warning"]
    assert "too long" in proxy.post("/api/chat", body | {"truncate": False}).json["error"]
    brief = [{"role": role, "content": "Hi"} for role in ("user", "assistant")]
    snug = body | {"messages": [{"role": "system", "content": "s" * 850}, *brief, *QUESTION]}
    reply = proxy.post("/api/chat", snug).json
    assert (reply["message"]["content"], reply["thinkcap"].get("warning")) == (REPLY, None)


def test_embeddings_come_from_the_upstream(serve_one):
    flags = "--embeddings", "--pooling", "mean"
    proxy = serve_one(long_thought(3, arch="qwen3"), server_flags=flags)
    client = ollama.Client(proxy.url)
    theirs = proxy.post("/v1/embeddings", {"input": "a"}).json["data"][0]["embedding"]
    first, _ = client.embed("m", ["a", "b"]).embeddings
    assert first == pytest.approx(theirs) == client.embeddings("m", "a").embedding


def test_errors_have_ollamas_shape_and_models_cannot_be_changed(serve_one, config):
    proxy = serve_one(long_thought(3), *config("[presets.quick]\nbudget = 1"))
    for path, body, status, cause in [
        ("/api/chat", {"messages": QUESTION, "think": "very"}, 400, "think: 'very' is no effort"),
        ("/api/chat", {"messages": QUESTION, "keep_alive": "soon"}, 400, "keep_alive"),
        ("/api/chat", {"messages": QUESTION, "format": "xml"}, 400, "format"),
        ("/api/chat", b"{", 400, "not valid JSON"),
        ("/api/generate", {"prompt": "a", "suffix": "b"}, 400, "suffix"),
        *((f"/api/{verb}", {}, 403, "--allow-route") for verb in ("pull", "create", "delete")),
    ]:
        reply = proxy.post(path, body)
        assert (reply.status, cause in reply.json["error"]) == (status, True)
    assert proxy.get("/api/tags").json["models"][-1]["name"] == "quick"
    assert proxy.get("/", method="HEAD").status == proxy.get("/api/version").status == 200


def test_truncation_keeps_the_question_and_whatever_leaves_room(serve_one, templates):
    proxy = serve_one(long_thought(3, template=templates["Qwen3.5-4B"]), context=2048)

    def length(*messages, **options):
        listed = [{"role": role, "content": content} for role, content in messages]
        reply = proxy.post("/api/chat", {"messages": listed, "stream": False, "options": options})
        return reply.json["prompt_eval_count"]

    assert length(("system", "S"), ("user", "x" * 1850), ("system", "Be brief")) > 1850
    document = ("user", "x" * 1850), ("assistant", "Got it"), ("user", "Sum it up")
    assert length(*document, num_predict=50) > 1850 > length(*document, num_predict=500)
    assert length(("user", "x" * 1650), *document[1:], num_predict=500) > 1650


def test_a_context_never_grows_past_what_a_request_may_hold():
    past = [{"role": role, "content": "x" * 100_000} for role in ("user", "assistant") * 3]
    packed = context.packed([{"role": "system", "content": "S"}, *past])
    body = parse_json(json.dumps({"prompt": "?", "context": packed, "tools": [WEATHER]}).encode())
    [own] = read_generate(body).requests
    assert [message["role"] for message in own.messages] == ["system", "user", "assistant", "user"]
    assert not own.tools
