"""The report, for people."""

from collections.abc import Sequence

from thinkcap.observe.report import ENOUGH, NOT_CUT, Group
from thinkcap_backends.leg import Json

_USE = ("turns", "thoughts", "median", "90%", "longest", "tokens", "time", "share", "cut", "why")
_AUDIT = ("audited", "exits", "tokens saved", "seconds saved", "same reply")
_UNDER_USE = """\
The median, 90% and longest are lengths of thoughts. Tokens and time are all the thinking, and share
is its part of the turns' time. Why lists the cuts, and then the turns that were not whole:
truncated ones ran out of max_tokens."""
_UNDER_AUDIT = """\
Saved is the thinking after an exit, less all probes. In brackets are 95% intervals.
Only calls, values and short answers can be compared."""
_TOO_FEW = f"A sample of fewer than {ENOUGH} turns is too small to go by."
_NO_AUDIT = """\
No turn was audited, so what auto saves has not been measured.
To measure it at no risk to a reply, serve with --budget auto --audit 1."""


def as_text(by: str, groups: Sequence[Group], total: Group, advice: Sequence[str]) -> str:
    if not groups:
        return "No turn is on record for that time."
    rows = [*groups, total] if len(groups) > 1 else groups
    lines = [_table([(by, *_USE), *map(_use, rows)]), _UNDER_USE, ""]
    if audited := [group for group in rows if group.audit["turns"]]:
        lines += [_table([(by, *_AUDIT), *map(_audit, audited)]), _UNDER_AUDIT]
        lines += [_TOO_FEW] * any(group.audit["too_few"] for group in audited)
    else:
        lines.append(_NO_AUDIT)
    return "\n".join([*lines, "", "Advice for the config file:", *advice])


def _use(group: Group) -> tuple[str, ...]:
    figures = group.figures
    lengths = (figures["lengths"][name] for name in ("median", "p90", "longest"))
    thinking, answering = figures["thinking_seconds"], figures["answering_seconds"]
    cuts = {why: count for why, count in figures["ended_by"].items() if why not in NOT_CUT}
    others = {name: figures[name] for name in ("truncated", "failed", "abandoned") if figures[name]}
    return (
        _name(group),
        *("-" if n is None else f"{n:,}" for n in (figures["turns"], group.thoughts, *lengths)),
        f"{figures['thinking_tokens']:,}",
        _duration(thinking),
        _percent(thinking, thinking + answering),
        _percent(group.cut, group.thoughts),
        "; ".join(filter(None, [_listed(cuts), _listed(others)])),
    )


def _audit(group: Group) -> tuple[str, ...]:
    audit = group.audit
    compared = audit["same"] + audit["different"]
    return (
        _name(group),
        f"{audit['turns']:,}",
        f"{audit['exits']:,}",
        f"{audit['tokens_saved']:,}{_estimate(audit['share_of_tokens'])}",
        f"{audit['seconds_saved']:,.1f}{_estimate(audit['share_of_seconds'])}",
        f"{audit['same']:,} of {compared:,}{_estimate(audit['agreement'])}" if compared else "-",
    )


def _name(group: Group) -> str:
    """An upstream chooses its models' names, and must not steer the terminal with them."""
    return "".join(filter(str.isprintable, group.name)) or "(none)"


def _estimate(estimate: Json | None) -> str:
    return ", {share:.0%} ({low:.0%} to {high:.0%})".format(**estimate) if estimate else ""


def _listed(counts: dict[str, int]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in counts.items())


def _percent(part: float, whole: float) -> str:
    return f"{part / whole:.0%}" if whole else "-"


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"


def _table(rows: Sequence[Sequence[str]]) -> str:
    """The first and the last column hold words, and those between them numbers."""
    first, *widths, _ = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = ([name.ljust(first), *map(str.rjust, rest, widths), rest[-1]] for name, *rest in rows)
    return "\n".join("  ".join(line).rstrip() for line in lines)
