"""Responses carries thinking to frameworks and back, in replies that Open Responses allows."""

import pytest
from openai.types.responses import ResponseStreamEvent
from openresponses_types import types as spec
from pydantic import TypeAdapter

from tests.support.responses_api import ASK, TOOL
from tests.support.scripts import calls_weather, text, words
from thinkcap.dialects.responses.reader import read

THOUGHT = text(words(30))
WANTS = {"reasoning": {"summary": "auto"}, "include": ["reasoning.encrypted_content"]}
EVENTS = [getattr(spec, name) for name in dir(spec) if name.endswith("StreamingEvent")]


@pytest.mark.parametrize("kept", ["summary", "encrypted_content", "content"])
def test_any_one_form_of_the_thought_brings_it_back(serve_one, kept):
    reply = serve_one(calls_weather()).post("/v1/responses", ASK | WANTS | {"tools": [TOOL]})
    thought, call = reply.json["output"]
    items = [{"role": "user", "content": "Hi"}, {"type": "reasoning", kept: thought[kept]}, call]
    assert read({"input": items}).requests[0].messages[1]["reasoning_content"] == THOUGHT


def test_a_summary_streams_in_place_of_the_content(serve_one):
    proxy = serve_one(calls_weather())
    raw = proxy.post("/v1/responses", ASK | WANTS | {"tools": [TOOL], "stream": True}).events
    TypeAdapter(list[ResponseStreamEvent]).validate_python(raw)
    deltas = [e["delta"] for e in raw if e["type"] == "response.reasoning_summary_text.delta"]
    assert "".join(deltas) == THOUGHT
    for event in raw:
        assert any(_is_valid(kind, event) for kind in EVENTS), event
    with proxy.openai.responses.stream(**ASK, **WANTS, tools=[TOOL]) as stream:
        assert stream.get_final_response().output[0].summary[0].text == THOUGHT
    plain = proxy.post("/v1/responses", ASK).json["output"][0]
    assert (plain["summary"], "encrypted_content" in plain) == ([], False)


def test_replies_are_valid_however_the_request_was_spelt(serve_one):
    proxy = serve_one(calls_weather())
    allowed = {"type": "allowed_tools", "tools": [{"type": "function", "name": "weather"}]}
    for fields in (
        {},
        {"temperature": None, "top_p": "0.5", "max_output_tokens": "2", "text": {}},
        {"reasoning": {"effort": "minimal"}, "tool_choice": "Auto"},
        {"tools": [{"name": "weather"}, {"type": "web_search"}], "tool_choice": allowed},
        {"text": {"format": {"type": "json_schema", "schema": {"const": 1}}}},
    ):
        reply = proxy.post("/v1/responses", ASK | fields)
        spec.ResponseResource.model_validate_json(reply.text, strict=True)


def _is_valid(kind, event):
    try:
        kind.model_validate(event)
    except ValueError:
        return False
    return True
