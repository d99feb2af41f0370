"""Plays the recorded thoughts of SmolLM3 to the policies of `auto`, and prints how they do.

    python -m bench.recording.replay [--confidence X]

Each thought is also cut at its start, and at the fixed budget that comes nearest to the same cost.
Every cut is at a recorded sentence end, with no wrap-up. Tokens are all that the engine reads or
writes after the prompt: the thought, the reply and the probes.
"""

import argparse
import gzip
import json
import random
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean, quantiles
from types import SimpleNamespace

from thinkcap.config.settings import DEFAULT_CONFIDENCE
from thinkcap.core.request import Request
from thinkcap.policies.exits.choose import exits_for
from thinkcap.turn.limits import Limits
from thinkcap.turn.policy import ProbeKind, Reading
from thinkcap.turn.probes import LONGEST_HEADING, affordable_from

RECORDING = Path(__file__).with_name("smollm3.jsonl.gz")
LONGEST_REPLY = 768
LOOSE = 0.9
"""The recording also has what calls need at this threshold."""
INSERTED = {ProbeKind.CLOSING: 1, ProbeKind.TRIAL: 3, ProbeKind.HEADING: 6}
ROWS = {
    "Tool calls, as the model thinks by itself": ("tools",),
    "Tool calls, thinking at length": ("long tools",),
    "Steps after a result or an error": ("episodes",),
    "Small talk": ("talk",),
    "Prose": ("prose",),
    "Code": ("code",),
}


@dataclass
class Ending:
    """Where a thought ends, and what the probes before that have cost."""

    thought: dict
    place: dict | None = None
    probe_tokens: int = 0
    wanted: list = field(default_factory=list)

    @property
    def reply(self):
        return self.place.get("trial") if self.place else self.thought["reply"]

    @property
    def tokens(self):
        """A reply that has not been recorded yet counts as one of the whole thought's length."""
        reply = self.reply if self.reply and self.reply["whole"] else self.thought["reply"]
        length = self.place["at"] if self.place else self.thought["thought"]
        return length + self.probe_tokens + reply["tokens"]

    @property
    def missing(self):
        lacks_reply = self.place and not (self.reply and self.reply["whole"])
        return [*self.wanted, *([("trials", self.place["at"])] if lacks_reply else [])]


def places(thought):
    return [place for place in thought["places"] if place["at"] < thought["thought"]]


def fixed(thought, budget):
    return Ending(thought, next((p for p in places(thought) if p["at"] >= budget), None))


def auto(thought, confidence=DEFAULT_CONFIDENCE):
    has_tools = "tools" in thought["kind"] or "episodes" in thought["kind"]
    result = [{"role": "tool", "content": "error"}] * thought["after_an_error"]
    policies = exits_for(
        Request(result, tools=[{}] * has_tools), confidence, SimpleNamespace(pieces=())
    )
    ending = Ending(thought)
    turn = SimpleNamespace(limits=Limits(65_536, 32_768), spare_probes=float("inf"))
    for place in places(thought):
        turn.thought_tokens = place["at"]
        while reading := _next_reading(policies, turn, place, ending):
            if any(policy.keeps(reading, turn) for policy in policies):
                ending.place = place
                return ending
            ending.probe_tokens += reading.cost
    return ending


def _next_reading(policies, turn, place, ending):
    """Of the first probe that is due here, as the turn would have it."""
    for probe in filter(None, (policy.review(turn) for policy in policies)):
        if probe.kind is ProbeKind.BOX:  # `bench.exits` replays these, on harder problems.
            continue
        inserted = INSERTED[probe.kind]
        most = {ProbeKind.CLOSING: 1, ProbeKind.HEADING: LONGEST_HEADING}.get(
            probe.kind, probe.limit
        )
        is_due = (
            probe.after <= 0
            and affordable_from(ending.probe_tokens + inserted + most) <= place["at"]
        )
        if not is_due or not place["is_an_end"]:
            continue
        if probe.kind is ProbeKind.CLOSING:
            closes = place["closes"] and place["is_rewritten"]
            return Reading(probe.kind, [], closes=closes, cost=inserted + 1)
        if (made := place.get(probe.kind.value)) is None:
            ending.wanted += [(f"{probe.kind.value}s", place["at"])][len(ending.wanted) :]
            if probe.kind is ProbeKind.TRIAL:
                continue
            made = {"tokens": most, "boxes": False}
        tokens = min(made["tokens"], most)
        if probe.kind is ProbeKind.HEADING:
            return Reading(probe.kind, ["\\boxed"] * made["boxes"], cost=inserted + tokens)
        compares = made["whole"] and made["only_calls"] and made["tokens"] <= most
        reply = str(made["calls"]) if compares else None
        return Reading(probe.kind, [""] * tokens, cost=inserted + tokens, reply=reply)
    return None


def arms(thoughts, confidence=DEFAULT_CONFIDENCE):
    exits = [auto(thought, confidence) for thought in thoughts]

    def excess(budget):
        """It goes by the lengths of the whole thoughts' replies, so no later recording moves it."""
        cut = (fixed(thought, budget) for thought in thoughts)
        saved = sum(e.thought["thought"] - e.place["at"] for e in cut if e.place)
        gained = sum(e.thought["thought"] - e.place["at"] for e in exits if e.place)
        return abs(saved - gained + sum(e.probe_tokens for e in exits))

    budget = min(range(32, 2049, 32), key=excess)
    return {
        "whole thought": [Ending(thought) for thought in thoughts],
        "`auto`": exits,
        f"fixed at {budget}": [fixed(thought, budget) for thought in thoughts],
        "no thinking": [fixed(thought, 0) for thought in thoughts],
    }


def missing(thoughts):
    groups = [[t for t in thoughts if t["kind"] in kinds] for kinds in ROWS.values()]
    endings = [e for group in groups if group for arm in arms(group).values() for e in arm]
    endings += [auto(t, LOOSE) for t in thoughts if "tools" in t["kind"]]
    endings += [auto(t) for t in thoughts if t["kind"] in ("sums", "traps")]
    return sorted({(e.thought["id"], *probe) for e in endings for probe in e.missing})


def interval(pairs, measure):
    """With its 95% interval, by resampling the tasks."""
    rng = random.Random(0)
    low, *_, high = quantiles(
        (measure(rng.choices(pairs, k=len(pairs))) for _ in range(2000)), n=40
    )
    return "{:.0f} ({:.0f} to {:.0f})".format(*(100 * x for x in (measure(pairs), low, high)))


def saved(pairs):
    return 1 - sum(ours for ours, _ in pairs) / sum(whole for _, whole in pairs)


def cells(endings):
    wholes = [Ending(ending.thought) for ending in endings]
    costs = [(ours.tokens, theirs.tokens) for ours, theirs in zip(endings, wholes, strict=True)]
    replies = [(e.reply or {}, e.thought["reply"]) for e in endings]
    marks = [(bool(ours.get("right")), theirs["right"]) for ours, theirs in replies]
    is_marked, has_calls = marks[0][1] is not None, any(theirs["calls"] for _, theirs in replies)
    return (
        f"{fmean(ours for ours, _ in costs):.0f}",
        interval(costs, saved),
        str(sum(ours for ours, _ in marks)) if is_marked else "",
        interval(marks, lambda pairs: fmean(a - b for a, b in pairs)) if is_marked else "",
        str(sum(a.get("calls") == b["calls"] for a, b in replies)) if has_calls else "",
        str(sum(bool(ending.place) for ending in endings)),
    )


def main(confidence):
    with gzip.open(RECORDING, "rt") as file:
        thoughts = list(map(json.loads, file))
    print("| Tasks | Arm | Mean tokens | Saved, % | Right | Change, points | Same calls | Cut |")
    for name, kinds in ROWS.items():
        if own := [thought for thought in thoughts if thought["kind"] in kinds]:
            for arm, endings in arms(own, confidence).items():
                lacking = sum(bool(ending.missing) for ending in endings)
                note = f"{lacking} lack a recorded probe" if lacking else ""
                print("|", " | ".join([f"{name}, {len(own)}", arm, *cells(endings)]), "|", note)
    for kind in ("sums", "traps", "code", "prose", "talk"):
        own = (place for t in thoughts if t["kind"] == kind for place in t["places"])
        boxes = [place["heading"]["boxes"] for place in own if "heading" in place]
        print(f"{kind}: under the heading, the model boxed {sum(boxes)} of {len(boxes)} answers")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--confidence", type=float, default=DEFAULT_CONFIDENCE)
    main(**vars(parser.parse_args()))
