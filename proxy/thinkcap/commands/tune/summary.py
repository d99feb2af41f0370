"""From raw results to a table and a recommendation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from thinkcap.commands.tune.questions import Question
from thinkcap.commands.tune.results import Arm, Results
from thinkcap.commands.tune.scoring import agree, is_right

TOLERANCE = 0.05
"""A budget is good enough if it scores no more than this below the best."""
_Z = 1.96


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


def wilson(successes: int, trials: int) -> tuple[float, float]:
    """The 95% interval of a proportion, which holds up for small samples."""
    centre = successes + _Z**2 / 2
    spread = _Z * math.sqrt(successes * (trials - successes) / trials + _Z**2 / 4)
    return max((centre - spread) / (trials + _Z**2), 0), min(
        (centre + spread) / (trials + _Z**2), 1
    )


def summarize(questions: Sequence[Question], arms: Sequence[Arm], results: Results) -> list[Row]:
    """If any question has an answer, only those that do are scored."""
    scored = [question for question in questions if question.answer] or questions
    largest = next(arm for arm in arms if arm.budget == max(arms).budget)

    def mark(question: Question, arm: Arm) -> bool:
        reply = results.results[question.prompt, arm].reply
        if question.answer:
            return is_right(reply, question.answer, question.prompt)
        reference = results.results[question.prompt, largest].reply
        return reply == reference or agree(reply, reference, question.prompt)

    rows = []
    for arm in arms:
        own = [results.results[question.prompt, arm] for question in questions]
        rows.append(
            Row(
                arm,
                marks=[mark(question, arm) for question in scored],
                thinking_tokens=fmean(result.thinking_tokens for result in own),
                total_tokens=fmean(result.total_tokens for result in own),
                seconds=fmean(result.seconds for result in own),
                cut=sum(result.ended_by in ("budget", "reserve") for result in own),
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
        lines.append(
            f"{row.arm.budget:>7}  {ending:<12}{row.score:>10.0%}  {interval:<13}"
            f"{row.thinking_tokens:>9.0f}{row.total_tokens:>7.0f}{row.seconds:>9.1f}"
            f"{row.cut:>5}{row.truncated:>11}"
        )
    sentences = dict.fromkeys(row.arm.wrap_up for row in rows if row.arm.wrap_up)
    return "\n".join([*lines, "", *(f"{label(text, rows)}: {text!r}" for text in sentences)])


def recommend(rows: Sequence[Row]) -> str:
    best = max(rows, key=lambda row: (row.score, -row.total_tokens))
    good = [row for row in rows if best.score - row.score <= TOLERANCE + 1e-9]
    chosen = min(good, key=lambda row: row.total_tokens)
    ending = f", ending with {label(chosen.arm.wrap_up, rows)}" if chosen.arm.budget else ""
    advice = (
        f"Recommended: --budget {chosen.arm.budget}{ending}. It takes the fewest tokens of those "
        f"within {TOLERANCE * 100:.0f} points of the best score."
    )
    rivals = [row for row in rows if row.arm.budget != chosen.arm.budget]
    # It is settled if no dearer budget can be much better, and no cheaper one about as good.
    doubts = [
        row
        for row in rivals
        if (
            _lead(row, chosen)[1] > TOLERANCE
            if row.total_tokens > chosen.total_tokens
            else _lead(chosen, row)[0] < 0
        )
    ]
    if not doubts:
        return advice
    budgets = ", ".join(map(str, sorted({row.arm.budget for row in doubts})))
    return (
        f"{advice}\nThe sample is too small to tell it from {budgets}: {len(chosen.marks)} "
        "questions leave either order possible. Add questions and run the same command again."
    )


def _lead(one: Row, other: Row) -> tuple[float, float]:
    """The 95% interval of `one` minus `other` on the same questions (Bonett and Price)."""
    pairs = list(zip(one.marks, other.marks, strict=True))
    count = len(pairs) + 2
    wins, losses = ((pairs.count(pair) + 1) / count for pair in ((True, False), (False, True)))
    spread = _Z * math.sqrt((wins + losses - (wins - losses) ** 2) / count)
    return wins - losses - spread, wins - losses + spread
