"""Detection, over every template in llama.cpp's collection."""

import re

import pytest

from tests.support.paths import ROOT
from tests.support.scripts import text, words
from tests.support.toy import WRAP_UP, toy, toy_for
from thinkcap.model.families.detect import detect
from thinkcap.model.markers import Zone

DOCS = ROOT / "docs/templates.md"


def documented():
    """The table in the docs is the list of right answers."""
    rows = re.findall(r"^\| (`.+`) \| (\S+) \| (\S+) \|$", DOCS.read_text("utf-8"), re.MULTILINE)
    return {
        name: tuple(None if cell == "–" else cell for cell in cells)
        for names, *cells in rows
        for name in re.findall("`(.+?)`", names)
    }


def test_every_template_is_detected_as_documented(templates):
    found = {}
    for name, source in templates.items():
        traits = detect(source, ())
        if traits.family or traits.syntax:
            found[name] = (
                traits.family and traits.family.name,
                traits.syntax and traits.syntax.name,
            )
    assert found == documented()


@pytest.mark.parametrize("name", [name for name, (family, _) in documented().items() if family])
def test_every_template_with_thinking_gets_a_working_budget(templates, name):
    engine = toy_for(templates[name])
    stage = engine.turn(5, reasoning_effort="high")
    family = engine.profile.family
    opening = [] if stage.turn.reader.zone is Zone.THOUGHT else engine.encode(family.start_marker)
    stage.play([*(engine.pieces[token] for token in opening), *words(50)], after_cut=["Done"])
    assert (stage.thought, stage.answer) == (f"{text(words(5))}\n\n{WRAP_UP}", "Done")
    assert stage.turn.thought_tokens == 5
    assert family.forced_end + "Done" in stage.response


@pytest.mark.parametrize("name", [name for name, (family, _) in documented().items() if family])
def test_every_template_leaves_the_model_about_to_think_or_past_it(templates, name):
    engine = toy_for(templates[name])
    assert engine.turn(5, reasoning_effort="high").turn.may_think == engine.profile.traits.thinks
    off = engine.turn(0)
    off.next()
    assert not off.turn.may_think


def test_markers_are_worked_out_for_a_template_that_is_not_in_the_table():
    template = (
        "{% for m in messages %}<|who|>{{ m.role }}{% if m.reasoning_content %}<|ponder|>"
        "{{ m.reasoning_content }}<|rest|><|who|>assistant{% endif %}<|say|>{{ m.content }}<|rest|>"
        "{% endfor %}{% if add_generation_prompt %}<|who|>assistant{% endif %}"
    )
    family = detect(template, ()).family
    assert (family.start, family.forced_end) == ("<|ponder|>", "<|rest|><|who|>assistant<|say|>")
    assert family.header == "<|who|>assistant"


def test_the_vocabulary_alone_gives_a_budget_but_no_empty_block():
    engine = toy("{% for m in messages %}{{ m.content }}{% endfor %}")
    assert engine.turn(0).next() == ""
    assert engine.turn(2).play(["<think>", *words(9)]).turn.thought_tokens == 2


@pytest.mark.parametrize(
    ("name", "asked", "given"),
    [
        ("openai-gpt-oss-120b", "xhigh", "Reasoning: high"),
        ("openai-gpt-oss-120b", "minimal", "Reasoning: low"),
        ("muse-glimmer", "medium", "Reasoning strength: medium"),
        ("tencent-Hy3", "max", "reasoning_effort:high"),  # it raises on any other level
    ],
)
def test_the_effort_reaches_a_template_as_the_nearest_level(templates, name, asked, given):
    engine = toy_for(templates[name])
    assert given in engine.text(engine.prompt(reasoning_effort=asked).ids)
