"""Replays the rule of `--budget auto` on recorded thoughts and their probes.

    python -m bench.exits FILE [--cross-validate]

FILE is JSON Lines, gzipped or not. A line has `model`, `set`, `problem`, `finished`, `right`,
`tokens`, `answer_tokens` and `probes`, and a probe has `at`, `pieces`, `logprobs` and `right`.

Only the recorded places can be probed. Each probe is charged all the tokens that it wrote, and an
exit an answer of normal length. A recording that stops at the end of the box counts as closing.
"""

import argparse
import gzip
import itertools
import json
import random
from collections import defaultdict
from pathlib import Path
from statistics import fmean
from unittest.mock import patch

from thinkcap.config.settings import DEFAULT_CONFIDENCE
from thinkcap.policies.exits import short_answer
from thinkcap.turn.policy import ProbeKind, Reading
from thinkcap.turn.probes import PARAGRAPH

END = "</think>"
ASK = 7  # tokens
FOLDS = 5
SAFE_LOSS = 0.35  # points; chosen settings do worse on other problems, so this is below 0.5
GRID = {
    "threshold": (0.99, 0.993, 0.995, 0.997, 0.999),
    "HESITATION": (0.1, 0.3, 1),
    "EASING": (1, 2, 4),
    "EASY": (0, 1024, 1536),
}


def load(path):
    opener = gzip.open if path.suffix == ".gz" else open
    with opener(path, "rt", encoding="utf-8") as file:
        responses = [json.loads(line) for line in file if line.strip()]
    answers = defaultdict(list)
    for response in responses:
        if response["finished"]:
            answers[response["model"]].append(response["answer_tokens"])
    for response in responses:
        if not response["finished"]:
            response["answer_tokens"] = fmean(answers[response["model"]] or [0])
        for probe in response["probes"]:
            probe["reading"] = reading_of(probe)
    return responses


def reading_of(probe):
    """As the turn would have seen it, which stops a probe at the end of a paragraph."""
    pieces = []
    for piece in probe["pieces"]:
        pieces.append(piece)
        if PARAGRAPH in "".join(pieces):
            break
    text = "".join(pieces)
    closes = END in text or (text.rstrip().endswith("}") and PARAGRAPH not in text)
    before = [piece for piece in pieces if piece != END]
    return Reading(
        ProbeKind.BOX, before, probe["logprobs"][: len(pieces)], closes, ASK + len(pieces) + 1
    )


def replay(response, threshold):
    """The tokens that it takes with the rule, and whether it is right."""
    rule, spent = short_answer.ExitRule(threshold), 0
    for probe in response["probes"]:
        if probe["at"] >= rule.due:
            spent += len(probe["pieces"])
            if rule.keeps(probe["reading"], probe["at"]):
                return probe["at"] + spent + response["answer_tokens"], probe["right"]
    return response["tokens"] + spent, response["right"]


def figures(responses, replayed):
    gained = sum(right for _, right in replayed) - sum(r["right"] for r in responses)
    share = sum(tokens for tokens, _ in replayed) / sum(r["tokens"] for r in responses)
    return {
        "accuracy_change": round(100 * gained / len(responses), 2),
        "tokens_saved": round(100 * (1 - share), 2),
    }


def cross_validate(responses):
    """Choose the settings on four fifths of the problems, and try them on the rest."""
    outcomes = {}
    for values in itertools.product(*GRID.values()):
        settings = dict(zip(GRID, values, strict=True))
        threshold = settings.pop("threshold")
        with patch.multiple(short_answer, **settings):
            outcomes[values] = [replay(response, threshold) for response in responses]

    def best(numbers):
        def merit(values):
            own = figures([responses[n] for n in numbers], [outcomes[values][n] for n in numbers])
            return own["accuracy_change"] >= -SAFE_LOSS, own["tokens_saved"]

        return max(outcomes, key=merit)

    problems = sorted({(response["set"], response["problem"]) for response in responses})
    random.Random(0).shuffle(problems)
    fold_of = {problem: n % FOLDS for n, problem in enumerate(problems)}
    folds = [fold_of[response["set"], response["problem"]] for response in responses]
    chosen = [best([n for n, own in enumerate(folds) if own != fold]) for fold in range(FOLDS)]
    print("chosen", list(GRID), chosen, "and on all", best(range(len(responses))))
    held_out = [outcomes[chosen[fold]][n] for n, fold in enumerate(folds)]
    print("held out", json.dumps(figures(responses, held_out)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--cross-validate", action="store_true")
    arguments = parser.parse_args()
    responses = load(arguments.file)
    if arguments.cross_validate:
        cross_validate(responses)
    for model in sorted({response["model"] for response in responses}):
        own = [response for response in responses if response["model"] == model]
        print(model, json.dumps(figures(own, [replay(r, DEFAULT_CONFIDENCE) for r in own])))
    print(json.dumps(figures(responses, [replay(r, DEFAULT_CONFIDENCE) for r in responses])))


if __name__ == "__main__":
    main()
