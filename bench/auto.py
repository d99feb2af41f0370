"""`--budget auto` beside unlimited thinking, no thinking and a fixed budget, live on a real model.

    python -m bench.auto URL QUESTIONS.jsonl OUT.jsonl

URL is a running thinkcap. The fixed budget is the one that comes to the same total as `auto`, going
by the unlimited thoughts' lengths. Replies are kept in OUT, and the same command goes on from them.
"""

import argparse
import json
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean, quantiles

from tests.engines import fetch
from thinkcap.commands.tune.scoring import is_right
from thinkcap.commands.tune.summary import wilson

ARMS = ("unlimited", "none", "auto", "fixed")


def lines(path):
    return list(map(json.loads, path.read_text(encoding="utf-8").splitlines()))


def total(record):
    """A kept probe is in both counts, which errs against `auto` by a dozen tokens."""
    return record["usage"]["completion_tokens"] + record["thinkcap"].get("probe_tokens", 0)


def thought(record):
    return record["usage"]["completion_tokens_details"]["reasoning_tokens"]


def matching_budget(unlimited, auto):
    saved = fmean(map(total, unlimited)) - fmean(map(total, auto))
    lengths = list(map(thought, unlimited))
    return min(
        range(16, max(lengths) + 16, 16),
        key=lambda budget: abs(fmean(max(n - budget, 0) for n in lengths) - saved),
    )


def ask(arguments, number, question, budget):
    body = {
        "messages": [{"role": "user", "content": question["prompt"]}],
        "reasoning_budget_tokens": budget,
        "max_tokens": arguments.max_tokens,
        "seed": number,
    }
    reply = fetch(arguments.url + "/v1/chat/completions", body).json
    message = reply["choices"][0]["message"]
    return {"budget": budget, **message, "usage": reply["usage"], "thinkcap": reply["thinkcap"]}


def interval(pairs, measure):
    """A 95% interval, by resampling the questions."""
    rng = random.Random(0)
    samples = (measure(rng.choices(pairs, k=len(pairs))) for _ in range(4000))
    low, *_, high = quantiles(samples, n=40)
    return f"{measure(pairs):+.0%} ({low:+.0%} to {high:+.0%})"


def report(arm, records, unlimited, questions):
    def right(own):
        marked = zip(own, questions, strict=True)
        return [is_right(r["content"] or "", q["answer"], q["prompt"]) for r, q in marked]

    marks = right(records)
    scores = list(zip(marks, right(unlimited), strict=True))
    costs = list(zip(map(total, records), map(total, unlimited), strict=True))
    cells = (
        f"fixed at {records[0]['budget']}" if arm == "fixed" else arm,
        "{} ({:.0%} to {:.0%})".format(sum(marks), *wilson(sum(marks), len(marks))),
        interval(scores, lambda pairs: fmean(ours - theirs for ours, theirs in pairs)),
        f"{fmean(map(total, records)):,.0f}",
        interval(costs, lambda pairs: sum(a for a, _ in pairs) / sum(b for _, b in pairs) - 1),
        str(sum(r["thinkcap"]["ended_by"] not in ("model", None) for r in records)),
    )
    print("|", " | ".join(cells), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("questions", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--limit", type=int, default=48)
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("--max-tokens", type=int, default=3072)
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=ARMS)
    arguments = parser.parse_args()
    questions = lines(arguments.questions)[: arguments.limit]
    arguments.out.touch()
    known = {(record["arm"], record["number"]): record for record in lines(arguments.out)}

    def run(arm, budget):
        def one(number):
            whole = known.get(("unlimited", number))
            if arm == "fixed" and whole and thought(whole) < budget:
                return whole | {"budget": budget}  # the same seed gives the same thought
            if (arm, number) not in known:
                record = ask(arguments, number, questions[number], budget)
                known[arm, number] = record = {"arm": arm, "number": number, **record}
                with arguments.out.open("a", encoding="utf-8") as file:
                    file.write(json.dumps(record) + "\n")
            return known[arm, number]

        with ThreadPoolExecutor(arguments.clients) as pool:
            return list(pool.map(one, range(len(questions))))

    print("| Arm | Right | Against unlimited | Mean tokens | Against unlimited | Thoughts cut |")
    done = {}
    for arm in arguments.arms:
        budget = {"unlimited": -1, "none": 0, "auto": "auto"}.get(arm)
        if arm == "fixed":
            budget = matching_budget(done["unlimited"], done["auto"])
        done[arm] = run(arm, budget)
        report(arm, done[arm], done.get("unlimited", done[arm]), questions)


if __name__ == "__main__":
    main()
