"""Calls as models really write them: in their own order, and with closers missing."""

import itertools

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.calls import parsed, read
from tests.support.gbnf import call_grammar
from tests.support.puppet import EOS, MARKERS
from tests.support.scripts import words
from tests.support.tagged_calls import FIND, TAGGED, TEXT, WHOLE, body, call, check, grammar, tool
from tests.support.toy import toy
from thinkcap_backends.grammar.syntax import SYNTAXES, closers_in
from thinkcap_backends.grammar.tools import Toolset

PLACE = {
    "oneOf": [
        tool(kind={"const": "code"}, zip=WHOLE),
        tool(kind={"const": "address"}, zip={"type": "string", "pattern": r"^\d{5}$"}),
        tool(city=TEXT),
    ]
}


@pytest.mark.parametrize("name", SYNTAXES)
def test_arguments_come_in_any_order_but_none_may_be_missing(judge, name):
    arguments = {"path": "/", "name": "7", "limit": 2, "depth": 1}
    rules = grammar(name, FIND)
    for order in itertools.permutations(arguments.items()):
        assert judge.accepts(rules, call(name, dict(order)))
    for missing in FIND["required"]:
        assert not judge.accepts(
            rules, call(name, {k: v for k, v in arguments.items() if k != missing})
        )


@pytest.mark.parametrize("name", ["hermes", "qwen-xml"])
def test_so_do_many_arguments_and_the_members_inside_one(judge, name):
    many = dict.fromkeys("abcdefghijkl", WHOLE)
    schema = tool(**many, inner=tool(x=WHOLE, y=WHOLE))
    arguments = {"inner": {"y": 1, "x": 2}} | dict.fromkeys(reversed(many), 0)
    check(judge, name, schema, call(name, arguments), arguments)
    del arguments["c"]
    assert not judge.accepts(grammar(name, schema), call(name, arguments))


@pytest.mark.parametrize("name", SYNTAXES)
def test_a_branch_types_and_constrains_its_arguments(judge, name):
    for arguments in (
        {"kind": "address", "zip": "90210"},
        {"zip": "90210", "kind": "address"},
        {"zip": 90210, "kind": "code"},
        {"city": "12"},
    ):
        check(judge, name, PLACE, call(name, arguments), arguments)
    for wrong in ({"kind": "address", "zip": "902"}, {"kind": "code", "zip": "x"}, {"zip": 1}):
        assert not judge.accepts(grammar(name, PLACE), call(name, wrong))


@pytest.mark.parametrize("name", TAGGED)
def test_any_value_may_lack_its_closing_tag(judge, name):
    for order in (("path", "limit", "name"), ("name", "path", "limit")):
        arguments = {key: {"path": "a <b>", "name": "7", "limit": 2}[key] for key in order}
        for unclosed in (*([key] for key in order), order):
            check(judge, name, FIND, call(name, arguments, unclosed), arguments)


@pytest.mark.parametrize("name", SYNTAXES)
def test_any_closer_may_be_missing_while_one_is_left(judge, name):
    syntax, arguments = SYNTAXES[name], {"limit": 2, "name": "7", "path": "/"}
    closers = closers_in(syntax.tail + syntax.closer)
    for count in range(1, len(closers) + 1):
        for kept, unclosed in itertools.product(
            itertools.combinations(closers, count), ("", "path")
        ):
            text = body(name, arguments, [unclosed]) + "".join(kept)
            check(judge, name, FIND, text, arguments)


@pytest.mark.parametrize("name", [name for name in SYNTAXES if SYNTAXES[name].between is not None])
def test_the_next_call_ends_one_that_was_left_open(judge, name):
    syntax, arguments = SYNTAXES[name], {"limit": 2, "name": "7", "path": "/"}
    for tail in (syntax.tail, *closers_in(syntax.tail)):
        text = body(name, arguments, ["path"]).rstrip() + tail + syntax.between
        check(judge, name, FIND, text + call(name, arguments), arguments, arguments)


@given(st.sampled_from(TAGGED), st.data(), st.integers(1, 9))
def test_a_string_may_quote_the_syntax(name, data, size):
    syntax = SYNTAXES[name]
    marks = (
        syntax.tail,
        syntax.closer,
        syntax.openers[0],
        syntax.arguments.key + "path",
        "<",
        "\n",
    )
    quoted = [f"{mark} x" for mark in marks]
    arguments = {"path": "".join(data.draw(st.lists(st.sampled_from(quoted), max_size=4)))}
    text = call(name, arguments)
    pieces = [text[n : n + size] for n in range(0, len(text), size)]
    assert parsed(read(name, pieces, FIND)) == [("run", arguments)]


def test_a_call_that_ends_inside_its_last_closer_leaves_no_stray_text():
    reader = read("qwen-xml", [call("qwen-xml", {"path": "/"})[:-3]], FIND)
    assert (parsed(reader), reader.rest) == ([("run", {"path": "/"})], "")


@pytest.mark.parametrize("name", ["hermes", "qwen-xml", "gemma4"])
def test_a_part_that_cannot_be_compiled_is_left_free_and_the_rest_is_held(judge, name):
    spare = {f"m{n}": WHOLE for n in range(300)}
    odd = {"far": {"$ref": "other.json#/a"}, "bad": {"type": "string", "pattern": "("}}
    schema = tool(spare, **odd, **spare) | {"additionalProperties": True}
    arguments = {"m299": 1, "bad": "x", "far": [1], "unlisted": "y", "m0": 2}
    check(judge, name, schema, call(name, arguments), arguments)
    assert not judge.accepts(grammar(name, schema), call(name, arguments | {"m7": "x"}))


def test_a_model_that_slips_still_makes_its_call(serve, templates):
    slipped = [
        "<tool_call>",
        "\n<function=run>\n<parameter=zip>\n90210\n</parameter>\n",
        "<parameter=kind>\naddress\n</function>\n",
        "</tool_call>",
    ]
    script = {
        "chains": [["<think>\n", *words(3), "</think>", "\n\n", *slipped, EOS]],
        "template": templates["Qwen3.5-4B"],
        "markers": [*MARKERS, "<think>\n"],
    }
    offered = {"type": "function", "function": {"name": "run", "parameters": PLACE}}
    result = serve(script).stream(tools=[offered], max_tokens=60)
    assert result.calls == [("run", '{"zip": "90210", "kind": "address"}')]
    assert (result.answer, result.finish, result.report.get("warning")) == ("", "tool_calls", None)


@pytest.mark.parametrize("closer", ["", "\n</tool_call>"])
@pytest.mark.parametrize("second", [None, "\n", "\n<tool_call>\n"])
def test_a_call_may_lack_its_opener(judge, templates, closer, second):
    one = "<function=run>\n<parameter=city>\nOslo\n</parameter>\n</function>" + closer
    text = one if second is None else one + second + one
    offered = {"type": "function", "function": {"name": "run", "parameters": PLACE}}
    stage = toy(templates["Qwen3-Coder"]).turn(tools=[offered])
    stage.play(["I will look.", "\n\n", *text])
    assert stage.calls == [("run", '{"city": "Oslo"}')] * text.count("<function=")
    assert (stage.answer, stage.turn.finish) == ("I will look.", "tool_calls")
    rules = call_grammar(Toolset(SYNTAXES["qwen-xml"], {"run": PLACE}), "<function=", "")
    assert judge.accepts(rules, text.removeprefix("<function="))


def test_a_real_engine_makes_the_call_that_lacks_its_opener(serve, templates):
    bare = ["<function", "=run", ">\n<parameter=city>\nOslo\n</parameter>\n", "</function>"]
    script = {"chains": [["assistant\n", *bare, EOS]], "template": templates["Qwen3-Coder"]}
    script["markers"] = [*MARKERS, "assistant\n"]
    offered = {"type": "function", "function": {"name": "run", "parameters": PLACE}}
    result = serve(script).stream(tools=[offered], max_tokens=60)
    assert (result.calls, result.answer) == ([("run", '{"city": "Oslo"}')], "")


@given(st.sampled_from(list(SYNTAXES)), st.integers(0, 999))
def test_whatever_the_grammar_allows_is_read_as_a_valid_call(judge, name, seed):
    listed = {"enum": ["x", "1", 2]}
    schema = {
        "oneOf": [*PLACE["oneOf"][:2], tool(["b"], a=listed, b={"type": ["boolean", "null"]})]
    }
    syntax = SYNTAXES[name]
    if (syntax.heads[0][1] + syntax.tail).isascii():  # the judge invents nothing else
        rules = call_grammar(
            Toolset(syntax, {"run": schema}, parallel=False, plain_numbers=True),
            syntax.openers[0],
            "",
        )
        reader = read(name, [judge.invent(rules, seed)], schema)
        [(_, arguments)] = parsed(reader)
        jsonschema.validate(arguments, schema)
        assert not reader.rest.strip()
