"""vLLM 0.36, under the flags and the models on which it differs from 0.32."""

import json

import pytest

from tests.servers import launch, puppet, variants
from tests.servers.schemas import FORMAT, is_a_verdict
from tests.servers.scripts import PUPPET, SIGN, THOUGHT
from tests.support import scripts
from tests.support.cuts import CLOSING
from tests.support.engines import fetch
from tests.support.needs import need
from tests.support.projector import PICTURE, picture
from tests.support.puppet import CONTROL
from tests.support.rig import QUESTION
from tests.support.scripts import REPLY, WEATHER, text, words
from thinkcap.commands.cli import main

NO_WEIGHTS = "--load-format", "dummy"
CHAT = "/v1/chat/completions"


@pytest.fixture
def newest(enter):
    need(launch.NEWEST_VLLM.exists(), "vLLM 0.36")
    return lambda *arguments: enter(launch.NewestVllm(*arguments))


def test_a_hybrid_model_needs_no_flag(newest, before, tmp_path, capsys):
    model = variants.as_a_hybrid(puppet.write(tmp_path, **PUPPET))
    proxy = before(newest(model, *NO_WEIGHTS, "--reasoning-parser", "qwen3"))
    result = proxy.stream(600)
    assert (result.thought, result.answer) == (text(THOUGHT[:600]) + CLOSING, REPLY)
    assert result.report["reused"] > 0
    assert not {"reread", "warning"} & result.report.keys()
    assert is_a_verdict(proxy.ask(30, response_format=FORMAT).answer)
    calling = [{"role": "user", "content": SIGN}]
    assert proxy.ask(30, messages=calling, tools=[WEATHER]).calls == [
        ("weather", '{"city": "Oslo"}')
    ]
    assert main(["check", "--upstream", proxy.upstream.url]) == 0
    assert "retention" not in capsys.readouterr().out


def test_muse_keeps_a_schema_or_the_cure_is_named(newest, before, templates, tmp_path):
    model = puppet.write(tmp_path, **scripts.muse(templates["muse-glimmer"]))
    parser = "--reasoning-parser", "muse_glimmer"
    proxy = before(plain := newest(model, *parser))
    assert proxy.ask(64).answer == REPLY
    for _ in range(2):
        refusal = proxy.chat(reasoning_budget=64, response_format=FORMAT)
        assert (refusal.status, "--enable-scale-out" in refusal.text) == (503, True)
    assert proxy.ended().tokens.thinking == 0
    plain.kill()
    result = before(newest(model, *parser, "--enable-scale-out")).stream(64, response_format=FORMAT)
    assert (result.thought, is_a_verdict(result.answer)) == (text(words(64)) + CLOSING, True)


def test_the_operators_defaults_hold(newest, before, tmp_path):
    flags = ["--default-chat-template-kwargs", json.dumps({"enable_thinking": False})]
    flags += ["--override-generation-config", json.dumps({"max_new_tokens": 200})]
    proxy = before(newest(puppet.write(tmp_path, **PUPPET), *flags))
    assert (proxy.ask().thought, proxy.ask().answer) == ("", REPLY)
    result = proxy.ask(chat_template_kwargs={"enable_thinking": True}, max_tokens=5000)
    assert (result.answer, result.report["ended_by"]) == (REPLY, "reserve")
    assert 100 < result.usage.completion_tokens <= 200


def test_images_travel_beside_ids(newest, before, tmp_path):
    script = PUPPET | {"control": [variants.IMAGE, *CONTROL]}
    model = variants.as_llava(puppet.write(tmp_path, **script))
    proxy = before(newest(model, *NO_WEIGHTS, "--enable-scale-out"))

    def look(words):
        content = [PICTURE, picture("red"), {"type": "text", "text": words}]
        return [{"role": "user", "content": content}]

    result = proxy.stream(90, messages=look("What?"))
    assert (result.thought, result.answer) == (text(THOUGHT[:90]) + CLOSING, REPLY)
    assert (result.report["mode"], "reread" in result.report) == ("ids", False)
    alone = fetch(proxy.upstream.url + CHAT, {"messages": look("What?"), "max_tokens": 1}).json
    assert result.usage.prompt_tokens == alone["usage"]["prompt_tokens"] > 2 * variants.IMAGE_TOKENS
    assert proxy.ask(5, messages=look(variants.IMAGE)).answer == REPLY
    assert is_a_verdict(proxy.ask(5, messages=look("?"), response_format=FORMAT).answer)
    assert proxy.ask(5, messages=QUESTION).answer == REPLY
