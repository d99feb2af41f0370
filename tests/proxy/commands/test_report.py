"""`thinkcap report`, and the record that it reads."""

import json
import random
import sqlite3
import tomllib
from contextlib import closing

import pytest

from tests.support import records
from tests.support.keys import TEAM, key
from tests.support.records import ended
from tests.support.rig import Proxy
from tests.support.scripts import WEATHER, calls_weather
from thinkcap.commands.cli import main
from thinkcap.config.settings import Settings
from thinkcap.core.events import Finding
from thinkcap.core.intervals import Ratio
from thinkcap.observe import record

DAY = 86_400


@pytest.fixture
def report(tmp_path, capsys):
    def run(*flags, turns=()):
        records.write(tmp_path, turns, sweep=True)
        capsys.readouterr()
        assert main(["report", "--state", str(tmp_path), *flags]) == 0
        out = capsys.readouterr().out
        return json.loads(out) if "--json" in flags else out

    return run


def audited(count, same=True, saved=600, **fields):
    return [ended(1000 + n, audit=Finding(300, same, saved, 6), **fields) for n in range(count)]


def test_real_turns_are_on_record(llama_server, config, tmp_path, report):
    flags = *config(TEAM + "[presets.brief]\nbudget = 3"), "--state", tmp_path
    with Proxy("--upstream", llama_server(calls_weather(30)).url, *flags) as proxy:
        usage = proxy.chat(key("ann"), top_k=1).json["usage"]
        proxy.chat(key("bob"), tools=[WEATHER], top_k=1)
        proxy.chat(key("bob"), model="brief", json_schema={"const": 1})
        proxy.chat(key("bob"), messages=[{"role": "user", "content": "x" * 9000}])
        proxy.get("/thinkcap/history", headers=key("ann"))
        while_running = report("--json")
    total = report("--json")["total"]
    assert while_running["total"] == total
    assert (total["turns"], total["thinking_tokens"], total["failed"]) == (4, 7 + 30 + 3, 1)
    assert total["ended_by"] == {"budget": 2, "model": 1}
    assert total["lengths"] == {"median": 7, "p90": 30, "p99": 30, "longest": 30}
    names = {
        by: [g["name"] for g in report("--json", "--by", by)["groups"]] for by in ("KEY", "kind")
    }
    assert names == {"KEY": ["ann", "bob"], "kind": ["other", "schema", "tools"]}
    with closing(sqlite3.connect(tmp_path / "turns.sqlite3")) as sql:
        columns = "preset, budget, budget_from, prompt, thinking + wrap_up + answer, thinking_ms"
        rows = sql.execute(f"SELECT {columns} FROM turns, series ON id = series ORDER BY at")
        ann, bob, brief, _ = rows.fetchall()
    assert ann[:5] == ("", 7, "key", usage["prompt_tokens"], usage["completion_tokens"])
    assert (bob[1:3], brief[:3], bob[5] > 0) == ((None, ""), ("brief", 3, "preset"), True)


@pytest.mark.parametrize(
    ("since", "turns"), [("30m", 1), ("2 Hours", 2), ("1.5d", 3), ("7d", 4), ("99w", 4)]
)
def test_it_looks_as_far_back_as_it_is_told_and_the_record_reaches(report, since, turns):
    ages = (0, 3600, DAY, 6 * DAY, 91 * DAY)
    found = report("--json", "--since", since, turns=[ended(ago=age) for age in ages])
    assert found["total"]["turns"] == turns


def test_the_oldest_turns_go_when_there_are_too_many(report, monkeypatch):
    monkeypatch.setattr(record, "MOST_ON_DISK", 100)
    total = report("--json", turns=[ended(n, ago=n) for n in range(1, 151)])["total"]
    assert (total["turns"], total["lengths"]["longest"]) == (90, 90)


def test_a_key_keeps_its_turns_under_a_new_name_and_a_new_key_gets_none(report):
    turns = [ended(key="old", holder="1", ago=9), ended(key="ann", holder="1", ago=5)]
    groups = report("--json", turns=[*turns, ended(key="ann", holder="2")])["groups"]
    assert [(g["name"], g["turns"]) for g in groups] == [("ann", 1), ("ann (former key)", 2)]


def test_a_retry_has_its_whole_length_and_is_not_charged_twice(report):
    total = report("--json", turns=[ended(900, inherited=600)])["total"]
    assert (total["thinking_tokens"], total["lengths"]["longest"]) == (300, 900)


def test_with_no_audit_it_names_no_saving(report):
    text = report(turns=[ended(50, "confident"), ended(key="\x1b[2Jbob")])
    assert ("has not been measured" in text, "saved" in text, "\x1b" in text) == (
        True,
        False,
        False,
    )


def test_a_small_audit_says_so_and_prose_is_neither_same_nor_different(report):
    turns = [*audited(3), *audited(1, same=False), *audited(2, same=None)]
    audit = report("--json", turns=turns)["audit"]
    assert [audit[name] for name in ("turns", "same", "different")] == [6, 3, 1]
    assert (audit["tokens_saved"], audit["seconds_saved"]) == (3600, 36)
    assert (audit["too_few"], audit["share_of_tokens"]) == (True, None)
    assert "3 of 4, 75% (30% to 95%)" in report()
    assert "too small" in report()


def test_the_interval_of_a_saving_covers_the_truth_about_as_often_as_it_says():
    dice, covered = random.Random(1), 0
    for _ in range(400):
        lengths = [dice.lognormvariate(6, 0.6) for _ in range(100)]
        pairs = [(length * dice.choice([0, 0.8]), length) for length in lengths]
        sums = map(sum, zip(*((x, y, x * x, x * y, y * y) for x, y in pairs), strict=True))
        low, high = Ratio(100, *sums).interval
        covered += low <= 0.4 <= high
    assert 368 <= covered <= 392


@pytest.mark.parametrize(
    ("turns", "advised"),
    [
        ([ended()] * 1, {}),
        ([ended(10 * n) for n in range(1, 101)], {"budget": 960}),
        ([ended(500, why) for why in ["budget", "model"] * 20], {"budget": "auto", "audit": 1}),
        ([ended(500, "confident") for _ in range(40)], {"audit": 0.05}),
        (audited(60), {"budget": "auto", "audit": 0.02}),
        (audited(31, same=None), {}),
        (audited(20) + audited(20, same=False), {"confidence": 0.999, "audit": 1}),
        (audited(60, saved=-40), {"budget": 1088}),
    ],
)
def test_the_advice_is_config_that_the_record_speaks_for(report, turns, advised):
    advice = tomllib.loads(report(turns=turns).rpartition("config file:")[2])
    assert advice == {"keys": {"ann": advised}}
    Settings.model_validate({"keys": {"ann": {"key": "k", **advised}}})


@pytest.mark.parametrize("name", ['Qwen/Qwen3-8B [q4] "new"', "模型"])
def test_advice_for_a_model_applies_to_that_model(report, name):
    turns = [ended(64, model=name) for _ in range(30)]
    advice = "\n".join(report("--json", "--by", "model", turns=turns)["advice"])
    assert Settings.model_validate(tomllib.loads(advice)).sections_for(name)[-1].budget == 64


def test_what_goes_wrong_is_named_and_no_folder_is_made(tmp_path, capsys):
    for state, words in ((tmp_path / "nowhere", "no record of turns"), ("none", "--state none")):
        assert main(["report", "--state", str(state)]) == 1
        assert words in capsys.readouterr().err
    with pytest.raises(SystemExit):
        main(["report", "--since", "yesterday"])
    assert ("such as 30m" in capsys.readouterr().err, list(tmp_path.iterdir())) == (True, [])
