"""The last hour, day or month, from the record's tallies."""

import sqlite3
import time
from collections import Counter, defaultdict
from collections.abc import Mapping

from thinkcap.core.intervals import wilson
from thinkcap.observe.record import LENGTHS, SPANS
from thinkcap.observe.report import ENOUGH, FORMER, NOT_CUT
from thinkcap_backends.leg import Json

_LABELS = ("0", *(f"≤{edge:,}" for edge in LENGTHS[1:]), "more")
_AUDITED = {
    "turns": "audits",
    "thinking": "audited_thinking",
    **{name: name for name in ("tokens_saved", "same", "different")},
}


def tallies(
    sql: sqlite3.Connection, span: str, holder: bytes | None, names: Mapping[bytes, str]
) -> Json:
    """Of one holder's turns, or with None of all. `names` are those of the present keys."""
    step, count = SPANS[span]
    first = (int(time.time()) // step - count + 1) * step
    whose = "AND series IN (SELECT id FROM series WHERE holder = :holder)" if holder else ""
    source = f"FROM tallies WHERE step = :step AND start >= :first {whose}"

    def select(columns: str, grouping: str = "") -> sqlite3.Cursor:
        query = f"SELECT {columns} {source} {grouping and f'GROUP BY {grouping}'}"
        return sql.execute(query, {"step": step, "first": first, "holder": holder})

    with sql:
        sql.execute("BEGIN")  # Another thinkcap must not add a series between two reads.
        series = {
            number: (names.get(own) or (key and key + FORMER), ended_by)
            for number, own, key, ended_by in sql.execute(
                "SELECT id, holder, key, ended_by FROM series"
            )
        }
        used = {at: rest for at, *rest in select("start, sum(thinking), sum(answer)", "start")}
        sums = "series, length_bin, budget_bin, sum(turns), sum(thinking), sum(answer)"
        groups = select(sums, "series, length_bin, budget_bin").fetchall()
        audited = select(", ".join(f"total({column})" for column in _AUDITED.values())).fetchone()
    starts = range(first, first + count * step, step)
    return {
        "step": step,
        "columns": [
            dict(zip(("at", "thinking", "answer"), (at, *used.get(at, (0, 0))), strict=True))
            for at in starts
        ],
        **_spread(groups, series),
        "audit": _audit(dict(zip(_AUDITED, map(int, audited), strict=True))),
    }


def _spread(groups: list[tuple[int, ...]], series: Mapping[int, tuple[str, str]]) -> Json:
    lengths = [Counter[str]() for _ in _LABELS]
    endings, keys = Counter[str](), defaultdict[str, Counter[str]](Counter)
    for number, length_bin, budget_bin, turns, thinking, answer in groups:
        name, ended_by = series[number]
        how = "whole" if ended_by in NOT_CUT else "auto" if ended_by == "confident" else "cut"
        keys[name].update({"turns": turns, how: turns, "thinking": thinking, "answer": answer})
        if ended_by:
            endings[ended_by] += turns
            lengths[length_bin][how] += turns
            if budget_bin >= 0:
                lengths[budget_bin]["budgets"] += turns
    used = [n for n, counts in enumerate(lengths) if counts]
    shown = range(used[0], used[-1] + 1) if used else ()
    return {
        "lengths": [{"label": _LABELS[n], **lengths[n]} for n in shown],
        "endings": endings.most_common(),
        "keys": [{"name": name, **counts} for name, counts in sorted(keys.items()) if name],
    }


def _audit(sums: dict[str, int]) -> Json:
    compared = sums["same"] + sums["different"]
    agreement = wilson(sums["same"], compared) if compared else None
    return sums | {"agreement": agreement, "too_few": sums["turns"] < ENOUGH}
