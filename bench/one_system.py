"""Parity's burst with one system prompt for all, on puppets of several speeds."""

import tempfile
from functools import partial
from itertools import product
from pathlib import Path

from bench.arms import llama_server, write_workload_puppet
from bench.parity import CONTEXT, MODELS, play
from tests import workloads

BALLASTS = (20_000, 10_000, 0)
BUDGETS = (256, 20)
SERVERS = {
    "default": {"slots": None, "context": CONTEXT},
    "--parallel 4": {"slots": 4, "context": CONTEXT // 2},
}
COLUMNS = "Server | Model | Budget | A step alone | Tokens a step, through ÷ alone | Read - allowed"


def compare(server, budget):
    burst = partial(workloads.burst, budget=budget, each=1, opening=[workloads.system(500)])
    alone, through = (play(burst, server(), proxied) for proxied in (False, True))
    assert alone.failures == through.failures == 0
    return (
        f"{alone.seconds / alone.steps * 1e3:.1f} ms",
        f"{through.per_step / alone.per_step:.2f}",
        f"{through.read - alone.read - through.allowance:+,}",
    )


def main():
    print(f"| {COLUMNS} |\n|{' --- |' * 6}")
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "puppet.gguf")
        for setup, ballast, kind in product(SERVERS, BALLASTS, MODELS):
            write_workload_puppet(model, MODELS[kind], ballast=ballast)
            server = partial(llama_server, model, **SERVERS[setup])
            for budget in BUDGETS:
                cells = setup, kind, str(budget), *compare(server, budget)
                print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
