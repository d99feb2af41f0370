"""Models that garble their own format."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import scripts
from tests.support.scripts import REPLY, text, words
from tests.support.toy import toy_for

CHANNEL, MESSAGE = "<|channel|>", "<|message|>"
NEXT = ["<|end|>", "<|start|>", "assistant"]
THOUGHT = [CHANNEL, "analysis", MESSAGE, " a", *NEXT]
FINAL = [CHANNEL, "final", MESSAGE, "Yes"]


@pytest.fixture(scope="module")
def oss(templates):
    return toy_for(templates["openai-gpt-oss-120b"])


@pytest.mark.parametrize(
    "header",
    [
        [CHANNEL, "commentary", " 3", "?", MESSAGE],
        [CHANNEL, "??", MESSAGE],
        [CHANNEL, "final", CHANNEL, "final", MESSAGE],
        [CHANNEL, "Final", " ", MESSAGE],
        [CHANNEL, "final", " "],
        [MESSAGE],
    ],
)
def test_a_garbled_header_of_the_answer_stays_out_of_it(oss, header):
    for answer in (["Yes"], ["Yes", *words(30)]):
        stage = oss.turn().play([*THOUGHT, *header, *answer])
        assert (stage.thought, stage.answer) == (" a", text(answer))
        assert stage.raw + "<end of turn>" == stage.response


@pytest.mark.parametrize(
    "header", [["analysis", "?", MESSAGE], [" analysis", " 3", MESSAGE], ["analysis", ":"]]
)
def test_a_garbled_header_of_the_thinking_keeps_the_budget(oss, header):
    stage = oss.turn(20).play([CHANNEL, *header, *words(99)], after_cut=["Done"])
    assert (stage.turn.ended_by, stage.answer) == ("budget", "Done")
    assert stage.thought.strip().removesuffix("Time.").split()[-1] in ("w18", "w19", "w20")


@given(st.lists(st.sampled_from([CHANNEL, "analysis", "final", " 3", "?", "\n"]), max_size=4))
def test_no_header_reaches_the_answer(oss, junk):
    stage = oss.turn().play([CHANNEL, *junk, MESSAGE, " a", *NEXT, *FINAL])
    assert stage.answer in ("Yes", " aYes")


def test_a_garbled_header_on_a_real_engine(serve, templates):
    after = ("commentary", " 3?", MESSAGE, "The")
    result = serve(scripts.gpt_oss(templates["openai-gpt-oss-120b"], after, thought=9)).stream()
    assert (result.thinking, result.answer) == (9, REPLY)


def test_a_garbled_header_of_muses(templates):
    muse = toy_for(templates["muse-glimmer"])
    stage = muse.turn(5).play([" to", "=self", " ", MESSAGE, *words(99)], after_cut=["Done"])
    assert (stage.turn.thought_tokens, stage.answer) == (5, "Done")
