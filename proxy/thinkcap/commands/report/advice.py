"""The config lines that the record speaks for. Each comes with its reason, as a comment."""

import glob
import json
import math
import re
from collections.abc import Sequence

from thinkcap.observe.report import ENOUGH, FORMER, Group

_AGREEMENT = 0.95
"""How often an exit should give the whole thought's reply."""
_SURELY = 0.9
_WHOLE = 0.95
"""The share of thoughts that an advised budget leaves whole."""
_BUDGET_STEP = 64
_TABLES = {"key": "keys", "preset": "presets", "model": "models"}


def advice_for(by: str, groups: Sequence[Group], total: Group) -> list[str]:
    named = [(table, group) for group in groups if (table := _table_of(by, group.name))]
    if not named:
        return _advice(total)
    return [line for table, group in named for line in (table, *_advice(group))]


def _table_of(by: str, name: str) -> str | None:
    is_gone_or_unnamed = by == "key" and (name.endswith(FORMER) or re.fullmatch(r"key \d+", name))
    if by not in _TABLES or not name or not name.isprintable() or is_gone_or_unnamed:
        return None
    pattern = glob.escape(name) if by == "model" else name
    is_bare = re.fullmatch(r"[\w-]+", pattern, re.ASCII)
    return f"[{_TABLES[by]}.{pattern if is_bare else json.dumps(pattern, ensure_ascii=False)}]"


def _advice(group: Group) -> list[str]:
    audit = group.audit
    if group.thoughts < ENOUGH:
        return [f"# Too few thoughts for advice: {group.thoughts} of the {ENOUGH} that it needs."]
    if audit["turns"]:
        return _from_the_audit(group)
    if group.ended_by["confident"]:
        return ["# auto ends thoughts, and no audit shows whether replies change.", "audit = 0.05"]
    return _from_the_lengths(group)


def _from_the_audit(group: Group) -> list[str]:
    audit = group.audit
    agreement, saved = audit["agreement"], audit["share_of_tokens"]
    if agreement and agreement["high"] < _AGREEMENT:
        reason = f"# An exit gives the same reply only {agreement['share']:.0%} of the time."
        return [reason, "confidence = 0.999", "audit = 1"]
    if saved and saved["high"] <= 0:
        return ["# The probes of auto cost more than its exits save.", *_from_the_lengths(group)]
    if saved and saved["low"] > 0 and agreement and agreement["low"] >= _SURELY:
        reason = (
            f"# auto saves {saved['share']:.0%} of the thinking, and gives the same reply "
            f"{agreement['share']:.0%} of the time."
        )
        return [reason, 'budget = "auto"', "audit = 0.02"]
    if saved and audit["exits"] >= ENOUGH and not agreement:
        return ["# These replies cannot be compared. Judge auto with thinkcap tune and a --scorer."]
    return ["# The audit does not settle it yet, so keep it running."]


def _from_the_lengths(group: Group) -> list[str]:
    """A thought that was cut might have run to any length, so a few of those spoil the estimate."""
    cut = group.cut - group.ended_by["loop"] - group.ended_by["eos"]
    if cut > (1 - _WHOLE) * group.thoughts:
        return [
            f"# {cut / group.thoughts:.0%} of the thoughts were cut, so what they need is unknown.",
            "# This finds out. Every thought then runs to its end, which takes longer.",
            'budget = "auto"',
            "audit = 1",
        ]
    length = group.length_at(min(_WHOLE + cut / group.thoughts, 1)) or 1
    return [
        f"# At least {_WHOLE:.0%} of the thoughts ended within this. It bounds the longest waits.",
        f"budget = {math.ceil(length / _BUDGET_STEP) * _BUDGET_STEP}",
    ]
