"""A finished answer and each call are checked by a real validator."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import psutil
import pytest

from tests.support.engines import wait_for
from tests.support.puppet import EOS
from tests.support.scripts import WEATHER, calls_weather, calls_with, thinks, words
from thinkcap.core.events import Answer, CallArguments, CallEnd, CallStart, Outcome
from thinkcap.core.request import Request
from thinkcap.dialects.reply import report
from thinkcap.runtime.validation import Validation
from thinkcap_backends.grammar.gbnf import calls, compiler

UNIQUE = {"type": "array", "uniqueItems": True}


def tool(parameters):
    return {"type": "function", "function": {"name": "f", "parameters": parameters}}


async def warning(events, finish="stop", **request):
    validation = Validation(Request(strict=False, **request), lambda _: None)
    validation.emit(events)
    return report(await validation.passed(Outcome(finish))).get("warning")


def test_a_loose_answer_that_breaks_its_schema_says_so(serve_one):
    def loosely(schema):
        described = {"name": "a", "schema": schema, "strict": False}
        return {"response_format": {"type": "json_schema", "json_schema": described}}

    proxy = serve_one(thinks(words(3), then=["[1,", " 1]", EOS]))
    for result in (proxy.ask(**loosely(UNIQUE)), proxy.stream(**loosely(UNIQUE))):
        assert result.answer == "[1, 1]"
        assert result.report["warning"].startswith("the answer is not valid under its schema")
    assert "warning" not in proxy.ask(**loosely({"type": "array"})).report


def test_so_does_a_call(serve_one):
    proxy = serve_one(calls_with('{"ids": [1, 1]}'))
    result = proxy.stream(tools=[tool({"properties": {"ids": UNIQUE}})])
    assert result.calls == [("f", '{"ids": [1, 1]}')]
    assert "the call to f is not valid under its schema at /ids" in result.report["warning"]
    assert "warning" not in proxy.ask(tools=[tool({"properties": {"ids": {}}})]).report


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"type": "STRING"}, '"a"', "1"),
        ({"minimum": 1, "exclusiveMinimum": True}, "2", "1"),
        ({"items": [{"type": "null"}]}, "[null, 1]", "[1]"),
        ({"$schema": "urn:unknown", "format": "json-pointer"}, '"/a"', '"a"'),
        ({"maximum": 2**70}, str(2**70), str(2**70 + 1)),
        ({}, "{}", "{"),
    ],
)
async def test_schemas_of_any_draft_are_checked(schema, good, bad):
    assert await warning([Answer(good)], schema=schema) is None
    assert "is not valid under" in await warning([Answer(bad)], schema=schema)


async def test_only_what_is_whole_is_checked():
    assert await warning([Answer("[1,")], "length", schema=UNIQUE) is None
    assert await warning([CallStart("1", "f"), CallArguments("{")], tools=[tool({})]) is None


async def test_a_call_to_a_tool_that_was_not_offered_is_named():
    events = [CallStart("1", "g"), CallArguments("{}"), CallEnd()]
    assert "called g, which is not one" in await warning(events, tools=[tool({})])


async def test_a_reference_to_elsewhere_is_not_fetched():
    asked = []

    class Mock(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), Mock) as mock:
        threading.Thread(target=mock.serve_forever, args=(0.01,)).start()
        url = f"http://127.0.0.1:{mock.server_port}/schema.json"
        try:
            assert "was not checked" in await warning([Answer("1")], schema={"$ref": url})
            assert await warning([Answer("1")], schema={"$schema": url}) is None
        finally:
            mock.shutdown()
    assert not asked


async def test_a_check_that_is_past_the_limits_is_given_up_and_the_next_one_runs():
    costly = {"allOf": [{"pattern": rf"^(\w{{1,50}}{n}){{1,50}}$"} for n in range(20_000)]}
    assert "ran past its limits" in await warning([Answer('"a"')], schema=costly)
    assert await warning([Answer("[]")], schema=UNIQUE) is None


def test_all_choices_and_their_calls_share_one_compilation_off_the_loop(serve_one, monkeypatch):
    threads = []

    def counted(module, name):
        real = getattr(module, name)

        def note(*arguments):
            threads.append(threading.current_thread().name.partition("_")[0])
            return real(*arguments)

        monkeypatch.setattr(module, name, note)

    proxy = serve_one(calls_weather())
    counted(calls, "arguments")
    counted(compiler, "Values")
    for fields, compilations in (({}, 1), ({"json_schema": UNIQUE}, 2)):
        threads.clear()
        reply = proxy.openai.chat.completions.create(
            model="any",
            messages=[{"role": "user", "content": "Hi"}],
            n=3,
            temperature=0,
            extra_body={"tools": [WEATHER], **fields},
        )
        assert [choice.finish_reason for choice in reply.choices] == ["tool_calls"] * 3
        assert threads == ["grammars"] * compilations


def test_a_grammar_past_the_limit_is_refused_by_name(serve_one):
    proxy = serve_one(thinks(words(3)))
    huge = "a" * 2_000_001
    for fields in ({"grammar": f'root ::= "{huge}"'}, {"json_schema": {"const": huge}}):
        refusal = proxy.chat(**fields)
        assert (refusal.status, "over the limit of 2000000" in refusal.text) == (400, True)


async def test_a_validator_that_ends_leaves_no_zombie():
    assert await warning([Answer("[1]")], schema=UNIQUE) is None
    validators = [
        c for c in psutil.Process().children() if c.cmdline()[-1].endswith("validator.py")
    ]
    assert validators
    for process in validators:
        process.kill()
    wait_for(lambda: not any(process.is_running() for process in validators), 5)
