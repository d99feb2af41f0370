"""Tool calls and schemas, on real engines."""

import json
import re

import jsonschema
import pytest

from tests.support.cuts import CLOSING
from tests.support.puppet import EOS, MARKERS, TURN
from tests.support.rig import QUESTION
from tests.support.scripts import (
    CALL,
    REPLY,
    WEATHER,
    calls_weather,
    long_thought,
    text,
    thinks,
    words,
)

OSLO = ("weather", '{"city": "Oslo"}')
CLOCK = {"type": "function", "function": {"name": "clock"}}
SCHEMA = {
    "type": "object",
    "properties": {
        "sure": {"type": "boolean"},
        "size": {"type": "integer", "minimum": 1, "maximum": 9},
    },
    "required": ["sure", "size"],
    "additionalProperties": False,
}
FORMAT = {"type": "json_schema", "json_schema": {"name": "verdict", "schema": SCHEMA}}


def test_a_call_after_the_thinking(serve):
    proxy = serve(calls_weather())
    for budget, thinking in ((None, 30), (8, 8), (0, 0)):
        for result in (proxy.ask(budget, tools=[WEATHER]), proxy.stream(budget, tools=[WEATHER])):
            assert (result.calls, result.answer, result.finish) == ([OSLO], "", "tool_calls")
            assert (result.thinking, result.report.get("reread")) == (thinking, None)


def test_a_call_inside_the_thinking_is_never_cut(serve):
    proxy = serve({"chains": [[TURN, "<think>", *words(5), *CALL, EOS]]})
    for budget in (6, 8, 11, 12):
        result = proxy.stream(budget, tools=[WEATHER])
        assert (result.calls, result.finish) == ([OSLO], "tool_calls")
        assert (result.thought, result.thinking) == (text(words(5)), 5)
        # llama-server would have cut the call, so its request is given up.
        assert result.report.get("reread", 0) <= (4 + budget if proxy.upstream else 0)


def test_a_draft_is_not_the_call(serve):
    draft = [*CALL[:3], '"Rome"}', *CALL[4:]]
    script = thinks([*draft, *words(5)], then=["<tool_call>"], trigger=" w4", later=[[*CALL, EOS]])
    result = serve(script).stream(tools=[WEATHER])
    assert (result.calls, result.thought) == ([OSLO], text([*draft, *words(5)]))


def test_arguments_are_held_to_the_schema_with_auto(serve):
    wrong = [*CALL[:3], '"Paris"}', *CALL[4:]]
    proxy = serve(thinks(words(5), then=[*wrong, EOS]))
    result = proxy.ask(tools=[WEATHER], parallel_tool_calls=False)
    [(_, arguments)] = result.calls
    assert json.loads(arguments)["city"] in ("Oslo", "Rome")
    assert "reread" not in result.report


@pytest.mark.parametrize(
    ("choice", "names"),
    [
        ("required", {"weather", "clock"}),
        ({"type": "function", "function": {"name": "clock"}}, {"clock"}),
    ],
)
def test_a_forced_call_follows_the_thinking(serve, choice, names):
    proxy = serve(long_thought(30))
    for budget, thinking in ((None, 30), (8, 8), (0, 0)):
        fields = {"tools": [WEATHER, CLOCK], "tool_choice": choice, "parallel_tool_calls": False}
        result = proxy.stream(budget, **fields)
        [(name, arguments)] = result.calls
        assert name in names
        assert json.loads(arguments) in ({}, {"city": "Oslo"}, {"city": "Rome"})
        assert (result.thinking, result.answer, result.finish) == (thinking, "", "tool_calls")
        assert "reread" not in result.report


def test_tool_choice_none(serve):
    result = serve(calls_weather()).ask(tools=[WEATHER], tool_choice="none")
    assert (result.calls, result.finish) == ([], "stop")
    assert "<tool_call>" not in result.answer


def test_parallel_calls_have_their_own_ids(serve_one):
    second = ["\n<tool_call>", '\n{"name":"clock","arguments":{}}\n</tool_call>']
    proxy = serve_one(thinks(words(3), then=[*CALL, *second, EOS]))
    with proxy.openai.chat.completions.stream(
        model="any", messages=QUESTION, temperature=0, extra_body={"tools": [WEATHER, CLOCK]}
    ) as stream:
        calls = stream.get_final_completion().choices[0].message.tool_calls
    assert [(call.function.name, call.function.arguments) for call in calls] == [
        OSLO,
        ("clock", "{}"),
    ]
    assert len({call.id for call in calls}) == 2
    assert proxy.ask(tools=[WEATHER, CLOCK], parallel_tool_calls=False).calls == [OSLO]


def test_a_call_that_runs_out_of_tokens_comes_as_text(serve_one):
    result = serve_one(calls_weather()).ask(0, tools=[WEATHER], max_tokens=4)
    assert (result.calls, result.answer, result.finish) == ([], text(CALL[:4]), "length")


def test_xml_arguments_are_typed_by_the_schema(serve, templates):
    note = 'a < b\n"quoted"\n'
    call = [
        "<tool_call>",
        "\n<function=save>\n<parameter=code>\n007\n</parameter>\n",
        "<parameter=count>\n3\n</parameter>\n<parameter=note>\n",
        note,
        "\n</parameter>\n</function>\n",
        "</tool_call>",
    ]
    chains = [["<think>\n", *words(9), "</think>", "\n\n", *call, EOS]]
    script = {
        "chains": chains,
        "template": templates["Qwen3.5-4B"],
        "markers": [*MARKERS, "<think>\n"],
    }
    types = {"code": {"type": "string"}, "count": {"type": "integer"}, "note": {"type": "string"}}
    tool = {"type": "function", "function": {"name": "save", "parameters": {"properties": types}}}
    [(name, arguments)] = serve(script).stream(4, tools=[tool]).calls
    assert (name, json.loads(arguments)) == ("save", {"code": "007", "count": 3, "note": note})


def test_a_schema_constrains_the_answer_and_leaves_the_thinking_free(serve):
    proxy = serve(long_thought(30))
    for budget, thought in ((None, text(words(30))), (8, text(words(8)) + CLOSING), (0, "")):
        for fields in ({"response_format": FORMAT}, {"json_schema": SCHEMA}):
            result = proxy.stream(budget, **fields)
            jsonschema.validate(json.loads(result.answer), SCHEMA)
            assert (result.thought, result.finish, result.report.get("reread")) == (
                thought,
                "stop",
                None,
            )


def test_a_schema_on_a_model_that_does_not_think(serve):
    result = (proxy := serve({"chains": []})).ask(100, response_format=FORMAT)
    jsonschema.validate(json.loads(result.answer), SCHEMA)
    assert result.thought == ""
    # llama-server goes back to its last checkpoint, of which b9222 has none in so short a prompt.
    assert result.report.get("reread", 0) < (result.usage.prompt_tokens if proxy.upstream else 1)


def test_a_pattern_beyond_a_grammar_is_left_to_the_validator(serve_one):
    proxy = serve_one(thinks(words(3), then=['"a@', 'b.c"', EOS]))
    result = proxy.ask(json_schema={"type": "string", "pattern": r"^(?!\.)\w+@[\w.]+$"})
    assert (result.answer, result.report.get("warning")) == ('"a@b.c"', None)


def test_json_object(serve_one):
    proxy = serve_one(thinks(words(3), then=['{"a"', ": 1}", EOS]))
    assert proxy.ask(response_format={"type": "json_object"}).answer == '{"a": 1}'


def test_with_tools_and_a_schema_it_may_do_either(serve_one):
    fields = {"tools": [WEATHER], "response_format": FORMAT}
    assert serve_one(calls_weather()).ask(8, **fields).calls == [OSLO]
    answer = ['{"sure": true, ', '"size": 2}']
    assert serve_one(thinks(words(30), then=[*answer, EOS])).ask(8, **fields).answer == text(answer)


def test_a_grammar_that_uses_its_own_root(serve):
    grammar = 'root ::= "root" | "\\root" root | [root] root-2\nroot-2 ::= "!"'
    result = serve(long_thought(30)).ask(8, grammar=grammar, max_tokens=200)
    assert re.fullmatch(r"(\root)*(root|[root]!)", result.answer)


def test_a_grammar(serve):
    result = serve(long_thought(30)).ask(
        8, grammar='\ufeff# comment\r\nroot ::= word "!"\nword ::= "Yes"'
    )
    assert (result.thinking, result.answer, result.report.get("reread")) == (8, "Yes!", None)


@pytest.mark.parametrize(
    "fields",
    [
        {"grammar": "root ::= missing"},
        {"grammar": "nonsense"},
        {"grammar": 'root ::= root "a" | "b"'},
        {"json_schema": {"type": "text"}},
    ],
)
def test_what_cannot_be_compiled_gets_a_400_before_any_thinking(serve, fields):
    proxy = serve(long_thought())
    before = proxy.upstream and proxy.upstream.metric("tokens_predicted_total")
    assert proxy.chat(stream=True, **fields).status == 400
    if proxy.upstream:
        assert proxy.upstream.metric("tokens_predicted_total") - before <= 1
    assert proxy.ask(1).answer == REPLY
