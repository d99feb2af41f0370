"""A seeded part of `make fidelity`, and the same for numbers under a schema."""

import json
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import engines, fidelity
from tests.support.calls import read
from tests.support.gbnf import answer_grammar, call_grammar
from tests.support.needs import need
from tests.support.puppet import EOS
from tests.support.rig import Proxy
from tests.support.scripts import thinks, words
from tests.support.toy import whole_calls
from thinkcap.model.families.family import FAMILIES
from thinkcap.runtime.validator import check
from thinkcap_backends.grammar.syntax import CALL_ID, NAME, SYNTAXES, Tags
from thinkcap_backends.grammar.tools import Toolset


def test_the_check_has_every_family_and_syntax(templates):
    forms = [fidelity.formats(templates[name])[0] for name in fidelity.TEMPLATES]
    assert {form.family.name for form in forms if form.family} == {*FAMILIES, "derived"}
    assert {form.syntax.name for form in forms if form.syntax} == {*SYNTAXES}


@pytest.mark.parametrize("name", ["Qwen3.5-4B", "openai-gpt-oss-120b", "GLM-4.6"])
def test_what_llama_server_gets_right_we_do_too(templates, tmp_path, name):
    binary, files = need(engines.server_binary("current"), "llama-server"), fidelity.corpus()
    for form in fidelity.formats(templates[name]):
        texts = fidelity.texts_for(form, files, 4, seed=0)
        play = fidelity.Play(form, texts, tmp_path / "puppet.gguf")
        with (
            engines.LlamaServer(binary, play.path) as server,
            Proxy("--upstream", server.url) as proxy,
        ):
            right = [n for n in range(len(texts)) if play.comes_out_right(server.url, n)]
            assert texts.index(fidelity.PLAIN) in right
            for number in right:
                for fields in fidelity.ARMS.values():
                    assert play.comes_out_right(proxy.url, number, **fields), texts[number]


digits = st.text("0123456789", min_size=1, max_size=40)
numbers = st.builds(
    "{}{}{}{}".format,
    st.sampled_from(["", "-"]),
    st.integers(1, 10**40) | st.integers(1, 20),
    st.just("") | digits.map(".{}".format),
    st.just("") | st.builds("{}{}".format, st.sampled_from(["e", "E+", "e-"]), st.integers(0, 400)),
) | st.floats(allow_nan=False, allow_infinity=False).filter(bool).map(repr)
margins = st.none() | st.sampled_from([0, 1e-30, 0.5, 1, 1000, 1e30])


def bounded(kind, text, below, above):
    """A schema whose bounds lie that far from the number."""
    value = min(max(float(text), -1e300), 1e300)
    bounds = {"minimum": below is not None and value - below}
    bounds["maximum"] = above is not None and value + above
    return {"type": kind} | {key: bound for key, bound in bounds.items() if bound is not False}


def is_valid(schema, text):
    exact = json.loads(json.dumps(schema), parse_float=Decimal)
    value = Decimal(text)
    in_range = exact.get("minimum", value) <= value <= exact.get("maximum", value)
    return in_range and (schema["type"] == "number" or value == value.to_integral_value())


@given(numbers, margins, margins)
def test_a_valid_number_passes_the_grammar_and_the_validator(judge, text, below, above):
    schema = bounded("number", text, below, above)
    if valid := is_valid(schema, text):
        assert judge.accepts(answer_grammar(schema), text)
    assert (check(json.dumps(schema), text) is None) == valid


@pytest.mark.parametrize(
    ("schema", "text", "valid"),
    [
        ({"minimum": 1.0}, "0.99999999999999999999", False),
        ({"exclusiveMaximum": 1.0}, "0.99999999999999999999", True),
        ({"maximum": 41911357397010645}, "41911357397010644.1", True),
        ({"minimum": 1e16}, "9999999999999999.5", False),
    ],
)
def test_a_number_is_not_rounded_to_its_bound(schema, text, valid):
    assert (check(json.dumps(schema), text) is None) == valid


whole = st.integers(-(10**40), 10**40) | st.integers(-1100, 1100)
integers = whole.map(str) | whole.map("{}.0".format) | whole.map(lambda n: f"{Decimal(n):e}")


@given(integers.filter(lambda text: abs(float(text)) >= 10 or "e" not in text), margins, margins)
def test_so_does_a_valid_integer_however_it_is_written(judge, text, below, above):
    schema = bounded("integer", text, below, above)
    if is_valid(schema, text):
        assert judge.accepts(answer_grammar(schema), text)
        assert check(json.dumps(schema), text) is None


@given(st.sampled_from(list(SYNTAXES)), numbers)
def test_a_number_in_a_call_keeps_its_digits(judge, name, text):
    syntax, schema = SYNTAXES[name], {"properties": {"n": {"type": "number"}}}
    if isinstance(tags := syntax.arguments, Tags):
        arguments = f"{tags.key}n{tags.json_value or tags.value}{text}{tags.end}"
    else:
        arguments = f'{{"n": {text}}}' if tags == "json" else f"{{n:{text}}}"
    head = syntax.heads[0][1].replace(NAME, "run").replace(CALL_ID, "0")
    call = head + arguments + syntax.tail + syntax.closer
    assert judge.accepts(
        call_grammar(Toolset(syntax, {"run": schema}), syntax.openers[0], ""), call
    )
    assert whole_calls(read(name, call, schema).events) == [("run", f'{{"n": {text}}}')]


def test_a_small_number_on_a_real_engine(serve):
    proxy = serve(thinks(words(3), then=["3.2", "e-1", "25", EOS]))
    for schema in ({"type": "number"}, {"type": "number", "exclusiveMinimum": 0, "maximum": 1}):
        for result in (proxy.ask(json_schema=schema), proxy.stream(json_schema=schema)):
            assert (result.answer, result.report.get("warning")) == ("3.2e-125", None)
