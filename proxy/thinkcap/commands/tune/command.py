"""The `tune` command."""

import argparse
import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from thinkcap.commands.tune.questions import Question, read_questions
from thinkcap.commands.tune.results import Arm, Results
from thinkcap.commands.tune.summary import recommend, summarize, table
from thinkcap.commands.tune.sweep import Plan, Sweep
from thinkcap.runtime.service import Service
from thinkcap_backends.errors import SetupError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "file",
        type=Path,
        metavar="FILE",
        help="JSON Lines or CSV with prompt and, if known, answer",
    )
    add(
        "--budgets", type=_budgets, default="256,1024,4096", metavar="N,N", help="0 is always tried"
    )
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
    return read_questions(arguments.file)[: arguments.limit]


async def tune(
    service: Service, arguments: argparse.Namespace, questions: Sequence[Question]
) -> None:
    wrap_ups = dict.fromkeys([service.settings.wrap_up, *arguments.compare_wrap_up])
    arms = [Arm(0, ""), *(Arm(budget, text) for budget in arguments.budgets for text in wrap_ups)]
    plan = Plan(arms, arguments.answer_tokens, arguments.seed, arguments.name)
    async with service.pool.lease(plan.model) as lease:
        card, slots = lease.engine.card, lease.engine.slots.count * len(service.pool.members)
        if warning := (await service.profile(lease.engine)).warning:
            raise SetupError(f"there is nothing to tune: {warning}")
    conditions = {"model": card.fingerprint, "seed": plan.seed, "answer-tokens": plan.answer_tokens}
    try:
        arguments.out.mkdir(parents=True, exist_ok=True)
        results = Results(arguments.out / "results.jsonl", conditions)
    except OSError as error:
        raise SetupError(f"cannot write to {arguments.out}: {error.strerror}") from error

    from tqdm import tqdm  # not at the top, so that `serve` need not load it

    questions = [replace(q, prompt=results.spelling(q.prompt)) for q in questions]
    prompts = list(dict.fromkeys(question.prompt for question in questions))
    done = sum((prompt, arm) in results.results for prompt in prompts for arm in arms)
    with tqdm(total=len(prompts) * len(arms), initial=done, unit="answer") as bar:
        await Sweep(service, plan, results, bar.update).run(prompts, slots)

    rows = summarize(questions, arms, results)
    measure = "accuracy" if any(question.answer for question in questions) else "agreement"
    title = f"{Path(card.name).name}, {len(rows[0].marks)} questions"
    report = f"{title}\n\n{table(rows, measure)}\n\n{recommend(rows)}\n"
    print(report)
    (arguments.out / "summary.txt").write_text(report, encoding="utf-8")
    if find_spec("matplotlib"):
        from thinkcap.commands.tune.plot import draw

        draw(rows, measure, title, arguments.out / "plot.png")
    else:
        print("For the plot, install the extra [tune] and run this again.", file=sys.stderr)
    print(f"The results are in {arguments.out}.")


def _budgets(text: str) -> list[int]:
    words = re.findall(r"[^,;\s]+", text)
    if not all(word.isdecimal() for word in words) or not any(map(int, words)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of budgets such as 0,256,1024")
    return sorted(set(map(int, words)) - {0})


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)
