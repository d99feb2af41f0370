"""Fields of the dialects' references that change what is read, called or reported."""

import pytest

from tests.support.rig import QUESTION
from tests.support.scripts import REPLY, WEATHER, calls_weather, long_thought
from tests.support.toy import toy

LONG = [{"role": "user", "content": "x" * 300}]


def allowing(mode, *names):
    tools = [{"type": "function", "function": {"name": name}} for name in names]
    return {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": tools}}


def test_allowed_tools_narrow_the_call_and_not_the_prompt(serve_one):
    proxy = serve_one(calls_weather())
    empty = {"type": "object", "properties": {}, "additionalProperties": False}
    tools = [WEATHER, {"type": "function", "function": {"name": "clock", "parameters": empty}}]
    free = proxy.ask(tools=tools)
    for mode in ("auto", "required"):
        narrowed = proxy.ask(tools=tools, tool_choice=allowing(mode, "clock"), max_tokens=300)
        assert {name for name, _ in narrowed.calls} == {"clock"}
        assert narrowed.usage.prompt_tokens == free.usage.prompt_tokens
    assert proxy.ask(tools=tools, tool_choice=allowing("auto")).calls == []
    assert proxy.chat(tools=tools, tool_choice=allowing("auto", "other")).status == 400
    response = proxy.openai.responses.create(
        model="x",
        input="Hi",
        temperature=0,
        max_output_tokens=300,
        tools=[{"type": "function", **tool["function"]} for tool in tools],
        tool_choice={"type": "allowed_tools", "tools": [{"type": "function", "name": "clock"}]},
    )
    assert response.output[1].name == "clock"


def test_no_tokens_only_warm_the_cache(serve):
    client = serve(long_thought(3)).anthropic
    warm = client.messages.create(model="x", messages=LONG, max_tokens=0)
    assert (warm.content, warm.stop_reason, warm.usage.output_tokens) == ([], "max_tokens", 0)
    with client.messages.stream(model="x", messages=LONG, max_tokens=0) as stream:
        assert stream.get_final_message().content == []
    later = client.messages.create(model="x", messages=LONG, max_tokens=500)
    assert later.usage.cache_read_input_tokens >= warm.usage.input_tokens - 4


@pytest.mark.parametrize(
    ("part", "begun", "ending"),
    [
        (True, {"content": "So"}, "</think>\n\nSo"),
        ("content", {"reasoning_content": "Hm"}, "<think>\nHm\n</think>\n\n"),
        ("reasoning_content", {"reasoning_content": "Hm", "content": "So"}, "<think>\nHm"),
    ],
)
def test_which_part_of_the_last_message_is_continued(part, begun, ending):
    messages = [*QUESTION, {"role": "assistant", **begun}]
    prompt = toy().prompt(messages=messages, continue_final_message=part)
    assert toy().text(prompt.ids).endswith(ending)


def test_a_message_is_continued_on_request_where_the_server_would_answer_it(serve_one):
    proxy = serve_one(long_thought(3), server_flags=["--no-prefill-assistant", "--verbose"])
    begun = [*QUESTION, {"role": "assistant", "content": "So"}]

    def prompt(**fields):
        return proxy.chat(messages=begun, **fields).json["__verbose"]["prompt"]

    assert prompt().endswith("assistant\n")
    assert prompt(continue_final_message=True, add_generation_prompt=False).endswith("So")
    for messages, fields in ((begun, {"add_generation_prompt": True}), (QUESTION, {})):
        refusal = proxy.chat(messages=messages, continue_final_message=True, **fields)
        assert refusal.json["error"]["param"] == "continue_final_message"


def test_progress_covers_the_prompt_once(serve_upstream):
    proxy = serve_upstream(long_thought(), server_flags=["--batch-size", 64])
    system = {"role": "system", "content": "y" * 300}
    fields = {"return_progress": True, "timings_per_token": True, "thinking_budget": 20}
    events = proxy.chat(messages=[system, *LONG], stream=True, temperature=0, **fields).events
    steps = [event["prompt_progress"] for event in events if "prompt_progress" in event]
    processed = [step["processed"] for step in steps]
    assert len(steps) > 8
    assert processed == sorted(set(processed))
    assert {step["total"] for step in steps} == {processed[-1]}
    answers = [event for event in events if event["choices"][0]["delta"].get("content")]
    assert "".join(event["choices"][0]["delta"]["content"] for event in answers) == REPLY
    assert all(event["timings"]["prompt_n"] == processed[-1] for event in answers)
    assert "prompt_progress" not in proxy.chat(stream=True, thinking_budget=1).text


def test_log_probabilities_come_with_their_text(serve_one):
    events = serve_one(long_thought(3)).chat(stream=True, logprobs=True, temperature=0).events
    choices = [event["choices"][0] for event in events[1:]]
    with_text = [choice for choice in choices if choice["delta"].get("content")]
    tokens = [entry["token"] for choice in with_text for entry in choice["logprobs"]["content"]]
    assert REPLY in "".join(tokens)


def test_the_spellings_and_routes_of_llama_server(serve_one):
    proxy = serve_one(long_thought(), context=512)
    assert proxy.ask(reasoning_budget=7).thinking == 7
    counted = proxy.post("/chat/completions/input_tokens", {"messages": QUESTION}).json
    assert counted == proxy.post("/responses/input_tokens", {"input": QUESTION}).json
    assert counted["object"] == "response.input_tokens"
    error = proxy.chat(messages=LONG * 2).json["error"]
    assert (error["type"], error["n_ctx"]) == ("exceed_context_size_error", 512)
    assert error["n_prompt_tokens"] > 600


def test_a_route_is_advised_only_where_opening_it_would_help(serve_one):
    proxy = serve_one(long_thought(3))
    for path in ("/v1/conversations/conv_1", "/api/other", "/_app/%2e%2e/slots"):
        reply = proxy.get(path)
        assert (reply.status, "--allow-route" in reply.text) == (403, False)


def test_a_server_without_jinja_leaves_a_short_reply_all_its_tokens(serve_one):
    result = serve_one(long_thought(), server_flags=["--no-jinja"]).ask(max_tokens=10)
    assert (result.answer, result.usage.completion_tokens) == (REPLY, 5)
