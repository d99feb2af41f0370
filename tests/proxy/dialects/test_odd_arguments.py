"""JSON in a call's arguments that one parser takes and the next does not."""

import json

import pytest

from tests.support.calls import read
from tests.support.messages_api import ASK, TOOL
from tests.support.rig import QUESTION
from tests.support.scripts import CALL, WEATHER, calls_weather, calls_with, thinks, words

HALF_AN_EMOJI = r'{"input": "a\ud83d"}'


def after_a_call_with(arguments):
    call = {"id": "1", "function": {"name": "f", "arguments": arguments}}
    return [
        *QUESTION,
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "content": "x"},
    ]


@pytest.mark.parametrize("constant", ["NaN", "Infinity", "-Infinity"])
def test_what_only_python_takes_for_json_stays_text(constant):
    text = f'{{"name": "run", "arguments": {{"count": {constant}}}}}</tool_call>'
    reader = read("hermes", [text])
    assert (reader.calls, reader.rest) == (0, "<tool_call>" + text)


@pytest.mark.parametrize("arguments", ['{"n": 51090942171709440001}', HALF_AN_EMOJI])
def test_a_message_has_the_arguments_as_they_were_written(serve_one, arguments):
    tool = {"name": "f", "input_schema": {"type": "object"}}
    message = serve_one(calls_with(arguments)).anthropic.messages.create(**ASK, tools=[tool])
    assert message.content[-1].input == json.loads(arguments)


def test_half_an_emoji_in_free_text_is_replaced(serve_one):
    response = serve_one(calls_with(HALF_AN_EMOJI)).openai.responses.create(
        model="x", input="Hi", temperature=0, tools=[{"type": "custom", "name": "f"}]
    )
    assert response.output[-1].input == "a\ufffd"


def test_so_is_half_an_emoji_that_is_sent_back(serve):
    proxy = serve(thinks(words(3)))
    half, replaced = (
        proxy.ask(messages=after_a_call_with(arguments)).usage.prompt_tokens
        for arguments in (HALF_AN_EMOJI, '{"input": "a\ufffd"}')
    )
    assert half == replaced


def test_arguments_that_are_nested_too_deeply_are_refused(serve_one):
    messages = after_a_call_with("[" * 5000 + r'"\n"' + "]" * 5000)
    refusal = serve_one(thinks(words(3))).chat(messages=messages)
    assert (refusal.status, "nested too deeply" in refusal.text) == (400, True)


def test_a_native_call_that_a_stop_string_breaks_off_arrives_as_text(serve_one):
    proxy = serve_one(calls_weather(), "--mode", "native")
    result = proxy.ask(tools=[WEATHER], stop=[CALL[3]])
    assert (result.calls, result.finish, "weather" in result.answer) == ([], "stop", True)
    message = proxy.anthropic.messages.create(**ASK, tools=[TOOL], stop_sequences=[CALL[3]])
    assert message.content[-1].type == "text"
