"""From raw results to a table."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from thinkcap.commands.tune.marking import Marks
from thinkcap.commands.tune.questions import Question
from thinkcap.commands.tune.results import Arm, Results
from thinkcap.core.intervals import wilson


@dataclass(frozen=True)
class Row:
    """One arm's figures over all questions."""

    arm: Arm
    marks: list[bool]
    thinking_tokens: float
    total_tokens: float
    seconds: float
    cut: int
    truncated: int

    @property
    def score(self) -> float:
        return fmean(self.marks)

    @property
    def interval(self) -> tuple[float, float]:
        return wilson(sum(self.marks), len(self.marks))


def rows_of(marks: Marks, questions: Sequence[Question], results: Results) -> list[Row]:
    rows = []
    for arm, marked in marks.items():
        own = [results.results[question.prompt, arm] for question in questions]
        cuts = ("confident",) if arm.confidence else ("budget", "reserve")
        rows.append(
            Row(
                arm,
                marks=[mark.right for *_, mark in marked],
                thinking_tokens=fmean(result.thinking_tokens for result in own),
                total_tokens=fmean(result.total_tokens for result in own),
                seconds=fmean(result.seconds for result in own),
                cut=sum(result.ended_by in cuts for result in own),
                truncated=sum(result.finish == "length" for result in own),
            )
        )
    return rows


def label(wrap_up: str, rows: Sequence[Row]) -> str:
    sentences = list(dict.fromkeys(row.arm.wrap_up for row in rows if row.arm.wrap_up))
    return f"wrap-up {sentences.index(wrap_up) + 1}" if wrap_up else "bare marker"


def table(rows: Sequence[Row], measure: str) -> str:
    lines = [
        f"{'budget':>7}  {'ending':<12}{measure:>10}  {'95% interval':<13}{'thinking':>9}"
        f"{'total':>7}{'seconds':>9}{'cut':>5}{'truncated':>11}"
    ]
    for row in rows:
        interval = "{:.0%} to {:.0%}".format(*row.interval)
        ending = label(row.arm.wrap_up, rows) if row.arm.budget else "-"
        budget: object = row.arm.budget
        if row.arm.confidence:
            budget, ending = "auto", f"at {row.arm.confidence}"
        lines.append(
            f"{budget:>7}  {ending:<12}{row.score:>10.0%}  {interval:<13}"
            f"{row.thinking_tokens:>9.0f}{row.total_tokens:>7.0f}{row.seconds:>9.1f}"
            f"{row.cut:>5}{row.truncated:>11}"
        )
    sentences = dict.fromkeys(row.arm.wrap_up for row in rows if row.arm.wrap_up)
    return "\n".join([*lines, "", *(f"{label(text, rows)}: {text!r}" for text in sentences)])
