"""Score and cost against budget."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from thinkcap.commands.tune.summary import Row, label


def draw(rows: Sequence[Row], measure: str, title: str, path: Path) -> None:
    figure = Figure(figsize=(10, 4), layout="constrained")
    scores, costs = figure.subplots(1, 2)
    budgets = sorted({row.arm.budget for row in rows})
    endings = list(dict.fromkeys(row.arm.wrap_up for row in rows if row.arm.budget))
    for index, ending in enumerate(endings):
        own = [row for row in rows if row.arm.wrap_up == ending or not row.arm.budget]
        shift = 0.06 * (index - (len(endings) - 1) / 2)
        places = [budgets.index(row.arm.budget) + shift for row in own]
        errors = [[100 * abs(row.interval[side] - row.score) for row in own] for side in (0, 1)]
        name = label(ending, rows)
        scores.errorbar(
            places, [100 * row.score for row in own], errors, marker="o", capsize=3, label=name
        )
        costs.plot(places, [row.total_tokens for row in own], marker="o", label=name)
    scores.set(ylabel=f"{measure}, % (95% interval)", ylim=(0, 102))
    costs.set(ylabel="mean tokens, thinking and answer", ylim=(0, None))
    for axes in (scores, costs):
        axes.set_xticks(range(len(budgets)), list(map(str, budgets)))
        axes.set_xlabel("thinking budget")
        axes.grid(alpha=0.3)
        axes.legend(loc="lower right")
    figure.suptitle(title, parse_math=False)
    figure.savefig(path, dpi=110)
