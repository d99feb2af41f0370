"""`--budget auto` beside unlimited thinking, no thinking and a fixed budget, live on a real model.

    python -m bench.auto URL QUESTIONS.jsonl OUT.jsonl

URL is a running thinkcap. The arms share one thought for each question, so that they differ by
their cuts and not by luck: `unlimited` goes on from where `auto` left it, and `fixed` cuts that
whole thought, at the budget that comes to the same total as `auto`. Replies are kept in OUT, and
the same command goes on from them.
"""

import argparse
import json
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean, quantiles

from tests.support.engines import fetch
from thinkcap.commands.tune.scoring import mark
from thinkcap.core.intervals import wilson

ASK = "\n**Final Answer**\n\\boxed"


def lines(path):
    return list(map(json.loads, path.read_text(encoding="utf-8").splitlines()))


class Arms:
    """Each arm takes a question's number, and gives the record of its reply."""

    def __init__(self, url, questions, out, max_tokens):
        self._url, self._questions, self._out, self._max_tokens = url, questions, out, max_tokens
        self._known = {(record["arm"], record["number"]): record for record in lines(out)}

    def none(self, number):
        return self._ask("none", number, 0)

    def auto(self, number):
        return self._ask("auto", number, "auto")

    def unlimited(self, number):
        auto = self.auto(number)
        if auto["ended_by"] != "confident":
            return auto | {"total": auto["total"] - auto["probe_tokens"]}
        begun = auto["thought"].rpartition(ASK)[0]
        return self._ask("unlimited", number, auto["budget"], self._tokens(begun))

    def fixed(self, number, budget):
        whole = self.unlimited(number)
        if whole["thought_tokens"] <= budget:
            return whole
        return self._ask("fixed", number, budget, self._tokens(whole["thought"])[: budget - 1])

    def _tokens(self, text):
        return fetch(self._url + "/tokenize", {"content": text}).json["tokens"]

    def _ask(self, arm, number, budget, begun=()):
        """`begun` is the thought so far, which counts against the budget and in the totals."""
        if known := self._known.get((arm, number)):
            return known
        body = {
            "messages": [{"role": "user", "content": self._questions[number]["prompt"]}],
            "reasoning_budget_tokens": budget - len(begun) if begun else budget,
            "max_tokens": self._max_tokens - len(begun),
            "seed": number,
        }
        text = ""
        if begun:
            text = fetch(self._url + "/detokenize", {"tokens": begun}).json["content"]
            body["messages"].append({"role": "assistant", "reasoning_content": text})
            body["continue_final_message"] = "reasoning_content"
        reply = fetch(self._url + "/v1/chat/completions", body).json
        message, usage, report = reply["choices"][0]["message"], reply["usage"], reply["thinkcap"]
        probe_tokens = report.get("probe_tokens", 0)
        record = self._known[arm, number] = {
            "arm": arm,
            "number": number,
            "budget": report["budget"],
            "ended_by": report["ended_by"],
            "thought": text + message.get("reasoning_content", ""),
            "answer": message["content"] or "",
            "thought_tokens": len(begun) + usage["completion_tokens_details"]["reasoning_tokens"],
            "probe_tokens": probe_tokens,
            # A kept probe is in both counts, which errs against `auto` by a dozen tokens.
            "total": len(begun) + usage["completion_tokens"] + probe_tokens,
        }
        with self._out.open("a", encoding="utf-8") as file:
            file.write(json.dumps(record) + "\n")
        return record


def matching_budget(unlimited, auto):
    saved = fmean(r["total"] for r in unlimited) - fmean(r["total"] for r in auto)
    lengths = [record["thought_tokens"] for record in unlimited]
    return min(
        range(16, max(lengths) + 16, 16),
        key=lambda budget: abs(fmean(max(n - budget, 0) for n in lengths) - saved),
    )


def interval(pairs, measure):
    """A 95% interval, by resampling the questions."""
    rng = random.Random(0)
    samples = (measure(rng.choices(pairs, k=len(pairs))) for _ in range(4000))
    low, *_, high = quantiles(samples, n=40)
    return f"{measure(pairs):+.0%} ({low:+.0%} to {high:+.0%})"


def report(arm, records, unlimited, questions):
    def right(own):
        marked = zip(own, questions, strict=True)
        return [mark(r["answer"], q["answer"], q["prompt"]).right for r, q in marked]

    marks = right(records)
    scores = list(zip(marks, right(unlimited), strict=True))
    costs = [(r["total"], u["total"]) for r, u in zip(records, unlimited, strict=True)]
    cells = (
        arm,
        "{} ({:.0%} to {:.0%})".format(sum(marks), *wilson(sum(marks), len(marks))),
        interval(scores, lambda pairs: fmean(ours - theirs for ours, theirs in pairs)),
        f"{fmean(record['total'] for record in records):,.0f}",
        interval(costs, lambda pairs: sum(a for a, _ in pairs) / sum(b for _, b in pairs) - 1),
        str(sum(record["ended_by"] not in ("model", None) for record in records)),
    )
    print("|", " | ".join(cells), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("questions", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--limit", type=int, default=48)
    parser.add_argument("--max-tokens", type=int, default=2560)
    parser.add_argument(
        "--clients", type=int, default=24, help="with more than slots, thoughts are read again"
    )
    arguments = parser.parse_args()
    questions = lines(arguments.questions)[: arguments.limit]
    arguments.out.touch()
    arms = Arms(arguments.url, questions, arguments.out, arguments.max_tokens)

    def run(arm):
        with ThreadPoolExecutor(arguments.clients) as pool:
            return list(pool.map(arm, range(len(questions))))

    print("| Arm | Right | Against unlimited | Mean tokens | Against unlimited | Thoughts cut |")
    unlimited, auto = run(arms.unlimited), run(arms.auto)
    report("unlimited", unlimited, unlimited, questions)
    report("auto", auto, unlimited, questions)
    budget = matching_budget(unlimited, auto)
    report(f"fixed at {budget}", run(lambda n: arms.fixed(n, budget)), unlimited, questions)
    report("none", run(arms.none), unlimited, questions)


if __name__ == "__main__":
    main()
