"""From the table to a recommendation, and to the lines for a config file."""

import json
import math
from collections.abc import Sequence

from thinkcap.commands.tune.marking import longest_of
from thinkcap.commands.tune.summary import Row, label
from thinkcap.core.intervals import Z95

TOLERANCE = 0.05
"""A budget is good enough if it scores no more than this below the best."""
_EXIT_TOLERANCE = 0.01


def calibrated(rows: Sequence[Row]) -> Row | None:
    """The loosest threshold that, like every stricter one, scores as the whole thoughts do."""
    longest = longest_of([row.arm for row in rows])
    least = next(row.score for row in rows if row.arm == longest) - _EXIT_TOLERANCE - 1e-9
    found = None
    for row in sorted((r for r in rows if r.arm.confidence), key=lambda r: -r.arm.confidence):
        if row.score < least:
            break
        # A looser threshold has to earn its risk on other questions by saving something here.
        if row.cut and (not found or row.total_tokens < found.total_tokens):
            found = row
    return found


def recommend(rows: Sequence[Row]) -> str:
    candidates, chosen = _candidates(rows), _chosen(rows)
    arm = chosen.arm
    flags = f"--budget {_name(chosen)}"
    if arm.confidence:
        flags += f" --confidence {arm.confidence}"
    elif arm.budget:
        flags += f", ending with {label(arm.wrap_up, rows)}"
    advice = (
        f"Recommended: {flags}. It takes the fewest tokens of those "
        f"within {TOLERANCE * 100:.0f} points of the best score."
    )
    # It is settled if no dearer budget can be much better, and no cheaper one about as good.
    doubts = [
        row
        for row in candidates
        if _name(row) != _name(chosen)
        and (
            _lead(row, chosen)[1] > TOLERANCE
            if row.total_tokens > chosen.total_tokens
            else _lead(chosen, row)[0] < 0
        )
    ]
    if not doubts:
        return advice
    budgets = ", ".join(dict.fromkeys(map(_name, sorted(doubts, key=lambda row: row.arm))))
    return (
        f"{advice}\nThe sample is too small to tell it from {budgets}: {len(chosen.marks)} "
        "questions leave either order possible. Add questions and run the same command again."
    )


def config_lines(rows: Sequence[Row]) -> str:
    arm, exits = _chosen(rows).arm, calibrated(rows)
    lines = ['budget = "auto"' if arm.confidence else f"budget = {arm.budget}"]
    if exits:
        lines.append(f"confidence = {exits.arm.confidence}")
    if arm.budget and len({row.arm.wrap_up for row in rows if row.arm.budget}) > 1:
        lines.append(f"wrap_up = {json.dumps(arm.wrap_up, ensure_ascii=False)}")
    return "\n".join(lines)


def _candidates(rows: Sequence[Row]) -> list[Row]:
    exits = calibrated(rows)
    return [row for row in rows if not row.arm.confidence or row is exits]


def _chosen(rows: Sequence[Row]) -> Row:
    candidates = _candidates(rows)
    best = max(row.score for row in candidates)
    good = (row for row in candidates if best - row.score <= TOLERANCE + 1e-9)
    return min(good, key=lambda row: row.total_tokens)


def _name(row: Row) -> str:
    return "auto" if row.arm.confidence else str(row.arm.budget)


def _lead(one: Row, other: Row) -> tuple[float, float]:
    """The 95% interval of `one` minus `other` on the same questions (Bonett and Price)."""
    pairs = list(zip(one.marks, other.marks, strict=True))
    count = len(pairs) + 2
    wins, losses = ((pairs.count(pair) + 1) / count for pair in ((True, False), (False, True)))
    spread = Z95 * math.sqrt((wins + losses - (wins - losses) ** 2) / count)
    return wins - losses - spread, wins - losses + spread
