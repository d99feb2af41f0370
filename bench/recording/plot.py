"""Draws the README's plot from the recording: python -m bench.recording.plot docs/auto.png"""

import sys
from statistics import fmean

from matplotlib.figure import Figure

from bench.recording import replay, tasks
from thinkcap.core.intervals import wilson

PANELS = {
    "tools": "Tool calls",
    "long tools": "Calls, long thoughts",
    "prose": "Prose",
    "code": "Code",
}
ARMS = {"unlimited": "s", "auto": "o", "fixed, at equal cost": "x", "no thinking": "^"}


def main(path):
    thoughts = tasks.read(replay.RECORDING)
    figure = Figure(figsize=(10, 3.2), layout="constrained")
    panels = figure.subplots(1, len(PANELS), sharey=True)
    for axes, (kind, title) in zip(panels, PANELS.items(), strict=True):
        own = [thought for thought in thoughts if thought["kind"] == kind]
        for (arm, marker), endings in zip(ARMS.items(), replay.arms(own).values(), strict=True):
            right = sum(bool((ending.reply or {}).get("right")) for ending in endings)
            errors = [[100 * abs(end - right / len(own))] for end in wilson(right, len(own))]
            point = fmean(ending.tokens for ending in endings), 100 * right / len(own)
            axes.errorbar(*point, errors, marker=marker, elinewidth=0.6, linestyle="", label=arm)
        axes.set(title=f"{title} ({len(own)})", xlabel="mean tokens", ylim=(30, 100))
        axes.set_xlim(0, axes.get_xlim()[1] * 1.05)
        axes.grid(alpha=0.3)
    panels[0].set_ylabel("right, % (95% interval)")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    main(sys.argv[1])
