"""Schemas as grammars, judged by llama.cpp and by jsonschema."""

import json
import re

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.gbnf import answer_grammar, call_grammar
from thinkcap_backends.grammar.limits import Unsupported
from thinkcap_backends.grammar.syntax import SYNTAXES
from thinkcap_backends.grammar.tools import Toolset

TREE = {
    "$ref": "#/$defs/node",
    "$defs": {
        "node": {
            "properties": {
                "leaf": {"type": "boolean"},
                "kids": {"items": {"$ref": "#/$defs/node"}, "maxItems": 1},
            },
            "required": ["leaf"],
        }
    },
}
EXAMPLES = [
    (TREE, {"leaf": False, "kids": [{"leaf": True}]}),
    ({"type": "object"}, {"a": [1.5e3, None, {"b": 'é\n"'}]}),
    ({"type": "string", "minLength": 2, "maxLength": 4}, "a😀"),
    ({"type": "string", "pattern": r"^[A-Z]{2}-\d+(\.[^.]?|\\)?$"}, 'AB-12."'),
    ({"type": "string", "pattern": "^https?://"}, "https://example.com/a"),
    ({"type": "string", "pattern": "[a-z]"}, "Not only one letter."),
    ({"type": "string", "format": "date-time"}, "2026-01-31T23:59:00.5Z"),
    ({"type": "number", "minimum": 0, "maximum": 1}, 0.25),
    ({"type": "number", "minimum": 0, "maximum": 1}, 1e-5),
    ({"type": "number", "minimum": 2}, 6.02e23),
    ({"type": ["integer", "null"], "exclusiveMinimum": 0}, 1),
    ({"prefixItems": [{"const": "a"}, {"enum": [1, None]}]}, ["a", None]),
    ({"type": "array", "minItems": 2, "maxItems": 3, "items": {"type": "null"}}, [None, None]),
    ({"additionalProperties": {"type": "integer"}}, {"x": 1, "y": -2}),
    (
        {"allOf": [{"properties": {"a": {"const": 1}}, "required": ["a"]}, {"required": ["b"]}]},
        {"a": 1, "b": 2},
    ),
    ({"properties": {"a": {"const": 1}, "b": {"const": 2}, "c": {"const": 3}}}, {"b": 2}),
    ({"oneOf": [{"type": "boolean"}, {"type": "array", "maxItems": 0}]}, []),
]
DOUBLING = {str(n): {"allOf": [{"$ref": f"#/{n + 1}"}] * 2} for n in range(30)}
keywords = st.sampled_from(
    """type properties items required enum const anyOf allOf $ref pattern minimum maxItems
    minLength a""".split()  # noqa: SIM905
)
leaves = st.sampled_from(
    [None, True, False, 0, 2, -1, 1.5, "#", "#/a", "(a|)*", "", "object", "string", "integer"]
)
junk = st.recursive(
    leaves, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keywords, inner, max_size=4)
)


@pytest.mark.parametrize(("schema", "example"), EXAMPLES)
def test_a_grammar_allows_valid_values_and_no_others(judge, schema, example):
    for indent, escaped in ((None, False), (2, False), (None, True)):
        text = json.dumps(example, indent=indent, ensure_ascii=escaped)
        assert judge.accepts(answer_grammar(schema), text)
    plain = answer_grammar(schema, plain_numbers=True)
    for seed in range(15):
        jsonschema.validate(json.loads(judge.invent(plain, seed)), schema)


def test_the_largest_counts_compile(judge):
    texts = {"maxLength": 1000}, {"pattern": "^(a{1,900}b){1,900}$"}, {"maxLength": 10**6}
    schema = {"items": {"anyOf": list(texts)}, "maxItems": 1000}
    assert judge.accepts(answer_grammar(schema), '["aab", "x"]')


@given(st.integers(-1200, 1200), st.integers(0, 1500), st.integers(-3000, 3000))
def test_the_bounds_of_a_plain_integer(judge, low, span, other):
    grammar = answer_grammar({"type": "integer", "minimum": low, "maximum": low + span}, True)
    for value in (low - 1, low, low + span // 2, low + span, low + span + 1, other):
        assert judge.accepts(grammar, str(value)) == (low <= value <= low + span)


@given(
    st.lists(
        st.sampled_from(["a", "[^a]", r"\d", ".", "+", "?", "{2}", "|", "(", ")", '"', r"\W", "*"]),
        max_size=7,
    ),
    st.sampled_from(["^(%s)$", "^(%s)", "(%s)$", "(%s)"]),
    st.text('a1"\\ ', max_size=4),
)
def test_patterns(judge, parts, anchors, text):
    inside = "".join(parts)
    schema = {"pattern": anchors % inside}
    try:
        re.compile(inside)  # or a bracket could take an anchor into one branch
        grammar = answer_grammar(schema)
    except (re.error, Unsupported):
        return
    allowed = grammar == answer_grammar({"type": "string"}) or re.search(schema["pattern"], text)
    assert judge.accepts(grammar, json.dumps(text)) == bool(allowed)


def test_a_schema_as_other_tools_write_it(judge):
    grammar = answer_grammar({"type": "STRING", "pattern": r"^(?<year>\d{4})$"})
    assert [judge.accepts(grammar, text) for text in ('"2026"', '"26"')] == [True, False]


@given(st.dictionaries(keywords, junk, max_size=4), st.sampled_from(["hermes", "glm", "gemma4"]))
def test_any_schema_is_refused_or_compiles(judge, schema, name):
    try:
        assert not judge.accepts(answer_grammar(schema), "")
    except Unsupported as refusal:
        assert str(refusal)
    # A tool's schema is never refused: what cannot be expressed is left free.
    syntax = SYNTAXES[name]
    tools = Toolset(syntax, {"whole": schema, "part": {"properties": {"x": schema}}})
    assert not judge.accepts(call_grammar(tools, syntax.openers[0], ""), "")


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"type": "text"}, "no type 'text'"),
        ({"$ref": "http://example.com/a"}, "leads nowhere"),
        ({"anyOf": [{"$ref": "#"}]}, "defined by itself"),
        ({"pattern": "("}, "not valid"),
        ({"enum": []}, "allows no value"),
        ({"properties": 3}, "malformed"),
        ({"allOf": [{"$ref": "#/0"}], "30": {}} | DOUBLING, "more than 20000 parts"),
    ],
)
def test_a_refusal_names_the_cause(schema, cause):
    with pytest.raises(Unsupported, match=cause):
        answer_grammar(schema)
