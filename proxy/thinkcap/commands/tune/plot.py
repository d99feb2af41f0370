"""Score and cost against budget."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from thinkcap.commands.tune.summary import Row, label


def draw(rows: Sequence[Row], measure: str, title: str, path: Path) -> None:
    exits = [row for row in rows if row.arm.confidence]
    rows = [row for row in rows if not row.arm.confidence]
    figure = Figure(figsize=(10, 4), layout="constrained")
    scores, costs = figure.subplots(1, 2)
    budgets = sorted({row.arm.budget for row in rows})
    endings = list(dict.fromkeys(row.arm.wrap_up for row in rows if row.arm.budget))
    for index, ending in enumerate(endings):
        own = [row for row in rows if row.arm.wrap_up == ending or not row.arm.budget]
        shift = 0.06 * (index - (len(endings) - 1) / 2)
        places = [budgets.index(row.arm.budget) + shift for row in own]
        _draw_rows(scores, costs, places, own, label(ending, rows))
    names = list(map(str, budgets))
    if exits:
        places = [len(budgets) + index for index in range(len(exits))]
        names += [f"auto\n{row.arm.confidence}" for row in exits]
        _draw_rows(scores, costs, places, exits, "early exit")
    scores.set(ylabel=f"{measure}, % (95% interval)", ylim=(0, 102))
    costs.set(ylabel="mean tokens, thinking and answer", ylim=(0, None))
    for axes in (scores, costs):
        axes.set_xticks(range(len(names)), names)
        axes.set_xlabel("thinking budget")
        axes.grid(alpha=0.3)
        axes.legend(loc="lower right")
    figure.suptitle(title, parse_math=False)
    figure.savefig(path, dpi=110)


def _draw_rows(
    scores: Axes, costs: Axes, places: Sequence[float], rows: Sequence[Row], name: str
) -> None:
    errors = [[100 * abs(row.interval[side] - row.score) for row in rows] for side in (0, 1)]
    percent = [100 * row.score for row in rows]
    scores.errorbar(places, percent, errors, marker="o", capsize=3, label=name)
    costs.plot(places, [row.total_tokens for row in rows], marker="o", label=name)
