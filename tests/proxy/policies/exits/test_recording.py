"""The exits on recorded thoughts of a real model."""

import gzip
import json

from bench.recording import replay

with gzip.open(replay.RECORDING, "rt") as file:
    THOUGHTS = list(map(json.loads, file))


def test_the_recording_has_every_probe_that_the_exits_ask_for():
    """Otherwise a change has outdated the figures in docs/auto.md, and needs recording."""
    assert replay.missing(THOUGHTS) == []


def test_no_exit_spoils_a_right_call():
    endings = [replay.auto(t) for t in THOUGHTS if "tools" in t["kind"] or t["kind"] == "episodes"]
    assert sum(bool(ending.place) for ending in endings) > 10
    assert [
        e.thought["id"] for e in endings if e.reply["right"] < e.thought["reply"]["right"]
    ] == []
