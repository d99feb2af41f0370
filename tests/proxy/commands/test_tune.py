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

from tests.support.cuts import INSERTED
from tests.support.engines import fetch, wait_for
from tests.support.paths import STORED
from tests.support.puppet import ATTENTION, EOS
from tests.support.rig import QUESTION, settings_from
from tests.support.scripts import (
    CALL,
    REPLY,
    WEATHER,
    becomes_sure,
    calls_weather,
    long_thought,
    would_close,
)
from thinkcap.commands.tune.advice import config_lines, recommend
from thinkcap.commands.tune.questions import Question, read_questions, request_for
from thinkcap.commands.tune.results import Arm, RecordedProbe, RecordedThought, Results
from thinkcap.commands.tune.summary import Row
from thinkcap.core.intervals import wilson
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
            # A shell starts its background jobs with SIGINT ignored, which a child inherits.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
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


def test_with_no_answers_it_calibrates_the_exit_from_one_thought(tune, llama_server, tmp_path):
    (tmp_path / "questions.csv").write_text("prompt,expected\nA?,42\nB?,42\n")
    server = llama_server(becomes_sure(3000, at=900, arch=ATTENTION), slots=2)
    printed, notes = tune(server, "--budgets", "2500,auto").communicate()
    assert "Not used: 'expected'" in notes
    assert printed.endswith("For the config file:\n\nbudget = 0\nconfidence = 0.999\n")
    records = [json.loads(line) for line in (tmp_path / "out/results.jsonl").open()]
    exits = [record for record in records if record["kind"] == "auto"]
    assert len(exits) == 2 * 4
    assert {(r["ended_by"], r["thinking_tokens"], r["reply"]) for r in exits} == {
        ("confident", 1242, REPLY)
    }
    made = server.metric("tokens_predicted_total")
    assert 2 * 2500 < made < 2 * (2600 + INSERTED)
    assert tune(server, "--budgets", "2500").communicate()[0] == printed
    assert server.metric("tokens_predicted_total") - made < 30  # only to get to know the server
    (tmp_path / "config.toml").write_text(printed.rpartition(":")[2])
    assert settings_from("--config", tmp_path / "config.toml").confidence == 0.999


def test_a_row_may_be_a_whole_request_and_each_verdict_is_stored(tune, llama_server, tmp_path):
    call = {"name": "weather", "arguments": {"city": "Oslo"}}
    rows = [
        {"messages": QUESTION, "tools": [WEATHER], "answer": call},
        {},
        {"prompt": "Rome?", "tools": [WEATHER], "answer": call | {"arguments": {"city": "Rome"}}},
    ]
    (tmp_path / "questions.csv").write_text("\n".join(map(json.dumps, rows)))
    server = llama_server(calls_weather())
    tune(server, "--budgets", "100", "--system", "Be brief.").communicate()
    scores = [json.loads(line) for line in (tmp_path / "out/scores.jsonl").open()]
    assert [score["right"] for score in scores if score["budget"]] == [True, False]
    assert "Oslo" in scores[-1]["extracted"]
    thought = next(iter(Results(tmp_path / "out/results.jsonl", {}).thoughts.values()))
    prompt = fetch(server.url + "/detokenize", {"tokens": thought.prompt_ids}).json["content"]
    assert ("Be brief." in prompt, "The weather in a city" in prompt) == (True, True)


def test_a_scorer_of_ones_own(tune, llama_server, tmp_path):
    (tmp_path / "own.py").write_text("def odd(reply, row): return row['answer'] not in reply")
    server = llama_server(long_thought(20))
    printed, _ = tune(server, "--budgets", "10", "--scorer", f"{tmp_path}/own.py:odd").communicate()
    assert "25%  5% to 70%" in printed
    _, problem = tune(server, "--scorer", tmp_path / "own.py").communicate()
    assert "has no function score(reply, row)" in problem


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


@pytest.mark.parametrize("format", [1, 2, 3])
def test_stored_results_keep_all_that_they_hold_when_a_record_is_added(tmp_path, format):
    path = shutil.copy(STORED / f"results-{format}.jsonl", tmp_path / "results.jsonl")
    conditions = {"model": "abc", "seed": 0, "answer-tokens": 2048}
    results, lines = Results(path, conditions), path.read_text().splitlines()
    results.add(RecordedProbe("Q", 1, [7], [], "closing"))
    header, *records, _ = path.read_text().splitlines()
    assert (json.loads(header)["format"], records) == (3, lines[1:])
    assert vars(Results(path, conditions)) == vars(results)
    arm = Arm(1, "W", 0.99)
    if format > 1:
        assert results.probes["Q", 2, "box", 0].ids == [5]
        assert results.results["Q", arm].reply == "42"
    assert results.is_done("Q", arm) == (format == 3)


def test_it_calibrates_the_exit_for_calls_with_no_answers(tune, llama_server, tmp_path):
    rows = [{"prompt": prompt, "tools": [WEATHER]} for prompt in ("Rain?", "Snow?")]
    (tmp_path / "questions.csv").write_text("\n".join(map(json.dumps, rows)))
    rome = [CALL[2], '"Rome"}', CALL[4]]
    server = llama_server(would_close(4, [*CALL, EOS], [rome], arch=ATTENTION), slots=2)
    printed, _ = tune(server, "--budgets", "auto").communicate()
    records = [json.loads(line) for line in (tmp_path / "out/results.jsonl").open()]
    exits = {
        (r["confidence"], r["ended_by"], "Rome" in r["reply"])
        for r in records
        if r["kind"] == "auto"
    }
    assert exits == {(c, "confident", c > 0.99) for c in (0.9, 0.97, 0.993, 0.999)}
    assert "Calibrated: --confidence 0.993" in printed


def test_the_loosest_threshold_that_keeps_the_score_is_recommended():
    def row(confidence, right, tokens):
        marks = [n < right for n in range(1000)]
        return Row(Arm(4096, "", confidence), marks, tokens, tokens, 1, 500, 0)

    rows = [row(0, 900, 1000), row(0.9, 899, 400), row(0.97, 870, 500), row(0.99, 895, 600)]
    assert config_lines([*rows, row(0.999, 900, 800)]) == 'budget = "auto"\nconfidence = 0.99'


def test_nothing_in_a_row_is_dropped_silently(tmp_path):
    (tmp_path / "q.csv").write_text(
        'ID,System,Prompt,Gold,temperature,response_format\n7,Be kind.,Why?,B,0,"{""type"": '
        '""json_object""}"\n8,,How?,C,,\n'
    )
    first, second = read_questions(tmp_path / "q.csv", system="Be brief.", answer_column="GOLD")
    request = request_for(first.prompt)
    assert [message["content"] for message in request.messages] == ["Be kind.", "Why?"]
    assert (request.sampling, request.schema) == ({"temperature": 0}, {"type": "object"})
    assert (first.answer, first.unused, first.asked) == ("B", ("id",), "Why?")
    assert request_for(second.prompt).messages[0]["content"] == "Be brief."
    with pytest.raises(SetupError, match="nothing under 'label'; it has id, system"):
        read_questions(tmp_path / "q.csv", answer_column="label")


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
        ('{"messages": [{"role": "king"}]}', r"line 1: messages\[0\]"),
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
    results.add(RecordedThought("Why ?", [1], [2], [0.0]))
    assert results.spelling(question.prompt) == "Why ?"
