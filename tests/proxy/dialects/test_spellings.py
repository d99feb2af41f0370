"""Every way to ask for a budget."""

from functools import reduce

import pytest

from tests.support.rig import QUESTION, settings_from
from thinkcap.config.terms import terms_for
from thinkcap.dialects import chat
from thinkcap_backends.errors import Rejected


def nested(path, value):
    return reduce(lambda inner, key: {key: inner}, reversed(path.split(".")), value)


def request(**fields):
    return chat.read({"messages": QUESTION, **fields}).requests[0]


def budget(fields, *flags):
    return terms_for(request(**fields), settings_from("--budget", 77, *flags), "model").budget


@pytest.mark.parametrize(
    "path",
    """reasoning_budget_tokens thinking_budget_tokens thinking_token_budget thinking_budget
    max_thinking_tokens reasoning.max_tokens thinking.budget_tokens nvext.max_thinking_tokens
    custom_params.thinking_budget chat_template_kwargs.thinking_budget
    chat_template_kwargs.reasoning_budget extra_body.google.thinking_config.thinking_budget
    """.split(),  # noqa: SIM905
)
def test_numbers(path):
    for value, expected in ((512, 512), ("512", 512), (512.0, 512), (0, 0), (-1, 77), (None, 77)):
        assert budget(nested(path, value)) == expected
    assert not request(**nested(path, 512)).sampling
    for wrong in ("lots", 1.5, -2, True, [1], {"a": 1}, 1e30):
        with pytest.raises(Rejected, match=path):
            budget(nested(path, wrong))


@pytest.mark.parametrize(
    "path",
    [
        "reasoning_effort",
        "reasoning.effort",
        "output_config.effort",
        "chat_template_kwargs.reasoning_effort",
    ],
)
def test_efforts(path):
    table = {
        "none": 0,
        "minimal": 4,
        "low": 19,
        "medium": 77,
        "High": 308,
        "xhigh": 1232,
        "max": None,
    }
    assert {effort: budget(nested(path, effort)) for effort in table} == table
    with pytest.raises(Rejected, match=path):
        budget(nested(path, "huge"))


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("enable_thinking", False),
        ("enable_thinking", "false"),
        ("chat_template_kwargs.enable_thinking", False),
        ("think", False),
        ("reasoning.enabled", False),
        ("thinking.type", "disabled"),
        ("reasoning_effort", "none"),
        ("thinking_budget", 0),
    ],
)
def test_off_beats_a_number(path, value):
    assert budget(nested(path, value) | {"reasoning_budget_tokens": 500}) == 0


def test_a_number_beats_an_effort_and_the_ceiling_beats_both():
    fields = {"reasoning_effort": "high", "thinking_budget": 500, "max_thinking_tokens": "500"}
    assert (budget(fields), budget(fields, "--max-budget", 300)) == (500, 300)


def test_grace_stays_under_the_ceiling():
    settings = settings_from("--max-budget", 100, "--grace", 50)
    assert terms_for(request(thinking_budget=90), settings, "model").grace == 10


def test_two_different_numbers_are_both_named():
    with pytest.raises(Rejected, match=r"thinking_budget is 1 and reasoning\.max_tokens is 2"):
        budget({"thinking_budget": 1, "reasoning": {"max_tokens": 2}})


def test_the_template_gets_its_variables_with_the_right_types():
    kwargs = {"thinking_budget": "512", "enable_thinking": "true", "mood": "calm"}
    assert request(chat_template_kwargs=kwargs).variables == {
        "thinking_budget": 512,
        "enable_thinking": True,
        "mood": "calm",
    }
