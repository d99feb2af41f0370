"""`thinkcap tune`."""

import csv
import io
import json
import shutil
import signal
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.engines import wait_for
from tests.scripts import long_thought
from tests.test_settings import STORED
from thinkcap.commands.tune.questions import Question, read_questions
from thinkcap.commands.tune.results import Arm, Results, Thought
from thinkcap.commands.tune.scoring import agree, is_right
from thinkcap.commands.tune.summary import Row, recommend, wilson
from thinkcap_backends.errors import SetupError

TWO = [Question("Half, of 84?", "42"), Question("Größe?", None)]


@pytest.fixture
def tune(tmp_path):
    questions = tmp_path / "questions.csv"
    questions.write_text("prompt,answer\nA?,42\nB?,42\nC?,42\nD?,41\n")

    def start(server, *flags):
        command = ["tune", questions, "--upstream", server.url, "--out", tmp_path / "out", *flags]
        return subprocess.Popen(
            [sys.executable, "-m", "thinkcap", *map(str, command)],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    return start


def results_in(folder):
    path = folder / "out/results.jsonl"
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [record for record in map(json.loads, lines) if record["kind"] == "result"]


def test_a_sweep_thinks_once_for_each_question(tune, llama_server, tmp_path):
    server = llama_server(long_thought(600), slots=2)
    printed, _ = tune(
        server, "--budgets", "100,400,1000,2000", "--compare-wrap-up", ""
    ).communicate()
    results = results_in(tmp_path)
    assert len(results) == 4 * 9
    thinking = {(r["budget"], r["thinking_tokens"]) for r in results}
    assert thinking == {(0, 0), (100, 100), (400, 400), (1000, 600), (2000, 600)}
    assert 4 * 600 < server.metric("tokens_predicted_total") < 4 * 650
    assert "75%  30% to 95%" in printed
    assert "Recommended: --budget 0" in printed
    assert "too small to tell" in printed
    assert (tmp_path / "out/plot.png").read_bytes().startswith(b"\x89PNG")


def test_it_resumes_after_ctrl_c_without_losing_work(tune, llama_server, tmp_path):
    server = llama_server(long_thought())
    first = tune(server, "--budgets", "100,2000")
    wait_for(lambda: results_in(tmp_path))
    first.send_signal(signal.SIGINT)
    assert "again to go on" in first.communicate()[1]
    before = results_in(tmp_path)
    second = tune(server, "--budgets", "100,2000")
    second.communicate()
    after = results_in(tmp_path)
    assert (second.returncode, len(before) < len(after) == 12, after[: len(before)]) == (
        0,
        True,
        before,
    )
    assert server.metric("tokens_predicted_total") < 4 * 2000 + 500


def test_results_of_the_first_format_still_open(tmp_path):
    path = shutil.copy(STORED / "results-1.jsonl", tmp_path / "results.jsonl")
    with path.open("a") as file:
        file.write('{"kind": "res')  # as a crash leaves it
    conditions = {"model": "abc", "seed": 0, "answer-tokens": 2048}
    results = Results(path, conditions)
    assert (results.results["Q", Arm(1, "W")].reply, results.thoughts["Q"].ids) == ("42", [3, 4])
    with pytest.raises(SetupError, match="another model"):
        Results(path, conditions | {"model": "other"})
    assert path.read_bytes() == (STORED / "results-1.jsonl").read_bytes()


@pytest.mark.parametrize(
    ("name", "text", "encoding"),
    [
        (
            "q.jsonl",
            '{"prompt": "Half, of 84?", "answer": 42}\r\n\r\n{"Prompt": "Größe?"}',
            "utf-8-sig",
        ),
        (
            "q.txt",
            '[\n{"question": "Half, of 84?",\n"answer": 42},\n{"prompt": "Größe?"}]',
            "utf-8",
        ),
        ("q.csv", 'id,prompt,answer\n1,"Half, of 84?",42\n,,\n2,Größe?,\n', "utf-8"),
        ("q.csv", "My questions\n\n Answer ;PROMPT\r\n42;Half, of 84?\r\n;Größe?\r\n", "cp1252"),
        ("q.csv", '```csv\nprompt,answer\n"Half, of 84?",42\nGröße?,\n```\n', "utf-8"),
        ("q.tsv", "prompt\tanswer\nHalf, of 84?\t42\nGröße?\n", "utf-16"),
    ],
)
def test_questions_as_people_really_save_them(tmp_path, name, text, encoding):
    (tmp_path / name).write_bytes(text.encode(encoding))
    assert read_questions(tmp_path / name) == TWO


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "header row"),
        ("prompt\n", "no questions"),
        ('{"prompt": "a"}\n{"promt": "b"}', "line 2 has no text under 'prompt'"),
        ('{"prompt": "a"}\n{"prompt": }', "line 2 is not JSON"),
        ("prompt,answer\nHalf, of 84?,42", "line 2 has more cells"),
        ('prompt,answer\n"Half,42\nB,1\n', "quote"),
    ],
)
def test_a_bad_file_is_refused_with_its_line(tmp_path, text, message):
    (tmp_path / "q").write_text(text)
    with pytest.raises(SetupError, match=message):
        read_questions(tmp_path / "q")


@given(
    st.lists(st.text('a,;"\n\t é', min_size=1).map("x{}y".format), min_size=1),
    st.sampled_from(",;\t"),
)
def test_any_csv_comes_back(tmp_path, prompts, delimiter):
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows(
        [["prompt", "answer"], *([p, "1"] for p in prompts)]
    )
    (tmp_path / "q").write_bytes(text.getvalue().encode())
    assert [question.prompt for question in read_questions(tmp_path / "q")] == prompts


@pytest.mark.parametrize(
    ("reply", "expected", "right"),
    [
        (r"9 * 2 = 18, so \boxed{18}. That took 2 steps.", "18", True),
        ("**Answer:** He made **$70,000** in 3 years.", "70000", True),
        (r"\boxed{\$70,\!000}", "work\n#### 70,000", True),
        ("It is 18.00.", "18", True),
        ("18 is wrong. The answer is 19.", "18", False),
        ("It is -18", "18", False),
        ("The answer is: PARIS.", "Paris", True),
        ("Not Paris.\nThe answer is Rome", "Paris", False),
        ("", "0", False),
    ],
)
def test_scoring(reply, expected, right):
    assert is_right(reply, expected) is right


def test_a_number_from_the_question_is_not_taken_for_the_answer():
    assert is_right("He pays $64 for the 16 glasses.", "64", "What do 16 glasses cost?")
    assert is_right("He pays $16 for the 16 glasses.", "16", "What do 16 glasses cost?")


def test_agreement():
    assert agree(r"So \boxed{5}", "The answer is 5.")
    assert not agree("The answer is 6.", "The answer is 5.")


def test_the_interval_is_wilsons():
    assert wilson(8, 10) == pytest.approx((0.490, 0.943), abs=0.001)


def test_a_large_sample_settles_the_recommendation():
    def row(budget, right):
        return Row(Arm(budget, ""), [n < right for n in range(1000)], budget, budget, 1, 0, 0)

    advice = recommend([row(0, 500), row(256, 890), row(1024, 900)])
    assert ("--budget 256" in advice, "too small" in advice) == (True, False)


def test_half_an_emoji_is_mended_and_still_finds_what_was_stored_for_it(tmp_path):
    (tmp_path / "q").write_text('{"prompt": "Why \\ud83d"}')
    [question] = read_questions(tmp_path / "q")
    results = Results(tmp_path / "results.jsonl", {})
    assert results.spelling(question.prompt) == "Why \ufffd"
    results.add(Thought("Why ?", [1], [2], [0.0]))
    assert results.spelling(question.prompt) == "Why ?"
