"""Anthropic's Messages API, through the official client."""

from itertools import groupby

import anthropic
import pytest
from anthropic.types import Message, RawMessageStreamEvent
from pydantic import TypeAdapter

from tests.support.cuts import CLOSING
from tests.support.messages_api import ASK, THINKING, TOOL
from tests.support.rig import QUESTION
from tests.support.scripts import REPLY, calls_weather, endless, long_thought, text, words
from thinkcap.dialects.messages.reader import read


def test_a_message(serve):
    proxy = serve(long_thought())
    reply = proxy.post("/v1/messages", ASK | {"thinking": {"type": "enabled", "budget_tokens": 40}})
    message = Message.model_validate(reply.json)
    thought, answer = message.content
    assert (thought.thinking, answer.text) == (text(words(40)) + CLOSING, REPLY)
    assert (message.stop_reason, message.usage.output_tokens_details.thinking_tokens) == (
        "end_turn",
        40,
    )
    count = proxy.anthropic.messages.count_tokens
    counted = count(model="claude", messages=QUESTION, thinking=THINKING).input_tokens
    assert counted == message.usage.input_tokens + message.usage.cache_read_input_tokens


def test_the_event_sequence(serve_one):
    proxy = serve_one(calls_weather())
    raw = proxy.post("/v1/messages", ASK | {"tools": [TOOL], "stream": True}).events
    events = TypeAdapter(list[RawMessageStreamEvent]).validate_python(raw)
    kinds = (e.delta.type if e.type == "content_block_delta" else e.type for e in events)
    assert " ".join(kind for kind, _ in groupby(kinds)) == (
        "message_start content_block_start thinking_delta signature_delta content_block_stop "
        "content_block_start input_json_delta content_block_stop message_delta message_stop"
    )
    with proxy.anthropic.messages.stream(**ASK, tools=[TOOL]) as stream:
        message = stream.get_final_message()
    assert (message.content[1].input, message.stop_reason) == ({"city": "Oslo"}, "tool_use")


def test_answer_now_works_in_this_dialect_too(serve_on):
    proxy = serve_on("embedded", endless(), context=65_536)
    with proxy.anthropic.messages.stream(**ASK | {"max_tokens": 60_000}) as stream:
        assert proxy.answer_now(next(iter(stream)).message.id)["success"]
        message = stream.get_final_message()
    assert message.content[-1].text == REPLY
    assert proxy.recent[-1].outcome.ended_by == "request"


def test_stop_reasons(serve_one):
    create = serve_one(long_thought(3)).anthropic.messages.create
    stopped = create(**ASK, stop_sequences=[" is"])
    assert (stopped.stop_reason, stopped.stop_sequence) == ("stop_sequence", " is")
    assert create(**ASK | {"max_tokens": 2}).stop_reason == "max_tokens"


def test_blocks_become_one_conversation():
    system = [
        {"type": "text", "text": "x-anthropic-billing-header: cc_version=2; cch=a5145;"},
        {"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}},
    ]
    used = {"type": "tool_use", "id": "c1", "name": "weather", "input": {"city": "Oslo"}}
    result = {
        "type": "tool_result",
        "tool_use_id": "c1",
        "content": [{"type": "text", "text": "Cold"}],
    }
    messages = [
        *QUESTION,
        {
            "role": "assistant",
            "content": [{"type": "thinking", "thinking": "Hm", "signature": "s"}, used],
        },
        {"role": "user", "content": [result, {"type": "text", "text": "And?"}]},
    ]
    choice = {"type": "tool", "name": "weather", "disable_parallel_tool_use": True}
    request = read(
        {"system": system, "messages": messages, "tools": [TOOL], "tool_choice": choice}
    ).requests[0]
    call = {
        "id": "c1",
        "type": "function",
        "function": {"name": "weather", "arguments": '{"city":"Oslo"}'},
    }
    assert request.messages == [
        {"role": "system", "content": "Be brief."},
        *QUESTION,
        {"role": "assistant", "content": "", "reasoning_content": "Hm", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": "Cold"},
        {"role": "user", "content": "And?"},
    ]
    assert (request.tool_choice, request.tool_name, request.parallel_calls) == (
        "required",
        "weather",
        False,
    )


def test_errors_have_anthropics_shape(serve_one):
    client = serve_one(long_thought(3), context=512).anthropic
    with pytest.raises(anthropic.BadRequestError, match="prompt is too long") as caught:
        client.messages.create(**ASK | {"messages": [{"role": "user", "content": "x" * 600}]})
    assert (caught.value.body["type"], caught.value.body["error"]["type"]) == (
        "error",
        "invalid_request_error",
    )
