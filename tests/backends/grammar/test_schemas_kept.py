"""A grammar allows what its schema does, and compiling takes work in step with its size."""

import json
import re
from contextlib import suppress
from decimal import Decimal

import jsonschema
import jsonschema_rs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import schemas
from tests.support.gbnf import answer_grammar, call_grammar
from thinkcap_backends.grammar.gbnf.formats import FORMATS
from thinkcap_backends.grammar.keywords import json_type
from thinkcap_backends.grammar.limits import Unsupported, Work
from thinkcap_backends.grammar.syntax import SYNTAXES
from thinkcap_backends.grammar.tools import Toolset

WHOLE, TEXT = {"type": "integer"}, {"type": "string"}
NODE = {"properties": {"next": {"allOf": [{"$ref": "#"}]}, "n": WHOLE}}


def member(schema):
    return {"properties": {"n": schema}}


def tagged(tag, **more):
    return {"type": "object", "properties": {"is": {"const": tag}, **more}, "required": ["is"]}


KEPT = [
    (
        member(WHOLE) | {"additionalProperties": True},
        [{"n": 1, "nn": "x", "": 0, "é\n": 1}],
        [{"n": "x"}],
    ),
    ({"$ref": "#/$defs/n", "maximum": 5, "$defs": {"n": WHOLE}}, [5], [6, "x"]),
    ({"allOf": [member(WHOLE | {"minimum": 2}), member({"minimum": 1})]}, [{"n": 2}], [{"n": 1}]),
    (
        {"allOf": [member({"type": ["number", "string"]}), member({"type": ["integer", "null"]})]},
        [{"n": 1}],
        [{"n": 1.5}, {"n": None}, {"n": "x"}],
    ),
    ({"type": "number", "exclusiveMaximum": 100}, [99.99, -1e15, 0.001], [100, 100.0, 1e21]),
    ({"type": "number", "minimum": 1e-6, "maximum": 0.1}, [0.1, 0.0002], [0, 0.11, 1e-7]),
    ({"type": "integer", "minimum": 1, "exclusiveMinimum": True}, [2], [1]),
    ({"type": "number", "multipleOf": 0.01}, [1.25, -3], [1.255]),
    ({"prefixItems": [TEXT], "items": WHOLE, "maxItems": 3}, [[], ["a", 1, 2]], [["a", "b"], [1]]),
    ({"items": [TEXT], "additionalItems": False, "minItems": 1}, [["a"]], [[], ["a", 1]]),
    (NODE, [{"next": {"next": {"n": 1}}}], [{"next": {"n": "x"}}]),
    ({"type": "object", "propertyNames": {"maxLength": 2}}, [{"ab": 1}], [{"abc": 1}]),
    (
        {"type": "object", "minProperties": 1, "maxProperties": 1},
        [{"a": 1}],
        [{}, {"a": 1, "b": 1}],
    ),
    ({"patternProperties": {"^x-": WHOLE}}, [{"x-a": 1}], [{"x-a": "1"}]),
    ({"type": "string", "enum": ["a", "bb", 1], "minLength": 2}, ["bb"], ["a", 1]),
    ({"enum": [f"{n:b}" for n in range(999)]}, ["0", "1", "1111100110"], ["", "01", "1111100111"]),
    ({"oneOf": [tagged(1), tagged(2, n=WHOLE), TEXT]}, [{"is": 2, "n": 1}], [{"is": 3}]),
    ({"minLength": 2.0, "title": "t", "description": "d"}, ["ab"], ["a", "😀"]),
    ({"pattern": r"^a|b$"}, ["ax", "xb"], ["xa", "bx"]),
    ({"pattern": r"^([\w-.]*)*$"}, ["a-."], ["a b"]),
    ({"format": "email"}, ["a.b+c@d-e.org"], ["a", "a..b@c", "a@-b"]),
    ({"format": "uri"}, ["https://a.b:1/c?d=%20#e", "urn:a:b"], ["a/b", "a:b c"]),
    ({"format": "time"}, ["23:59:00Z"], ["24:00:00Z", "12:00:00", "12:61:00Z"]),
    ({"format": "ipv6"}, ["::1", "a:b::c"], ["1:2", "::g", "1::2::3"]),
    ({"format": "date"}, ["2024-02-29", "2000-02-29"], ["1900-02-29", "2026-04-31"]),
    (schemas.GROWING["optional members"](700), [{"m0": 1, "m699": 2}], [{"m400": "x"}]),
    (schemas.GROWING["a chain of definitions"](400), [{"m0": {"m1": {}}}], [{"m0": {"m1": 1}}]),
]


@pytest.mark.parametrize(("schema", "valid", "invalid"), KEPT)
def test_what_is_enforced(judge, schema, valid, invalid):
    grammar, plain = answer_grammar(schema), answer_grammar(schema, plain_numbers=True)
    assert all(judge.accepts(grammar, json.dumps(value)) for value in valid)
    assert [value for value in valid + invalid if judge.accepts(plain, json.dumps(value))] == valid


def test_an_escape_cannot_disguise_a_listed_name(judge):
    grammar = answer_grammar(member(WHOLE) | {"additionalProperties": True})
    assert not judge.accepts(grammar, r'{"\u006e": "x"}')


LONG = 1500


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"type": "string", "minLength": LONG}, "a" * LONG),
        ({"type": "string", "maxLength": LONG}, "a" * LONG),
        ({"minItems": LONG, "maxItems": LONG, "items": WHOLE}, [1] * LONG),
        ({"pattern": "^a{1500}$"}, "a" * LONG),
        ({"pattern": "^[^,]{1,2}$"}, "é😀"),
        ({"pattern": "^.+$"}, "\b\x01"),
        ({"enum": ["café", "caff"]}, "café"),
        ({"format": "date-time"}, "2016-12-31t23:59:60.123456789012z"),
        ({"format": "email"}, '"a b"@[127.0.0.1]'),
        ({"format": "email"}, "a.rather.long.name.with.many.parts.and.dots@example.org"),
        ({"format": "ipv6"}, "64:ff9b::192.0.2.33"),
    ],
)
def test_a_valid_value_is_not_bent_into_another(judge, schema, value):
    jsonschema_rs.validate(schema, value, validate_formats=True)
    for escaped in (True, False):
        assert judge.accepts(answer_grammar(schema), json.dumps(value, ensure_ascii=escaped))


def test_no_optional_member_is_lost_to_the_order_and_none_comes_twice_or_too_early(judge):
    names = ("note", "reason", "verdict", "tag")
    schema = {"properties": dict.fromkeys(names, WHOLE), "required": ["reason", "verdict"]}
    grammar = answer_grammar(schema)

    def allows(*order):
        return judge.accepts(grammar, "{" + ", ".join(f'"{name}": 1' for name in order) + "}")

    assert allows(*names) and allows("reason", "verdict", "tag", "note")
    assert allows("reason", "note", "verdict") and allows("reason", "verdict")
    assert not allows("verdict", "reason") and not allows("tag", "reason", "verdict")
    assert not allows("note", "reason", "verdict", "note") and not allows("reason", "note")


@settings(max_examples=4 * settings().max_examples)
@given(schemas.well_formed, st.lists(schemas.scalars, min_size=3, max_size=6))
def test_any_valid_scalar_is_allowed(judge, schema, values):
    for value in values:
        typed = {"type": json_type(value), "allOf": [schema], "$defs": schema["$defs"]}
        with suppress(Unsupported, RecursionError):
            grammar = answer_grammar(typed)
            if jsonschema.Draft202012Validator(typed).is_valid(value):
                assert judge.accepts(grammar, json.dumps(value))


@pytest.mark.parametrize("name", sorted(FORMATS.keys() - {"email", "ipv6", "time", "date-time"}))
def test_a_format_allows_only_what_a_validator_does(judge, name):
    grammar = answer_grammar({"format": name})
    validator = jsonschema_rs.validator_for({"format": name}, validate_formats=True)
    for seed in range(10):
        validator.validate(json.loads(judge.invent(grammar, seed)))


decimals = st.builds(
    lambda n, places: Decimal(n).scaleb(-places), st.integers(-1500, 1500), st.integers(0, 3)
)


@given(decimals, decimals, decimals, st.booleans())
def test_the_bounds_of_a_plain_decimal(judge, one, other, value, strict):
    low, high = min(one, other), max(one, other) + Decimal("0.001")
    keys = ("exclusiveMinimum", "exclusiveMaximum") if strict else ("minimum", "maximum")
    grammar = answer_grammar({"type": "number", keys[0]: float(low), keys[1]: float(high)}, True)
    step = Decimal("0.0001")
    for tried in (value, low - step, low, low + step, high - step, high, high + step):
        fits = low < tried < high if strict else low <= tried <= high
        assert judge.accepts(grammar, f"{tried:f}") == fits


@given(
    st.lists(st.sampled_from([*"ab^$|()[]-*?\\.{}1,", "(?:", r"\d", "{0,2}", "[^"]), max_size=8),
    st.lists(st.text("ab1-", max_size=3), max_size=4),
)
@settings(max_examples=4 * settings().max_examples)
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_no_pattern_forbids_a_text_that_matches_it(judge, parts, texts):
    schema = {"pattern": "".join(parts)}
    with suppress(Unsupported, re.error):
        grammar, expression = answer_grammar(schema), re.compile(schema["pattern"])
        for text in filter(expression.search, texts):
            assert judge.accepts(grammar, json.dumps(text))


@pytest.fixture
def steps(monkeypatch):
    """Counts the steps of compiling a schema, as an answer's and as a tool's."""
    spent, spend = [0], Work.spend

    def counted(work, count=1):
        spent[0] += count
        spend(work, count)

    def measure(schema):
        spent[0] = 0
        with suppress(Unsupported):
            answer_grammar(schema)
        tools = Toolset(SYNTAXES["qwen-xml"], {"f": schema})
        assert call_grammar(tools, "<tool_call>", "") and tools.signatures
        return spent[0]

    monkeypatch.setattr(Work, "spend", counted)
    return measure


@pytest.mark.parametrize("family", schemas.GROWING)
def test_work_is_linear_in_the_size_of_a_schema(steps, family):
    small, large = (steps(schemas.GROWING[family](size)) for size in (25, 100))
    assert large < 5 * small or large < 10_000


@pytest.mark.parametrize(("family", "size"), [("optional members", 2001), ("patterns", 7000)])
def test_a_tool_past_a_limit_is_left_free_and_the_others_are_held(judge, family, size):
    wide = schemas.GROWING[family](size)
    tools = Toolset(SYNTAXES["hermes"], {"wide": wide, "narrow": member(WHOLE)})
    grammar = call_grammar(tools, "<tool_call>", "")
    call = '{"name": "%s", "arguments": {"m0": "x"}}</tool_call>'
    assert [judge.accepts(grammar, call % name) for name in tools.schemas] == [True, False]
    with pytest.raises(Unsupported, match="limit"):
        answer_grammar(wide)
