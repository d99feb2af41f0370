"""Tool-call syntaxes: what a real template writes is read back, and its grammar allows it."""

import json

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from tests.support.calls import SCHEMA, parsed, read
from tests.support.gbnf import call_grammar
from thinkcap.core.events import CallArguments
from thinkcap.model.families.calls import CallReader
from thinkcap.model.families.detect import detect
from thinkcap_backends.grammar.syntax import SYNTAXES
from thinkcap_backends.grammar.tools import Toolset
from thinkcap_backends.protocol import Chat
from thinkcap_backends.text.template import ChatTemplate

TEMPLATES = {
    "hermes": "Qwen-Qwen3-0.6B",
    "qwen-xml": "Qwen3.5-4B",
    "muse": "muse-glimmer",
    "gpt-oss": "openai-gpt-oss-120b",
    "mistral": "mistralai-Ministral-3-14B-Reasoning-2512",
    "gemma4": "google-gemma-4-31B-it",
    "glm": "GLM-4.6",
    "deepseek": "deepseek-ai-DeepSeek-V3.1",
    "deepseek-r1": "deepseek-ai-DeepSeek-R1-Distill-Qwen-32B",
    "deepseek-v3.2": "deepseek-ai-DeepSeek-V3.2",
    "deepseek-v4": "deepseek-ai-DeepSeek-V4",
    "kimi": "Kimi-K2-Thinking",
    "minimax": "MiniMax-M2",
}
TRICKY = {"code": "007", "count": 3, "list": [1, 2.5], "note": ' a < b && "c"\n\n  \\n</p> é😀 \n'}

texts = st.text(st.sampled_from('a1 \n"\\<>/{}[],:=|é😀'), max_size=12)
arguments = st.fixed_dictionaries(
    {"code": texts},
    optional={"count": st.integers(-99, 99), "list": st.lists(st.integers(0, 9)), "note": texts},
)


@pytest.fixture(scope="module")
def write(templates):
    compiled = {name: ChatTemplate(templates[file]) for name, file in TEMPLATES.items()}

    def written(name, *calls):
        """What follows the opener, to the end of the last call."""
        listed = [
            {
                "id": f"call0000{n}",
                "type": "function",
                "function": {"name": "run", "arguments": json.dumps(call)},
            }
            for n, call in enumerate(calls)
        ]
        tool = {
            "type": "function",
            "function": {"name": "run", "description": "d", "parameters": SCHEMA},
        }
        messages = [{"role": "user", "content": "QQ"}, {"role": "assistant", "tool_calls": listed}]
        text = compiled[name].render(Chat(messages, [tool]), generation_prompt=False)
        syntax = SYNTAXES[name]
        text = text.rpartition("QQ")[2].partition(syntax.openers[0])[2]
        last = (syntax.closer or syntax.tail or "}").split()[-1]
        return text[: text.rindex(last) + len(last)]

    return written


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_round_trip_is_exact_byte_for_byte(templates, write, judge, name):
    syntax = SYNTAXES[name]
    assert detect(templates[TEMPLATES[name]], ()).syntax is syntax
    calls = [TRICKY] if syntax.between is None else [TRICKY, {"code": ""}]
    text = write(name, *calls)
    for pieces in ([text], text):
        reader = read(name, pieces)
        assert (parsed(reader), reader.rest) == ([("run", call) for call in calls], "")
    assert judge.accepts(
        call_grammar(Toolset(syntax, {"run": SCHEMA}), syntax.openers[0], ""), text
    )


@pytest.mark.parametrize("name", TEMPLATES)
def test_the_grammar_refuses_what_the_schema_does(write, judge, name):
    syntax = SYNTAXES[name]
    grammar = call_grammar(Toolset(syntax, {"run": SCHEMA}, parallel=False), syntax.openers[0], "")
    assert judge.accepts(grammar, write(name, {"count": 1, "code": "x"}))
    for wrong in ({"count": 1}, {"code": "x", "count": "many"}, {"code": "x", "other": 1}):
        assert not judge.accepts(grammar, write(name, wrong))
    assert not judge.accepts(grammar, write(name, {"code": "x"}).replace("run", "walk"))
    if syntax.between is not None:
        assert not judge.accepts(grammar, write(name, {"code": "x"}, {"code": "y"}))


def test_optional_members_cannot_repeat_for_ever(judge):
    grammar = call_grammar(Toolset(SYNTAXES["hermes"], {"run": SCHEMA}), "<tool_call>", "")
    call = '{"name": "run", "arguments": {"code": "x"%s}}</tool_call>'
    assert judge.accepts(grammar, call % ', "count": 1')
    assert not judge.accepts(grammar, call % (', "count": 1' * 4))


@given(st.sampled_from(list(TEMPLATES)), arguments, st.integers(1, 9))
def test_any_arguments_survive_any_splitting(write, name, call, size):
    # Gemma's template writes a string between two of these, and has no way to escape one.
    assume(name != "gemma4" or '<|"|>' not in str(call))
    text = write(name, call)
    assert parsed(read(name, [text[n : n + size] for n in range(0, len(text), size)])) == [
        ("run", call)
    ]


@given(st.sampled_from(list(TEMPLATES)), arguments, st.data())
def test_a_damaged_call_is_never_dropped(write, name, call, data):
    text = write(name, call)
    at = data.draw(st.integers(0, len(text)))
    damaged = text[:at] + data.draw(texts) + text[data.draw(st.integers(at, len(text))) :]
    reader = read(name, [damaged])
    assert len(parsed(reader)) == reader.calls
    assert reader.calls or reader.rest == reader.opener + damaged


@pytest.mark.parametrize("name", ["hermes", "qwen-xml", "gemma4"])
def test_long_arguments_stream_as_they_are_made(write, name):
    syntax = SYNTAXES[name]
    reader = CallReader(Toolset(syntax, {"run": SCHEMA}), syntax.openers[0], str)
    reader.decode(write(name, {"code": "x" * 100 + "END"}).partition("END")[0])
    assert isinstance(reader.events[-1], CallArguments)
    assert reader.events[-1].text.endswith("x" * 100)


@pytest.mark.parametrize(
    ("schema", "written", "value"),
    [
        ({"type": ["string", "null"]}, "null", None),
        ({"type": ["string", "null"]}, "12", "12"),
        ({"anyOf": [{"type": "integer"}, {"type": "string"}]}, "12", 12),
        ({"enum": ["1", "2"]}, "1", "1"),
        ({"type": "boolean"}, "True", True),
        ({"type": "object"}, "{'a': None}", {"a": None}),
        ({}, "plain words", "plain words"),
        ({}, "NaN", "NaN"),
    ],
)
def test_a_bare_value_is_typed_by_the_schema(schema, written, value):
    text = f"run<arg_key>x</arg_key><arg_value>{written}</arg_value></tool_call>"
    assert parsed(read("glm", [text], {"properties": {"x": schema}})) == [("run", {"x": value})]
