"""Marks every reply of a sweep, and writes the marks down so that they can be audited."""

import json
import runpy
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path

from thinkcap.commands.tune.questions import Question
from thinkcap.commands.tune.results import Arm, Results
from thinkcap.commands.tune.scoring import Mark, answer_in, has_an_answer, mark
from thinkcap_backends.errors import SetupError
from thinkcap_backends.leg import Json

Scorer = Callable[[str, Json], object]
Marks = dict[Arm, list[tuple[Question, str, Mark]]]
"""Each question that is scored, what was expected of it, and its mark."""


def load_scorer(text: str) -> Scorer:
    """`text` is a Python file, with `:NAME` unless its function is called `score`."""
    file, colon, name = text.rpartition(":")
    path, name = (file, name) if colon and name.isidentifier() else (text, "score")
    try:
        scorer: Scorer | None = runpy.run_path(path).get(name)
    except Exception as error:
        raise SetupError(f"--scorer: {path} cannot be loaded: {error!r}") from error
    if not callable(scorer):
        raise SetupError(f"--scorer: {path} has no function {name}(reply, row)")
    return scorer


def mark_all(
    questions: Sequence[Question], arms: Sequence[Arm], results: Results, scorer: Scorer | None
) -> Marks:
    """With no answers and no scorer, each reply is held against that of the longest thought."""
    answered = [question for question in questions if question.answer]
    longest = longest_of(arms)

    def judged(question: Question, arm: Arm) -> tuple[Question, str, Mark]:
        reply = results.results[question.prompt, arm].reply
        if scorer:
            return question, question.answer or "", _by_scorer(scorer, reply, question)
        if question.answer:
            return question, question.answer, mark(reply, question.answer, question.asked)
        reference = results.results[question.prompt, longest].reply
        expected = answer_in(reference, question.asked)
        same = Mark(expected, True) if reply == reference else None
        return question, expected, same or mark(reply, expected, question.asked)

    # Two pieces of prose always differ, which would count against every cut.
    comparable = [q for q in questions if has_an_answer(results.results[q.prompt, longest].reply)]
    scored = questions if scorer else answered or comparable or questions
    return {arm: [judged(question, arm) for question in scored] for arm in arms}


def longest_of(arms: Sequence[Arm]) -> Arm:
    return max((arm for arm in arms if not arm.confidence), key=lambda arm: arm.budget)


def write_marks(marks: Marks, path: Path) -> None:
    lines = (
        {"question": question.asked, **asdict(arm), "expected": expected, **asdict(given)}
        for arm, own in marks.items()
        for question, expected, given in own
    )
    path.write_text("".join(json.dumps(line) + "\n" for line in lines), encoding="utf-8")


def _by_scorer(scorer: Scorer, reply: str, question: Question) -> Mark:
    try:
        verdict = scorer(reply, question.row)
    except Exception as error:
        raise SetupError(
            f"the scorer failed on {question.asked[:60]!r} with {error!r}. The replies are kept, "
            "so mend it and run the same command again"
        ) from error
    if verdict not in (True, False):
        raise SetupError(f"the scorer should return True or False, not {verdict!r:.60}")
    return Mark(answer_in(reply, question.asked), bool(verdict))
