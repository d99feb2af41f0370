"""Each family in the table, with its real template on real engines."""

import json

import pytest

from tests.support import scripts
from tests.support.cuts import CLOSING
from tests.support.puppet import TURN
from tests.support.rig import QUESTION
from tests.support.scripts import REPLY, WEATHER, text, words

MUSE, GPT_OSS = "muse-glimmer", "openai-gpt-oss-120b"
MODELS = {
    MUSE: scripts.muse,
    GPT_OSS: scripts.gpt_oss,
    "google-gemma-4-31B-it": scripts.gemma,
    "mistralai-Ministral-3-14B-Reasoning-2512": scripts.ministral,
}
MUSE_CALL = [
    "=weather",
    "<|message|>",
    '<atem:function_calls>\n<atem:invoke name="weather">\n',
    '<atem:parameter name="city">Oslo</atem:parameter>\n',
    "</atem:invoke>\n</atem:function_calls>",
]
GPT_OSS_CALL = [
    "commentary",
    " to=",
    "functions.",
    "weather",
    " json",
    "<|message|>",
    '{"city": "Oslo"}',
    "<|call|>",
]
VERDICT = {"type": "json_schema", "json_schema": {"schema": {"enum": ["yes", "no"]}}}


@pytest.mark.parametrize("name", MODELS)
def test_the_budget_is_exact_and_an_answer_follows(serve, templates, name):
    proxy = serve(MODELS[name](templates[name]))
    for budget in (1, 64, 256):
        result = proxy.stream(budget)
        assert (result.thought, result.answer) == (text(words(budget)) + CLOSING, REPLY)
        assert (result.thinking, result.report.get("reread")) == (budget, None)
    whole = proxy.stream()
    assert (whole.thought, whole.answer, whole.thinking) == (text(words(300)), REPLY, 300)


@pytest.mark.parametrize("name", MODELS)
def test_a_schema_ends_on_the_models_own_end_of_turn(serve, templates, name):
    proxy = serve(MODELS[name](templates[name]))
    for budget in (0, 64, None):
        result = proxy.ask(budget, response_format=VERDICT)
        assert (json.loads(result.answer) in ("yes", "no"), result.finish) == (True, "stop")
        assert (result.thinking, result.report.get("reread")) == (
            300 if budget is None else budget,
            None,
        )


@pytest.mark.parametrize(("name", "call"), [(MUSE, MUSE_CALL), (GPT_OSS, GPT_OSS_CALL)])
def test_a_cut_leaves_a_channel_model_free_to_call(serve, templates, name, call):
    proxy = serve(MODELS[name](templates[name], after=call))
    for budget, thinking in ((20, 20), (None, 300)):
        result = proxy.stream(budget, tools=[WEATHER])
        assert (result.calls, result.answer) == ([("weather", '{"city": "Oslo"}')], "")
        assert (result.finish, result.thinking) == ("tool_calls", thinking)
        assert "reread" not in result.report


def test_with_tools_on_offer_it_may_still_answer(serve, templates):
    result = serve(scripts.muse(templates[MUSE])).stream(20, tools=[WEATHER])
    assert (result.calls, result.answer, result.thinking) == ([], REPLY, 20)


def test_a_model_that_chooses_itself_again_is_made_to_answer(serve, templates):
    result = serve(scripts.muse(templates[MUSE], after=["=self"])).stream(20, tools=[WEATHER])
    assert (result.thought, result.answer) == (text(words(20)) + CLOSING, REPLY)
    assert (result.thinking, result.report.get("reread")) == (20, None)


def test_a_family_from_the_config_file(serve_on, tmp_path):
    config = tmp_path / "thinkcap.toml"
    config.write_text('family = "Mine"\n[families.mine]\nstart = "BEGIN"\nend = "\\nFIN\\n"\n')
    chain = [TURN, "BEG", "IN", *words(50)]
    result = serve_on("embedded", {"chains": [chain]}, "--config", config).ask(9, messages=QUESTION)
    assert (result.thought, result.answer) == (text(words(9)) + CLOSING, REPLY)
