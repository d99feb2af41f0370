"""`strict`, `tool_choice` and `parallel_tool_calls` hold, or the turn ends in an error."""

import json

import anthropic
import openai
import pytest

from tests.support.puppet import EOS, TURN
from tests.support.rig import QUESTION
from tests.support.scripts import CALL, WEATHER, calls_with, text, thinks, words
from tests.support.toy import toy, whole_calls
from thinkcap.core.events import Answer, CallArguments, CallEnd, CallStart, Outcome
from thinkcap.core.request import Request
from thinkcap.runtime.validation import Validation
from thinkcap_backends.errors import InvalidReply

UNIQUE = {"type": "array", "uniqueItems": True}
IDS = {"type": "object", "properties": {"ids": UNIQUE}}
HALF = {"type": "number", "minimum": 0, "maximum": 0.5}
OSLO = ("weather", '{"city": "Oslo"}')
DELETE = ["<tool_call>", '\n{"name": "delete", "arguments": {}}\n', "</tool_call>"]
ONLY_WEATHER = {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [WEATHER]}}


def tool(name, parameters=None, **more):
    function = {"name": name, "parameters": parameters or {"type": "object"}, **more}
    return {"type": "function", "function": function}


def answer_format(schema, **more):
    return {"type": "json_schema", "json_schema": {"name": "value", "schema": schema, **more}}


def drafts(draft, then):
    """It ends its turn with a call inside the thinking, and calls again once that is closed."""
    return {
        "chains": [[TURN, "<think>", " a", *draft, EOS]],
        "trigger": draft[1],
        "later": [["\n\n", *then, EOS]],
    }


def test_a_draft_of_a_call_that_is_not_allowed_is_never_delivered(serve):
    proxy = serve(drafts(DELETE, then=CALL))
    fields = {"tools": [WEATHER, tool("delete")], "tool_choice": ONLY_WEATHER}
    for result in (proxy.ask(**fields), proxy.stream(**fields)):
        assert (result.calls, result.thought) == ([OSLO], " a" + text(DELETE))
        assert "reread" not in result.report
    assert proxy.ask(tools=fields["tools"]).calls == [("delete", "{}")]


@pytest.mark.parametrize("ending", [[], ["</think>", "\n\n"]])
@pytest.mark.parametrize("draft", [DELETE, CALL[:3]])
def test_nor_is_one_to_an_unknown_tool_or_one_that_breaks_off(draft, ending):
    stage = toy().turn(tools=[WEATHER]).play(["<think>", " a", *draft, *ending], after_cut=CALL)
    assert (stage.calls, stage.answer, stage.thought) == ([OSLO], "", " a" + text(draft))


def test_nor_one_that_runs_into_max_tokens():
    stage = toy().turn(tools=[WEATHER], max_tokens=64)
    stage.play(["<think>", "<tool_call>", '{"name": "delete", "arguments": {"a": "', *words(99)])
    assert (stage.turn.finish, stage.answer) == ("length", "")
    assert not any(isinstance(event, CallStart) for event in stage.events)


def test_two_calls_inside_the_thinking_are_one_without_parallel_calls(serve_one):
    second = ["\n<tool_call>", '\n{"name":"weather","arguments":{"city":"Rome"}}\n</tool_call>']
    proxy = serve_one({"chains": [[TURN, "<think>", " a", *CALL, *second, EOS]]})
    assert len(proxy.stream(tools=[WEATHER]).calls) == 2
    result = proxy.stream(tools=[WEATHER], parallel_tool_calls=False)
    assert (result.calls, result.answer) == ([OSLO], "")


def test_a_strict_draft_stands_if_it_is_valid_and_is_made_again_if_not(serve):
    paris = [*CALL[:1], '\n{"name": "weather", "arguments": {"city": "Paris"}}\n', CALL[-1]]
    proxy = serve(drafts(paris, then=CALL))
    strict = tool(**WEATHER["function"], strict=True)
    for result in (proxy.ask(tools=[strict]), proxy.stream(tools=[strict])):
        assert (result.calls, result.report["remakes"]) == ([OSLO], 1)
        assert (result.thought, result.report.get("reread")) == (" a" + text(paris), None)
    for stands in (tool("weather", strict=True), WEATHER):
        assert proxy.stream(tools=[stands]).calls == [("weather", '{"city": "Paris"}')]


def test_a_number_out_of_bounds_is_made_again_from_the_same_thought(serve):
    # The puppet ends its turn after any digit that a grammar makes it write.
    script = thinks(words(3), then=["9e", "-1", EOS])
    script["chains"] += [[digit, EOS] for digit in "0123456789"]
    proxy = serve(script)
    result = proxy.ask(response_format=answer_format(HALF))
    assert 0 <= float(result.answer) <= 0.5
    assert (result.thought, result.thinking, result.report["remakes"]) == (text(words(3)), 3, 1)
    assert (result.finish, result.report.get("warning")) == ("stop", None)
    loose = proxy.ask(response_format=answer_format(HALF, strict=False))
    assert (loose.answer, "(maximum)" in loose.report["warning"]) == ("9e-1", True)


def test_a_strict_calls_number_is_made_again_too(serve):
    opening = ["<tool_call>", '\n{"name": "f", "arguments": {"n": ']
    script = thinks(words(3), then=["Well.", *opening, "9e-1", "}}\n", "</tool_call>", EOS])
    script["chains"] += [[digit, "}}\n"] for digit in "0123456789"]
    result = serve(script).ask(tools=[tool("f", {"properties": {"n": HALF}}, strict=True)])
    [(_, arguments)] = result.calls
    assert (result.answer, result.report["remakes"]) == ("Well.", 1)
    assert 0 <= json.loads(arguments)["n"] <= 0.5


def test_an_answer_that_stays_invalid_is_an_error_in_every_dialect(serve_one):
    proxy = serve_one(thinks(words(3), then=["[1,", " 1]", EOS]))
    flat = {"type": "json_schema", "name": "value", "schema": UNIQUE}
    bodies = {
        "/v1/chat/completions": {"messages": QUESTION, "response_format": answer_format(UNIQUE)},
        "/v1/completions": {"prompt": "</think>\n\n", "json_schema": UNIQUE},
        "/v1/responses": {"input": "Hi", "text": {"format": flat}},
        "/v1/messages": {"messages": QUESTION, "output_config": {"format": flat}},
    }
    for route, body in bodies.items():
        whole = proxy.post(route, body | {"temperature": 0})
        assert (whole.status, whole.json["error"]["code"]) == (502, "invalid_reply"), route
        assert "uniqueItems" in whole.text
        streamed = proxy.post(route, body | {"temperature": 0, "stream": True})
        assert streamed.events[-1]["error"]["code"] == "invalid_reply"
    with pytest.raises(openai.APIError, match="not valid under its schema"):
        proxy.stream(json_schema=UNIQUE)


def test_a_strict_call_that_is_invalid_never_ends_in_a_stream(serve_one):
    proxy = serve_one(calls_with('{"ids": [1, 1]}'))
    offered = {"type": "function", "name": "f", "parameters": IDS, "strict": True}
    body = {"input": "Hi", "tools": [offered], "stream": True, "temperature": 0}
    events = proxy.post("/v1/responses", body).events
    done = [event["item"]["type"] for event in events if event["type"].endswith("item.done")]
    assert ("function_call" in done, events[-2]["type"]) == (False, "response.failed")
    with pytest.raises(anthropic.APIStatusError, match="the call to f is not valid"):
        tools = [{"name": "f", "input_schema": IDS, "strict": True}]
        proxy.anthropic.messages.create(model="m", max_tokens=99, messages=QUESTION, tools=tools)
    loose = proxy.stream(tools=[tool("f", IDS)])
    assert (loose.calls, "at /ids" in loose.report["warning"]) == ([("f", '{"ids": [1, 1]}')], True)


def test_a_value_that_runs_out_of_tokens_or_cannot_be_judged_has_not_failed(serve_one):
    proxy = serve_one(thinks(words(3), then=["[1,", " 1]", EOS]))
    cut_short = proxy.ask(0, json_schema=UNIQUE, max_tokens=1)
    assert (cut_short.answer, cut_short.finish) == ("[1,", "length")
    unjudged = proxy.ask(json_schema=UNIQUE | {"not": {"$ref": "other.json"}})
    assert (unjudged.answer, "not checked" in unjudged.report["warning"]) == ("[1, 1]", True)


@pytest.mark.parametrize("part", [{"$ref": "other.json#/a"}, {"type": "string", "pattern": "^(a$"}])
def test_a_tool_that_llama_server_cannot_compile_is_still_offered(serve, part):
    proxy = serve(calls_with('{"a": "b"}'))
    result = proxy.ask(tools=[tool("f", {"properties": {"a": part}}, strict=True)])
    assert result.calls == [("f", '{"a": "b"}')]


def call_of(name, arguments="{}"):
    return [CallStart("1", name), CallArguments(arguments), CallEnd()]


def watching(**fields):
    sent = []
    request = Request(tools=[tool("f", IDS), tool("g")], streamed=True, **fields)
    return Validation(request, sent.extend), sent


async def test_a_strict_call_streams_but_only_its_check_lets_it_end():
    validation, sent = watching(strict_tools=frozenset("f"))
    for event in [*call_of("f"), *call_of("g")]:
        validation.emit([event])
    assert sent == call_of("f")[:2]
    await validation.passed(Outcome("tool_calls"))
    assert whole_calls(sent) == [("f", "{}"), ("g", "{}")]


async def test_where_no_grammar_held_it_a_call_that_is_ruled_out_is_not_sent():
    validation, sent = watching(allowed_tools=frozenset("f"))
    for event in [Answer("So"), *call_of("g")]:
        validation.emit([event])
    assert await validation.calls_for_a_remake("tool_calls")
    with pytest.raises(InvalidReply, match="called g, which tool_choice does not allow"):
        await validation.passed(Outcome("tool_calls"))
    assert sent == [Answer("So")]


async def test_a_required_call_that_is_missing_is_no_success():
    validation, _ = watching(tool_choice="required")
    validation.emit([Answer("No")])
    with pytest.raises(InvalidReply, match="no whole call"):
        await validation.passed(Outcome("stop"))
