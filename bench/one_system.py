"""Parity's burst with one system prompt for all, on puppets of several speeds."""

import gc
import tempfile
import time
from functools import partial
from itertools import product
from pathlib import Path

from bench.arms import llama_server
from bench.parity import CONTEXT, play
from tests import engines, puppet, workloads

MODELS = {"hybrid": puppet.HYBRID, "attention": puppet.ATTENTION}
BALLASTS = (20_000, 10_000, 0)
BUDGETS = (256, 20)
SERVERS = {
    "default": {"slots": None, "context": CONTEXT},
    "--parallel 4": {"slots": 4, "context": CONTEXT // 2},
}
COLUMNS = "Server | Model | Budget | A step alone | Tokens a step, through ÷ alone | Read - allowed"


def compare(server, budget):
    seconds = []

    def burst(ask):
        start = time.monotonic()
        workloads.burst(ask, budget, each=1, opening=[workloads.system(500)])
        seconds.append(time.monotonic() - start)

    alone, through = (play(burst, server(), proxied) for proxied in (False, True))
    assert alone.failures == through.failures == 0
    return (
        f"{seconds[0] / alone.steps * 1e3:.1f} ms",
        f"{through.per_step / alone.per_step:.2f}",
        f"{through.read - alone.read - through.allowance:+,}",
    )


def main():
    gc.disable()  # A collection would split the burst of one arm and not the other's.
    template = (engines.SOURCE / "models/templates/Qwen3.5-4B.jinja").read_text(encoding="utf-8")
    print(f"| {COLUMNS} |\n|{' --- |' * 6}")
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "puppet.gguf")
        for setup, ballast, kind in product(SERVERS, BALLASTS, MODELS):
            puppet.write(model, **workloads.script(template, MODELS[kind]), ballast=ballast)
            server = partial(llama_server, model, **SERVERS[setup])
            for budget in BUDGETS:
                cells = setup, kind, str(budget), *compare(server, budget)
                print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
