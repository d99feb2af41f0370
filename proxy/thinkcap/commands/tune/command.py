"""The `tune` command."""

import argparse
import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from thinkcap.commands.tune.advice import calibrated, config_lines, recommend
from thinkcap.commands.tune.marking import load_scorer, longest_of, mark_all, write_marks
from thinkcap.commands.tune.questions import Question, read_questions
from thinkcap.commands.tune.results import Arm, Results
from thinkcap.commands.tune.summary import Row, rows_of, table
from thinkcap.commands.tune.sweep import Sweep, SweepPlan
from thinkcap.config.settings import DEFAULT_CONFIDENCE
from thinkcap.runtime.service import Service
from thinkcap_backends.errors import SetupError

THRESHOLDS = (0.9, 0.97, DEFAULT_CONFIDENCE, 0.999)
_USUAL_LONGEST = 4096


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "file",
        type=Path,
        metavar="FILE",
        help="JSON Lines or CSV with prompt or messages and, if known, answer",
    )
    add(
        "--budgets",
        type=_budgets,
        default=f"256,1024,{_USUAL_LONGEST}",
        metavar="N,N",
        help="0 and auto are always tried",
    )
    add("--system", metavar="TEXT", help="a system message for the rows that have none")
    add("--answer-column", metavar="NAME", help="if it is not called answer")
    add("--scorer", metavar="FILE[:NAME]", help="Python with a function score(reply, row)")
    add("--out", type=Path, default=Path("tune-results"), metavar="DIR", help="for the results")
    add("--limit", type=_positive, metavar="N", help="use only the first N questions")
    add(
        "--compare-wrap-up",
        action="append",
        default=[],
        metavar="TEXT",
        help="try this wrap-up too; empty for the bare marker; may be repeated",
    )
    add("--answer-tokens", type=_positive, default=2048, metavar="N", help="room for each answer")
    add("--seed", type=int, default=0, metavar="N", help="for sampling")


def load_questions(arguments: argparse.Namespace) -> list[Question]:
    """Whatever is wrong with the user's files shows here, before a model is loaded."""
    if arguments.scorer:
        load_scorer(arguments.scorer)
    questions = read_questions(
        arguments.file, system=arguments.system, answer_column=arguments.answer_column
    )[: arguments.limit]
    unused = dict.fromkeys(name for question in questions for name in question.unused)
    if unused and not arguments.scorer:
        answered = any(question.answer for question in questions)
        hint = "" if answered else " If one holds the answers, name it with --answer-column."
        print(f"Not used: {', '.join(map(repr, unused))}.{hint}", file=sys.stderr)
    return questions


async def tune(
    service: Service, arguments: argparse.Namespace, questions: Sequence[Question]
) -> None:
    wrap_ups = dict.fromkeys([service.settings.wrap_up, *arguments.compare_wrap_up])
    arms = [Arm(0, ""), *(Arm(budget, text) for budget in arguments.budgets for text in wrap_ups)]
    async with service.pool.lease(arguments.name) as lease:
        card, slots = lease.engine.card, lease.engine.slots.count * len(service.pool.members)
        if warning := (await service.profile(lease.engine)).warning:
            raise SetupError(f"there is nothing to tune: {warning}")
        if not (why_no_probes := lease.engine.why_no_probes):
            arms += [replace(longest_of(arms), confidence=threshold) for threshold in THRESHOLDS]
    plan = SweepPlan(arms, arguments.answer_tokens, arguments.seed, arguments.name)
    conditions = {"model": card.fingerprint, "seed": plan.seed, "answer-tokens": plan.answer_tokens}
    try:
        arguments.out.mkdir(parents=True, exist_ok=True)
        results = Results(arguments.out / "results.jsonl", conditions)
    except OSError as error:
        raise SetupError(f"cannot write to {arguments.out}: {error.strerror}") from error

    from tqdm import tqdm  # not at the top, so that `serve` need not load it

    questions = [replace(q, prompt=results.spelling(q.prompt)) for q in questions]
    prompts = list(dict.fromkeys(question.prompt for question in questions))
    done = sum(results.is_done(prompt, arm) for prompt in prompts for arm in arms)
    with tqdm(total=len(prompts) * len(arms), initial=done, unit="answer") as bar:
        await Sweep(service, plan, results, bar.update).run(prompts, slots)

    scorer = load_scorer(arguments.scorer) if arguments.scorer else None
    probed = any(prompt in prompts for prompt, *_ in results.probes)
    marks = mark_all(questions, [a for a in arms if probed or not a.confidence], results, scorer)
    write_marks(marks, arguments.out / "scores.jsonl")
    rows = rows_of(marks, questions, results)
    scored = scorer or any(question.answer for question in questions)
    title = f"{Path(card.name).name}, {len(rows[0].marks)} questions"
    _report(rows, "accuracy" if scored else "agreement", title, why_no_probes, arguments.out)


def _report(
    rows: Sequence[Row], measure: str, title: str, why_no_probes: str | None, out: Path
) -> None:
    if find_spec("matplotlib"):
        from thinkcap.commands.tune.plot import draw

        draw(rows, measure, title, out / "plot.png")
    else:
        print("For the plot, install the extra [tune] and run this again.", file=sys.stderr)
    parts = [title, table(rows, measure), _about_exits(rows, why_no_probes), recommend(rows)]
    parts += [f"The results are in {out}. For the config file:", config_lines(rows)]
    report = "\n\n".join(parts) + "\n"
    print(report, end="")
    (out / "summary.txt").write_text(report, encoding="utf-8")


def _about_exits(rows: Sequence[Row], why_no_probes: str | None) -> str:
    if why_no_probes:
        return f"auto was not tried, because {why_no_probes}."
    if not any(row.arm.confidence for row in rows):
        return "auto made no probe: that takes a thought of a few sentences."
    if row := calibrated(rows):
        return (
            f"Calibrated: --confidence {row.arm.confidence}, which ended {row.cut} thoughts early."
        )
    return "No threshold ended a thought early and kept the score, so leave auto off."


def _budgets(text: str) -> list[int]:
    words = re.findall(r"[^,;\s]+", text.lower())
    numbers = {int(word) for word in words if word.isdecimal()} - {0}
    if not all(word.isdecimal() or word == "auto" for word in words) or not (
        numbers or "auto" in words
    ):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of budgets such as 0,256,1024")
    return sorted(numbers) or [_USUAL_LONGEST]


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)
