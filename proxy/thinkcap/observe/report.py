"""The figures of `thinkcap report`, from the record of turns."""

import math
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

import orjson

from thinkcap.core.intervals import Ratio, wilson
from thinkcap_backends.leg import Json

ENOUGH = 30
"""With fewer turns than this, an interval says too little to act on."""
NOT_CUT = ("model", "none", "")
FORMER = " (former key)"
GROUPINGS = ("key", "preset", "model", "kind")

_SUMS = {
    "turns": "count(*)",
    "thinking_tokens": "sum(thinking - inherited)",
    **{f"{name}_tokens": f"sum({name})" for name in ("wrap_up", "answer")},
    "probe_tokens": "sum(probes)",
    **{f"{name}_ms": f"sum({name}_ms)" for name in ("queued", "thinking", "answering")},
}
_PAIRS = {"tokens": ("tokens_saved", "thinking"), "ms": ("ms_saved", "thinking_ms")}
_TERMS = ("x", "y", "xx", "xy", "yy")
_AUDIT_SUMS = {
    "turns": "count(*)",
    "exits": "count(exit_at)",
    "same": "total(same)",
    "compared": "count(same)",
    **{
        f"{unit} {name}": f"total({term})"
        for unit, (x, y) in _PAIRS.items()
        for name, term in zip(_TERMS, (x, y, f"{x}*{x}", f"{x}*{y}", f"{y}*{y}"), strict=True)
    },
}


@dataclass
class Group:
    """The turns of one key, preset, model or kind, or all of them."""

    name: str = ""
    sums: Counter[str] = field(default_factory=Counter)
    audit_sums: Counter[str] = field(default_factory=Counter)
    ended_by: Counter[str] = field(default_factory=Counter)
    results: Counter[str] = field(default_factory=Counter)
    lengths: Counter[int] = field(default_factory=Counter)
    """Of the thoughts of turns that got a reply."""

    @classmethod
    def of(cls, name: str, parts: Iterable[Self]) -> Self:
        group = cls(name)
        for part in parts:
            for counter in ("sums", "audit_sums", "ended_by", "results", "lengths"):
                getattr(group, counter).update(getattr(part, counter))
        return group

    @property
    def thoughts(self) -> int:
        return self.lengths.total()

    @property
    def cut(self) -> int:
        return sum(count for reason, count in self.ended_by.items() if reason not in NOT_CUT)

    def length_at(self, share: float) -> int | None:
        """The least length that this share of the thoughts do not pass."""
        left = math.ceil(share * self.thoughts)
        for length in sorted(self.lengths):
            if (left := left - self.lengths[length]) <= 0:
                return length
        return None

    @property
    def figures(self) -> Json:
        sums, shares = self.sums, {"median": 0.5, "p90": 0.9, "p99": 0.99, "longest": 1}
        tokens = (f"{name}_tokens" for name in ("thinking", "wrap_up", "answer", "probe"))
        return {
            **{name: sums[name] for name in ("turns", *tokens)},
            **{f"{s}_seconds": sums[f"{s}_ms"] / 1e3 for s in ("queued", "thinking", "answering")},
            "thoughts": self.thoughts,
            "lengths": {name: self.length_at(share) for name, share in shares.items()},
            "cut": self.cut,
            "ended_by": dict(self.ended_by.most_common()),
            **{result: self.results[result] for result in ("truncated", "failed", "abandoned")},
        }

    @property
    def audit(self) -> Json:
        """A share is of the audited turns' thinking, and comes with its interval."""
        sums = self.audit_sums
        same, compared = int(sums["same"]), sums["compared"]
        return {
            "turns": sums["turns"],
            "too_few": sums["turns"] < ENOUGH,
            "exits": sums["exits"],
            "same": same,
            "different": compared - same,
            "agreement": _estimate(same / compared, wilson(same, compared)) if compared else None,
            "tokens_saved": int(sums["tokens x"]),
            "share_of_tokens": self._share_saved("tokens"),
            "seconds_saved": sums["ms x"] / 1e3,
            "share_of_seconds": self._share_saved("ms"),
        }

    def _share_saved(self, unit: str) -> Json | None:
        sums = self.audit_sums
        ratio = Ratio(sums["turns"], *(sums[f"{unit} {n}"] for n in _TERMS))
        if ratio.count < ENOUGH or not ratio.y:
            return None
        return _estimate(ratio.x / ratio.y, ratio.interval)


def _estimate(share: float, interval: tuple[float, float]) -> Json:
    return {"share": share, "low": interval[0], "high": interval[1]}


def groups_in(sql: sqlite3.Connection, since: float, by: str) -> list[Group]:
    """`by` is one of `GROUPINGS`. A key's turns stay together, whatever names it has had."""
    assert by in GROUPINGS
    sql.execute("BEGIN")  # A running proxy must not add turns between two reads.
    query = f"SELECT id, {'holder' if by == 'key' else by}, {by}, ended_by, result FROM series"
    parts, latest = defaultdict[object, list[Group]](list), dict[object, tuple[int, str]]()
    for series, group, name, ended_by, result in sql.execute(query).fetchall():
        if last_at := _read_series(sql, series, int(since * 1e6), part := Group()):
            part.results[result] = part.sums["turns"]
            if ended_by:
                part.ended_by[ended_by] = part.sums["turns"]
            else:
                part.lengths.clear()
            parts[group].append(part)
            latest[group] = max(latest.get(group, (0, "")), (last_at, name))
    groups: dict[str, Group] = {}
    for group, (_, name) in sorted(latest.items(), key=lambda pair: pair[1], reverse=True):
        while name in groups:
            name += FORMER
        groups[name] = Group.of(name, parts[group])
    return [groups[name] for name in sorted(groups)]


def _read_series(sql: sqlite3.Connection, series: int, since: int, group: Group) -> int | None:
    """Return the time of its last turn."""
    where = "WHERE series = ? AND at >= ?"
    query = f"SELECT max(at), group_concat(thinking), {', '.join(_SUMS.values())} FROM turns"
    last_at, lengths, *sums = sql.execute(f"{query} {where}", (series, since)).fetchone()
    if last_at is None:
        return None
    group.sums.update(dict(zip(_SUMS, sums, strict=True)))
    group.lengths.update(orjson.loads(f"[{lengths}]"))
    del group.lengths[0]
    query = f"SELECT {', '.join(_AUDIT_SUMS.values())} FROM audits {where}"
    sums = sql.execute(query, (series, since)).fetchone()
    group.audit_sums.update(dict(zip(_AUDIT_SUMS, sums, strict=True)))
    return int(last_at)
