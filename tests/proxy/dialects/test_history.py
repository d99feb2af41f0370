"""Nothing in an earlier message ends a conversation, or makes the engine read it again."""

import json
from dataclasses import replace
from functools import partial

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.support import workloads
from tests.support.histories import (
    CHAT,
    MESSAGES,
    PICTURE,
    READERS,
    RESPONSES,
    TOOLS,
    body,
    called,
    item,
    said,
    shown,
    text,
    used,
)
from tests.support.images import IMAGE
from tests.support.puppet import HYBRID
from tests.support.rig import QUESTION
from tests.support.scripts import REPLY, long_thought
from tests.support.toy import toy_for
from thinkcap.dialects import chat
from thinkcap.model.prompt.history import fitted
from thinkcap_backends.errors import Rejected

URL = PICTURE["image_url"]["url"]
PDF = {"type": "document", "source": {"type": "base64", "data": "AA=="}}


def result(content="Cold", call_id="c"):
    return {"role": "tool", "tool_call_id": call_id, "content": content}


CALL_ITEM = item("function_call", call_id="c", name="weather", arguments="{}")
FOUND = item("search_result", title="T", source="S", content=[text("Fog")])
# A route, what follows the first question, a text that the model must see, and one in `warning`.
PASTS = [
    (CHAT, [{"role": "system", "content": "Fog"}], "Fog", None),
    (CHAT, [called('{"code": "00'), result()], "<parameter=code>\n00\n", "mended"),
    (CHAT, [called("Fog"), result()], "Fog", "mended"),
    (CHAT, [called('["Fog"]'), result()], "Fog", "mended"),
    (CHAT, [called('{"a": NaN, "Fog'), result()], "Fog", "mended"),
    (CHAT, [called('{"Fog":' + "[" * 3000), result()], "Fog", "mended"),
    (CHAT, [called(content=[item("thinking", thinking="Fog")]), result()], "<think>\nFog", None),
    (CHAT, [called(content=[item("thinking", thinking=[text("Fog")])]), result()], "Fog", None),
    (CHAT, [called(reasoning_details=[text("Fog", "reasoning.text")]), result()], "Fog", None),
    (CHAT, [called(), result([PICTURE])], "An image was here", "an image"),
    (CHAT, [called(), result(), *IMAGE], "An image was here", "an image"),
    (CHAT, [*IMAGE, *QUESTION], "An image was here", "an image"),
    (CHAT, [said("user", item("file", file={"file_id": "f"})), *QUESTION], "A file", "a file"),
    (
        CHAT,
        [said("user", item("file", file={"file_data": "data:text/csv;base64,Rm9n"}))],
        "Fog",
        None,
    ),
    (CHAT, [said("assistant", refusal="Fog", audio={"id": "a"}), *QUESTION], "Fog", "audio"),
    (CHAT, [said("assistant", function_call={"name": "Fog"}), said("function")], "=Fog>", None),
    (CHAT, [said("assistant", tool_calls=[{"custom": {"input": "Fog"}}]), result()], "Fog", None),
    (CHAT, [called()], "no result", None),
    (CHAT, [said("assistant", text("F")), said("assistant", text("og"))], "Fog", None),
    (MESSAGES, used(FOUND), "T\nS\nFog", None),
    (MESSAGES, [said("user", FOUND)], "Fog", None),
    (MESSAGES, used(item("browser_state", tabs=["Fog"])), "Fog", None),
    (MESSAGES, used(item("image", source={"url": URL})), "An image was here", "an image"),
    (MESSAGES, used(PDF), "A document", "a document"),
    (MESSAGES, [said("assistant", item("redacted_thinking", data="x")), *QUESTION], "", "redacted"),
    (MESSAGES, [said("assistant", item("compaction", content="Fog")), *QUESTION], "Fog", None),
    (
        MESSAGES,
        [
            said(
                "assistant",
                item("server_tool_use", id="s", name="web_search", input={"query": "q"}),
                item(
                    "web_search_tool_result", content=[{"title": "Fog", "encrypted_content": "x"}]
                ),
                text("So"),
            ),
            *QUESTION,
        ],
        '<tool_response>\n[{"title":"Fog"}]',
        None,
    ),
    (RESPONSES, [CALL_ITEM | {"arguments": '{"a": "Fo'}], "Fo", "mended"),
    (RESPONSES, [item("web_search_call", id="w", action={"query": "Fog"})], "Fog", None),
    (RESPONSES, [item("mcp_call", name="m", arguments="{}", output="Fog")], "Fog", None),
    (
        RESPONSES,
        [
            item("tool_search_call", arguments={"query": "q"}),
            item("tool_search_output", tools=[item("function", name="Fog")]),
        ],
        '"name": "Fog"',
        None,
    ),
    (
        RESPONSES,
        [CALL_ITEM, item("function_call_output", output=[item("input_image", image_url=URL)])],
        "An image was here",
        "an image",
    ),
    (RESPONSES, [item("reasoning", encrypted_content="gAAA"), *QUESTION], "", "encrypted"),
    (RESPONSES, [item("from_the_future", output=5), *QUESTION], "", "from_the_future"),
]


@pytest.fixture
def qwen(templates):
    return templates["Qwen3.5-4B"]


@pytest.mark.parametrize(("route", "past", "seen", "warned"), PASTS)
def test_the_model_sees_it_or_the_client_is_told(qwen, route, past, seen, warned):
    prompt, warning = shown(qwen, route, [*QUESTION, *past])
    assert seen in prompt
    assert warned in warning if warned else not warning


@pytest.mark.parametrize("backend", ["current", "embedded", "native"])
def test_every_past_gets_an_answer(serve_on, qwen, backend):
    script = workloads.script(qwen, HYBRID)
    flags = ["--mode", "native"] if backend == "native" else []
    proxy = serve_on("current" if flags else backend, script, *flags)
    for route, past, _, warned in PASTS:
        reply = proxy.post(route, body(route, [*QUESTION, *past], thinking_budget=0))
        assert reply.status == 200, (past, reply.text)
        assert warned is None or warned in reply.json["thinkcap"]["warning"]


@pytest.mark.parametrize(
    ("route", "last"),
    [
        (CHAT, said("user", item("file", file={"file_id": "f"}))),
        (CHAT, said("user", item("txet"))),
        (MESSAGES, said("user", PDF)),
        (RESPONSES, said("user", item("input_file", file_id="f"))),
        (RESPONSES, item("mesage", content="Hi")),
    ],
)
def test_new_input_that_cannot_be_read_is_refused_and_later_forgiven(route, last):
    with pytest.raises(Rejected) as refusal:
        READERS[route](body(route, [*QUESTION, last]))
    assert refusal.value.param in ("messages", "input")
    assert READERS[route](body(route, [*QUESTION, last, *QUESTION])).requests[0].warnings


def test_a_model_that_can_see_keeps_its_images(qwen):
    request = chat.read({"messages": [*QUESTION, called(), result([PICTURE])]}).requests[0]
    seeing = fitted(request, replace(toy_for(qwen).card, senses=frozenset(["vision"])), ())
    assert (seeing.messages[-1]["content"], seeing.warnings) == ([PICTURE], ())
    assert seeing.needs_native


REMINDER = text("<system-reminder>Fog</system-reminder>")
LOOP = [*QUESTION, called(reasoning_content="Hm"), result()]
BLOCKS = [*QUESTION, *used(text("Cold"))]
BLOCKS[1]["content"].insert(0, item("thinking", thinking="Hm"))
ITEMS = [
    *QUESTION,
    item("reasoning", summary=[text("Hm", "summary_text")]),
    CALL_ITEM,
    item("function_call_output", call_id="c", output="Cold"),
]


@pytest.mark.parametrize(
    ("route", "before", "after"),
    [
        (CHAT, LOOP, [*LOOP, said("system", text("Fog"))]),
        (CHAT, LOOP, [*LOOP[:2], said("developer", text("Fog")), LOOP[2]]),
        (CHAT, LOOP, [*LOOP, said("user", REMINDER)]),
        (MESSAGES, BLOCKS, [*BLOCKS[:2], said("user", *BLOCKS[2]["content"], REMINDER)]),
        (RESPONSES, ITEMS, [*ITEMS, said("developer", text("Fog"))]),
        (RESPONSES, ITEMS, [*ITEMS, item("current_time_reminder", current_time="Fog")]),
    ],
)
@pytest.mark.parametrize("name", ["Qwen3.5-4B", "Qwen-Qwen3-0.6B", "deepseek-ai-DeepSeek-V3.1"])
def test_a_reminder_leaves_the_prompt_before_it_as_it_was(templates, name, route, before, after):
    old, new = (shown(templates[name], route, history)[0] for history in (before, after))
    cached, _, rest = new.partition("weather")  # The engine holds all up to the end of the call.
    assert (cached, "Fog" in rest) == (old.partition("weather")[0], True)


ODD_ORDERS = [
    [said("system", text("Go")), called(), result("Fog")],
    [*QUESTION, *QUESTION, result("Fog")],
    [said("assistant", text("Fog")), *QUESTION],
    [*QUESTION, called(), said("user", text("Fog"))],
    [*QUESTION, called() | {"tool_calls": called()["tool_calls"] * 2}, result(), result("Fog")],
]


@pytest.mark.parametrize(
    "name",
    [
        "Qwen3.5-4B",
        "google-gemma-2-2b-it",
        "meta-llama-Llama-3.1-8B-Instruct",
        "mistralai-Mistral-Nemo-Instruct-2407",
        "openai-gpt-oss-120b",
    ],
)
def test_a_strict_template_takes_messages_in_any_order(templates, name):
    for history in ODD_ORDERS:
        assert "Fog" in shown(templates[name], CHAT, history)[0]


def test_calls_stay_calls_where_only_their_form_is_refused(templates):
    both = called() | {"tool_calls": called()["tool_calls"] + called(call_id="d")["tool_calls"]}
    history = [*QUESTION, both, result(), result("Fog", "d")]
    prompt, warning = shown(templates["mistralai-Mistral-Nemo-Instruct-2407"], CHAT, history)
    assert (prompt.count("[TOOL_RESULTS]"), warning) == (2, "")
    assert "shown as text" in shown(templates["google-gemma-2-2b-it"], CHAT, history)[1]


def _chat_reply(proxy, fields):
    if not fields["stream"]:
        message = proxy.post(CHAT, fields).json["choices"][0]["message"]
    else:
        got = proxy.stream(**{key: value for key, value in fields.items() if key != "stream"})
        calls = [{"id": "c", "function": {"name": n, "arguments": a}} for n, a in got.calls]
        message = said(
            "assistant", text(got.answer), reasoning_content=got.thought, tool_calls=calls
        )
    return [message], [result(call_id=call["id"]) for call in message.get("tool_calls", ())]


def _messages_reply(proxy, fields):
    if not fields["stream"]:
        blocks = proxy.post(MESSAGES, fields).json["content"]
    else:
        with proxy.anthropic.messages.stream(
            model="x", messages=QUESTION, max_tokens=1, extra_body=fields
        ) as stream:
            blocks = [block.model_dump() for block in stream.get_final_message().content]
    results = [item("tool_result", tool_use_id=b["id"]) for b in blocks if b["type"] == "tool_use"]
    return [said("assistant", *blocks)], [said("user", *results)] if results else []


def _responses_reply(proxy, fields):
    reply = proxy.post(RESPONSES, fields)
    items = (reply.events[-1]["response"] if fields["stream"] else reply.json)["output"]
    calls = (each["call_id"] for each in items if "call_id" in each)
    return items, [item("function_call_output", call_id=call, output="x") for call in calls]


REPLIES = {CHAT: _chat_reply, MESSAGES: _messages_reply, RESPONSES: _responses_reply}


@pytest.mark.parametrize("route", REPLIES)
def test_whatever_was_emitted_can_be_sent_back(serve_one, qwen, route):
    opening = ["<think>\n", "Hm", "</think>", "\n\n", "Looking.", "<tool_call>", "\n<function="]
    value = [">\n<parameter=city>\n", 'O"s', "\\l", b"\xf0\x9f", b"\x98\x80", "\n</parameter>\n"]
    pieces = [*opening, "weather", *value, "</function>\n", "</tool_call>", "<|im_end|>"]
    proxy = serve_one(workloads.script(qwen, HYBRID) | {"chains": [pieces]})
    tool = json.loads(json.dumps(TOOLS[route]).replace('"enum": ["Oslo", "Rome"], ', ""))
    ask = partial(body, route, tools=[tool], temperature=0)
    ends = st.sampled_from(["Look", "<function", "weather", "city", '"s', "\\", "</param", "never"])

    @settings(max_examples=40)
    @example(True, 500, '"s', True, False)
    @given(st.booleans(), st.integers(1, 14) | st.just(500), ends, st.booleans(), st.booleans())
    def check(stream, most, stop, answered, asks_more):
        bounds = {"max_tokens": most, "max_output_tokens": most, "stop": stop}
        fields = ask(QUESTION, stream=stream, stop_sequences=[stop], **bounds)
        emitted, results = REPLIES[route](proxy, fields)
        history = [*QUESTION, *emitted, *results * answered, *QUESTION * asks_more]
        reply = proxy.post(route, ask(history, max_tokens=1, max_output_tokens=1))
        assert reply.status == 200, (history, reply.text)
        warnings.add(reply.json["thinkcap"].get("warning", ""))

    warnings = set()
    check()
    assert not any("shown as text" in warning for warning in warnings)
    # Anthropic's client mends a call that broke off by itself.
    assert route == MESSAGES or any("mended" in warning for warning in warnings)


def test_a_system_message_stays_where_the_template_can_keep_it(serve_one):
    history = [*QUESTION, {"role": "system", "content": "Fog"}]
    reply = serve_one(long_thought(3)).chat(messages=history, verbose=True, temperature=0).json
    assert "<|im_start|>system\nFog" in reply["__verbose"]["prompt"]
    assert reply["choices"][0]["message"]["content"] == REPLY
