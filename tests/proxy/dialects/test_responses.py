"""The Responses API, through the official client."""

import json
from itertools import groupby

import openai
import pytest
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import BaseModel, TypeAdapter

from tests.support.cuts import CLOSING
from tests.support.puppet import EOS
from tests.support.responses_api import ASK, TOOL
from tests.support.scripts import REPLY, WEATHER, calls_weather, long_thought, text, thinks, words
from thinkcap.dialects.responses.reader import read


def test_a_response(serve):
    reply = serve(long_thought()).post("/v1/responses", ASK | {"reasoning": {"effort": "minimal"}})
    response = Response.model_validate(reply.json)
    assert response.output[0].content[0].text == text(words(256)) + CLOSING
    assert (response.output_text, response.status) == (REPLY, "completed")
    assert response.usage.output_tokens_details.reasoning_tokens == 256
    assert response.thinkcap["ended_by"] == "budget"


def test_the_event_sequence(serve_one):
    script = calls_weather()
    script["chains"][0].insert(script["chains"][0].index("<tool_call>"), "Looking.")
    proxy = serve_one(script)
    raw = proxy.post("/v1/responses", ASK | {"tools": [TOOL], "stream": True}).events
    events = TypeAdapter(list[ResponseStreamEvent]).validate_python(raw)
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert " ".join(
        kind.removeprefix("response.") for kind, _ in groupby(e.type for e in events)
    ) == (
        "created in_progress "
        "output_item.added content_part.added reasoning_text.delta reasoning_text.done "
        "content_part.done output_item.done "
        "output_item.added content_part.added output_text.delta output_text.done "
        "content_part.done output_item.done "
        "output_item.added function_call_arguments.delta function_call_arguments.done "
        "output_item.done completed"
    )
    with proxy.openai.responses.stream(**ASK, tools=[TOOL]) as stream:
        response = stream.get_final_response()
    call = response.output[2]
    assert (response.output_text, call.name, call.arguments) == (
        "Looking.",
        "weather",
        '{"city": "Oslo"}',
    )


def test_items_become_one_conversation():
    items = [
        {"role": "developer", "content": [{"type": "input_text", "text": "Two"}]},
        {"role": "user", "content": "Hi"},
        {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "Hm"}]},
        {"type": "function_call", "call_id": "c1", "name": "weather", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c1", "output": "Cold"},
        {"role": "developer", "content": "Late"},
    ]
    call = {"id": "c1", "type": "function", "function": {"name": "weather", "arguments": "{}"}}
    request = read(
        {"instructions": "One", "input": items, "tools": [TOOL, {"type": "web_search"}]}
    ).requests[0]
    assert request.tools == [WEATHER]
    assert request.messages == [
        {"role": "system", "content": "One\n\nTwo"},
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": "", "reasoning_content": "Hm", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": "Cold"},
        {"role": "user", "content": "Late"},
    ]


def test_a_free_text_tool_in_a_namespace(serve_one):
    call = [
        "<tool_call>",
        '\n{"name": "files__patch", "arguments": {"input": "a\\nb"}}\n',
        "</tool_call>",
    ]
    tools = [
        {
            "type": "namespace",
            "name": "files",
            "description": "",
            "tools": [{"type": "custom", "name": "patch"}],
        }
    ]
    item = (
        serve_one(thinks(words(3), then=[*call, EOS]))
        .openai.responses.create(**ASK, tools=tools)
        .output[1]
    )
    assert (item.type, item.namespace, item.name, item.input) == (
        "custom_tool_call",
        "files",
        "patch",
        "a\nb",
    )


def test_a_text_format(serve_one):
    class Verdict(BaseModel):
        sure: bool

    response = serve_one(long_thought(5)).openai.responses.parse(**ASK, text_format=Verdict)
    assert json.loads(response.output_text) == {"sure": response.output_parsed.sure}


def test_running_out_of_tokens(serve_one):
    reply = serve_one(long_thought()).post(
        "/v1/responses", ASK | {"max_output_tokens": 2, "stream": True}
    )
    last = reply.events[-1]
    assert last["type"] == "response.incomplete"
    assert last["response"]["incomplete_details"] == {"reason": "max_output_tokens"}


def test_there_are_no_conversations(serve_one):
    with pytest.raises(openai.BadRequestError, match="use previous_response_id"):
        serve_one(long_thought()).openai.responses.create(**ASK, conversation="conv_1")
