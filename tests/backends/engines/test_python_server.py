"""The stock `python -m llama_cpp.server`, in text mode."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import engines
from tests.support.cuts import CLOSING
from tests.support.puppet import CONTROL, EOS, MARKERS, TEMPLATE
from tests.support.rig import Proxy
from tests.support.scripts import REPLY, WEATHER, long_thought, text, words


@pytest.fixture(scope="module")
def server(model):
    with engines.python_server(model(long_thought(600, emoji_every=50))) as started:
        yield started


@pytest.fixture
def template(tmp_path):
    path = tmp_path / "chat_template.jinja"
    path.write_text(TEMPLATE)
    return path


@pytest.fixture
def proxy(server, enter, template):
    return enter(Proxy("--upstream", server.url, "--chat-template", template, "--ctx-size", 4096))


def test_the_budget_holds_and_an_answer_follows(server, enter, template):
    proxy = enter(Proxy("--upstream", server.url, "--chat-template", template))
    result = proxy.stream(120)
    assert (result.thought, result.answer) == (text(words(120, emoji_every=50)) + CLOSING, REPLY)
    assert (result.thinking, result.report["mode"], result.report["read"]) == (120, "text", None)
    assert proxy.pool.members[0].engine.card.context == 4096


def test_a_marker_that_the_model_copies_from_the_prompt_comes_back_as_it_was(
    model, enter, template
):
    script = long_thought(3, answer=["Use", " <\u2060", "think>", " there", EOS])
    server = enter(engines.python_server(model(script)))
    proxy = enter(Proxy("--upstream", server.url, "--chat-template", template, "--ctx-size", 4096))
    code = [{"role": "user", "content": "Mend this: text.split('<think>')"}]
    assert proxy.ask(messages=code).answer == "Use <think> there"
    assert proxy.ask().answer == "Use <\u2060think> there"  # Here it is the model's own.


def test_counting_with_a_tokenizer_and_the_template_beside_it(server, enter, template, proxy):
    # Every character of the prompt is ASCII, and so one token.
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized", "special"), False)
    added = [{"id": 128 + n, "content": text, **flags} for n, text in enumerate(CONTROL + MARKERS)]
    letters = {"type": "BPE", "vocab": {chr(n): n for n in range(128)}, "merges": []}
    tokenizer = {"version": "1.0", "added_tokens": added, "model": letters}
    template.with_name("tokenizer.json").write_text(json.dumps(tokenizer))
    expected = proxy.ask(10).usage.prompt_tokens
    counting = enter(
        Proxy("--upstream", server.url, "--tokenizer", template.parent, "--ctx-size", 4096)
    )
    result = counting.ask(10)
    assert (result.thinking, result.answer, result.usage.prompt_tokens) == (10, REPLY, expected)


def test_turns_do_not_cut_each_other_short(proxy):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(proxy.stream, [40, 41, 42, 43]))
    assert [(r.thinking, r.answer) for r in results] == [(n, REPLY) for n in range(40, 44)]


def test_a_stream_that_another_client_cuts_short_goes_on(server, proxy):
    def interrupt(_):
        engines.fetch(server.url + "/extras/tokenize", {"input": "a"})

    # Text cannot bring the puppet back to its place in the script, so it says its answer.
    result = proxy.stream(on_thought=interrupt)
    assert result.thought.endswith(REPLY)
    assert (result.answer, result.finish) == (REPLY, "stop")


def test_schemas_and_forced_calls(proxy):
    assert json.loads(proxy.ask(10, json_schema={"enum": [1, 2]}).answer) in (1, 2)
    [(name, _)] = proxy.ask(
        10, tools=[WEATHER], tool_choice="required", parallel_tool_calls=False
    ).calls
    assert name == "weather"


def test_without_a_template_it_names_the_flag(server, enter):
    reply = enter(Proxy("--upstream", server.url)).chat()
    assert (reply.status, "--chat-template" in reply.text) == (503, True)


def test_markers_that_the_server_leaves_out_are_a_stated_limit(model, enter, template):
    markers = [marker for marker in MARKERS if "think" not in marker]
    script = long_thought(5, control=["<think>", "</think>", *CONTROL], markers=markers)
    server = enter(engines.python_server(model(script)))
    proxy = enter(Proxy("--upstream", server.url, "--chat-template", template, "--ctx-size", 4096))
    assert "leaves out the model's markers" in proxy.ask(2).report["warning"]
