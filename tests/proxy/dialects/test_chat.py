"""Chat completions and text completions, through the official client."""

import codecs
import json

import pytest
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from tests.support.cuts import CLOSING
from tests.support.engines import fetch
from tests.support.puppet import TURN
from tests.support.rig import QUESTION
from tests.support.scripts import REPLY, WEATHER, calls_weather, long_thought, text, words
from tests.support.toy import toy
from thinkcap.server import exchange

HISTORY = [
    {"role": "developer", "content": "Be brief."},
    {"role": "user", "content": [{"type": "text", "text": "One"}, {"type": "text", "text": "Two"}]},
    {
        "role": "assistant",
        "content": None,
        "reasoning_content": "Hm",
        "tool_calls": [
            {
                "id": "c1",
                "type": "function",
                "function": {"name": "weather", "arguments": '{"city":"Oslo"}'},
            }
        ],
    },
    {"role": "tool", "tool_call_id": "c1", "content": "Cold"},
]


def test_replies_have_the_clients_own_types(serve_one):
    proxy = serve_one(calls_weather())
    ChatCompletion.model_validate(proxy.chat(tools=[WEATHER], temperature=0).json)
    stream = proxy.chat(
        tools=[WEATHER], temperature=0, stream=True, stream_options={"include_usage": True}
    )
    chunks = list(map(ChatCompletionChunk.model_validate, stream.events))
    assert len({chunk.id for chunk in chunks}) == 1
    assert stream.text.endswith("data: [DONE]\n\n")
    assert stream.headers["X-Accel-Buffering"] == "no"


def test_the_stream_helper(serve):
    client = serve(long_thought()).openai
    with client.chat.completions.stream(
        model="x", messages=QUESTION, temperature=0, reasoning_effort="minimal"
    ) as stream:
        message = stream.get_final_completion().choices[0].message
    assert (message.reasoning_content, message.content) == (text(words(256)) + CLOSING, REPLY)


def test_the_model_may_be_called_by_any_name(serve):
    client = serve(long_thought(3)).openai
    [listed] = client.models.list()
    assert client.models.retrieve("gpt-5").id == listed.id
    assert client.chat.completions.create(model="gpt-5", messages=QUESTION).model == listed.id


def test_every_backend_renders_the_same_prompt(serve):
    expected = toy().prompt(messages=HISTORY, tools=[WEATHER])
    assert "system\nBe brief." in toy().text(expected.ids)
    result = serve(long_thought(3)).ask(messages=HISTORY, tools=[WEATHER])
    # The puppet has one token for each "assistant\n" and for each pair of newlines.
    assert result.usage.prompt_tokens == len(expected.ids) - 2 * 9 - 1


@pytest.mark.parametrize("field", ["reasoning_content", "reasoning"])
def test_thinking_that_is_sent_back_reaches_the_template(field):
    messages = [*QUESTION, {"role": "assistant", "content": "A", field: "Hm"}, *QUESTION]
    assert "<think>\nHm\n</think>\n\nA" in toy().text(toy().prompt(messages=messages).ids)


@pytest.mark.parametrize(
    ("begun", "ending", "thinks"),
    [
        ({"content": "So"}, "<think>\n\n</think>\n\nSo", False),
        ({"content": "So", "reasoning_content": "Hm"}, "<think>\nHm\n</think>\n\nSo", False),
        ({"reasoning_content": "Hm"}, "<think>\nHm", True),
        ({"content": "<think>\nHm"}, "<think>\nHm", True),
        ({"content": ""}, "", True),
    ],
)
def test_assistant_prefill(begun, ending, thinks):
    turn = toy().turn(messages=[*QUESTION, {"role": "assistant", **begun}]).turn
    assert toy().text(turn.ids).endswith("<|im_start|>assistant\n" + ending)
    assert turn.may_think == thinks


def test_several_choices(serve):
    proxy = serve(long_thought())
    response = proxy.create(5, n=3)
    assert [(c.index, c.message.content) for c in response.choices] == [
        (n, REPLY) for n in range(3)
    ]
    single = proxy.create(5).usage
    assert response.usage.prompt_tokens == single.prompt_tokens
    assert response.usage.completion_tokens == 3 * single.completion_tokens
    finishes = [
        c.index
        for chunk in proxy.create(5, n=3, stream=True)
        for c in chunk.choices
        if c.finish_reason
    ]
    assert sorted(finishes) == [0, 1, 2]


def test_logprobs_cover_every_leg(serve):
    proxy = serve(long_thought())
    entries = proxy.create(10, logprobs=True, top_logprobs=2).choices[0].logprobs.content
    gap = "\n\n" if proxy.upstream else ""  # On llama-server, the model writes that itself.
    assert "".join(entry.token for entry in entries[1:-1]) == text(words(10)) + gap + REPLY
    assert all(
        len(e.top_logprobs) == 2 and e.top_logprobs[0].logprob == e.logprob > -0.1 for e in entries
    )
    chunks = proxy.create(10, logprobs=True, top_logprobs=0, stream=True)
    streamed = [
        e
        for chunk in chunks
        if chunk.choices[0].logprobs
        for e in chunk.choices[0].logprobs.content
    ]
    assert [(e.token, e.top_logprobs) for e in streamed] == [(e.token, []) for e in entries]


def test_cached_tokens_and_timings(serve):
    proxy = serve(long_thought(arch="qwen3"))
    first, second = proxy.create(20), proxy.create(20)
    assert second.usage.prompt_tokens_details.cached_tokens == second.usage.prompt_tokens - 1
    assert first.timings["predicted_n"] == 1 + 20 + bool(proxy.upstream) + 5
    assert first.timings["prompt_n"] >= first.usage.prompt_tokens + first.thinkcap["read"]


def test_hidden_thinking_is_counted_and_pings_fill_the_silence(serve_one, monkeypatch):
    monkeypatch.setattr(exchange, "PING_SECONDS", 0.02)
    reply = serve_one(long_thought()).chat(
        reasoning={"exclude": True, "max_tokens": 3000},
        stream=True,
        stream_options={"include_usage": True},
    )
    assert "reasoning_content" not in reply.text
    assert reply.text.count(": ping\n\n") >= 2
    assert reply.events[-1]["usage"]["completion_tokens_details"]["reasoning_tokens"] == 3000


def test_unknown_fields_go_on_unless_they_would_break_the_turn(serve_one):
    proxy = serve_one(long_thought())
    assert "n_cache_reuse" in proxy.chat(n_cache_reuse=-5).json["error"]["message"]
    assert (
        proxy.ask(9, prompt="other", n_cmpl=2, response_fields=["x"], return_tokens=False).thinking
        == 9
    )


BAD_INPUT = [
    (b"{oops", "not valid JSON"),
    (b"[]", "JSON object"),
    (b'{"a":' * 150 + b"1" + b"}" * 150, "nested"),
    ({}, "messages: field required"),
    ({"messages": []}, "messages:"),
    ({"messages": "hi"}, "messages:"),
    ({"messages": [{"role": "robot", "content": ""}]}, "messages[0].role:"),
    ({"messages": [{"role": "user", "content": 5}]}, "messages[0].content:"),
    *(
        ({"messages": QUESTION, name: value}, f"{name}{inside}:")
        for name, value, inside in [
            ("max_tokens", "many", ""),
            ("max_tokens", 0, ""),
            ("temperature", "hot", ""),
            ("temperature", True, ""),
            ("stream", "perhaps", ""),
            ("stop", [1], "[0]"),
            ("stop", ["x"] * 65, ""),
            ("n", 33, ""),
            ("reasoning_budget_tokens", "lots", ""),
            ("reasoning_budget_message", 5, ""),
            ("logit_bias", {"1": "up"}, ".1"),
            ("thinkcap", {"grase": 1}, ".grase"),
            ("thinkcap", {"deadline": -1}, ".deadline"),
            ("thinkcap", 5, ""),
            ("tools", [{"type": "function"}], "[0].function"),
            ("tool_choice", "required", ""),
            ("response_format", {"type": "xml"}, ".type"),
        ]
    ),
]


def test_bad_input_gets_a_400_that_names_the_field(serve_one):
    proxy = serve_one(long_thought(3))
    for body, words_in_message in BAD_INPUT:
        reply = proxy.post("/v1/chat/completions", body)
        assert (reply.status, reply.json["error"]["type"]) == (400, "invalid_request_error"), body
        assert words_in_message in reply.json["error"]["message"]
    assert proxy.get("/v1/chat/completions").status == 405


def test_input_as_people_really_write_it(serve_one):
    body = {
        "messages": [{"role": "User", "content": "half an emoji: \ud83d"}],
        "max_tokens": "100",
        "temperature": "0",
        "stop": None,
        "seed": -1,
        "tools": [],
    }
    reply = serve_one(long_thought(3)).post(
        "/v1/chat/completions", codecs.BOM_UTF8 + json.dumps(body).encode()
    )
    assert reply.json["choices"][0]["message"]["content"] == REPLY


def test_a_raw_completion_has_a_budget_and_keeps_its_markers(serve):
    client = serve(long_thought()).openai
    fields = {"model": "x", "temperature": 0, "extra_body": {"thinking_budget": 20}}
    expected = f"{text(words(20))}{CLOSING}\n</think>\n\n{REPLY}"
    response = client.completions.create(prompt=[TURN, TURN + "<think>"], **fields)
    assert [choice.text for choice in response.choices] == ["<think>" + expected, expected]
    assert response.usage.completion_tokens_details.reasoning_tokens == 40
    chunks = client.completions.create(prompt=TURN, stream=True, echo=True, **fields)
    assert "".join(chunk.choices[0].text for chunk in chunks) == f"{TURN}<think>{expected}"


def test_a_raw_prompt_gets_no_empty_block(serve):
    client = serve(long_thought()).openai
    for prompt in ("Once", list(b"Once")):
        response = client.completions.create(model="x", prompt=prompt, max_tokens=3, temperature=0)
        assert (response.choices[0].text, response.choices[0].finish_reason) == (
            "The answer is",
            "length",
        )


def _comparable(reply):
    """Without the differences that docs/api.md lists."""
    reply = {k: v for k, v in reply.items() if k not in ("id", "created", "thinkcap")}
    reply["timings"] = sorted(reply["timings"])
    reply["usage"].pop("completion_tokens_details", None)
    del reply["usage"]["prompt_tokens_details"]["cached_tokens"]
    for choice in reply["choices"]:
        if choice.get("logprobs") is None:
            choice.pop("logprobs", None)
        for call in choice["message"].get("tool_calls", ()):
            del call["id"]
    return reply


@pytest.mark.parametrize(
    ("script", "fields"),
    [
        (long_thought(30), {}),
        (long_thought(30), {"messages": HISTORY}),
        (long_thought(30), {"stop": [" is"]}),
        (long_thought(30), {"chat_template_kwargs": {"enable_thinking": False}, "max_tokens": 2}),
        (long_thought(30), {"logprobs": True, "top_logprobs": 1}),
        (calls_weather(), {"tools": [WEATHER]}),
    ],
)
def test_an_uncut_reply_agrees_with_llama_servers_own(serve_on, script, fields):
    proxy = serve_on("current", script)
    body = {"messages": QUESTION, "temperature": 0, **fields}
    direct = fetch(proxy.upstream.url + "/v1/chat/completions", body).json
    assert _comparable(proxy.chat(**body).json) == _comparable(direct)
