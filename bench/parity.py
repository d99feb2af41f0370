"""Plays the same workloads against llama-server alone and through thinkcap.

Every row starts a fresh server for each arm, and takes its figures from the server's own counters.
It exits with 1 if any row is worse through thinkcap.
"""

import argparse
import gc
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench.arms import llama_server, write_workload_puppet
from tests.support import engines, projector, puppet, workloads

CONTEXT = 32_768
MODELS = {"hybrid": puppet.HYBRID, "attention": puppet.ATTENTION}
SERVERS = {
    "default": lambda clients: {"slots": None, "context": CONTEXT},
    "-np": lambda clients: {"slots": clients, "context": CONTEXT // max(clients // 2, 1)},
    "speculative": lambda clients: {"slots": None, "context": CONTEXT},
}
SPECULATION = ("--spec-type", "ngram-simple")
CONVERSATIONS = {
    "two chats": partial(workloads.two_chats, size=6000),
    "regenerate and edit": workloads.regenerate_and_edit,
    "two people": workloads.two_people,
    "agent": workloads.agent,
    "one document": workloads.one_document,
    "four choices": workloads.four_choices,
    "two images": workloads.two_images,
}
ONE_SYSTEM_PROMPT = {"each": 2, "opening": [workloads.system(500)]}
BURSTS = {
    "burst at 256": partial(workloads.burst, budget=256),
    "burst at 20": partial(workloads.burst, budget=20),
    "one system prompt at 256": partial(workloads.burst, budget=256, **ONE_SYSTEM_PROMPT),
    "one system prompt at 20": partial(workloads.burst, budget=20, **ONE_SYSTEM_PROMPT),
}
LEAST_TOKENS_A_STEP, MOST_STEPS = 0.9, 1.1
COLUMNS = (
    "Workload | Model | Server | Read alone | Read through | Allowed | Loads | Steps | "
    "Tokens a step | Failures | "
)


@dataclass
class Figures:
    read: int = 0
    allowance: int = 0
    steps: int = 0
    per_step: float = 0
    seconds: float = 0
    loads: int = 1
    failures: int = 0


def play(workload, server, through):
    # A collection halts every client for a good part of a puppet's thought, and so would split the
    # burst of one arm and not the other's. So the only one is here, before the play.
    gc.disable()
    gc.collect()
    proxy = engines.thinkcap("--upstream", server.url) if through else None
    with server, proxy or nullcontext():
        names = "prompt_tokens_total", "tokens_predicted_total", "n_decode_total"
        before = [server.metric(name) for name in names]
        arm = workloads.Arm((proxy or server).url)
        start = time.monotonic()
        workload(arm.ask)
        seconds = time.monotonic() - start
        read, made, steps = (server.metric(n) - b for n, b in zip(names, before, strict=True))
        allowance = arm.inserted + workloads.later_legs(proxy.log) if proxy else 0
        return Figures(read, allowance, steps, made / steps, seconds, failures=arm.failures)


def swap(folder, through):
    """One request at once to each of two models, on a router that has room for one."""
    router = llama_server(None, "--models-dir", folder, "--models-max", 1)
    proxy = engines.thinkcap("--upstream", router.url) if through else None
    with router, proxy or nullcontext(), ThreadPoolExecutor() as pool:
        arm = workloads.Arm((proxy or router).url)
        names = [path.stem for path in folder.glob("*.gguf")]
        list(pool.map(lambda name: arm.ask([workloads.user(name, 40)], model=name), names))
        return Figures(loads=router.loads, failures=arm.failures)


def is_slower(alone, through, is_burst):
    if is_burst:
        return through.per_step < LEAST_TOKENS_A_STEP * alone.per_step
    return through.steps > MOST_STEPS * alone.steps


def report(labels, alone, through, is_burst=False):
    worse = (
        through.read > alone.read + through.allowance
        or is_slower(alone, through, is_burst)
        or through.loads > alone.loads
        or through.failures > alone.failures
    )
    reads = (alone.read, through.read, alone.read + through.allowance)
    cells = [
        *labels,
        *(f"{read:,}" if alone.read else "" for read in reads),
        f"{alone.loads} / {through.loads}",
        f"{alone.steps:,} / {through.steps:,}" if alone.steps else "",
        f"{alone.per_step:.1f} / {through.per_step:.1f}" if alone.per_step else "",
        f"{alone.failures} / {through.failures}",
        "**worse**" if worse else "",
    ]
    print("|", " | ".join(cells), "|", flush=True)
    return worse


def rows(folder, wanted, ballast):
    for kind, arch in MODELS.items():
        answers, calls = folder / "answers" / f"{kind}.gguf", folder / f"{kind}.gguf"
        answers.parent.mkdir(exist_ok=True)
        write_workload_puppet(answers, arch, ballast=ballast)
        write_workload_puppet(calls, arch, calls=True, ballast=ballast)
        for setup, options in SERVERS.items():
            flags = SPECULATION if setup == "speculative" else ()
            for name in (*CONVERSATIONS, *BURSTS):
                if not all(word in (name, kind, setup) for word in wanted):
                    continue
                workload = (CONVERSATIONS | BURSTS)[name]
                slots = 32 if name in BURSTS else 4 if name == "four choices" else 2
                model = calls if name == "agent" else answers
                sight = ("--mmproj", projector.write(folder / "mmproj")) * (name == "two images")
                server = partial(llama_server, model, *flags, *sight, **options(slots))
                arms = [play(workload, server(), through) for through in (False, True)]
                yield report((name, kind, setup), *arms, name in BURSTS)
    if set(wanted) <= {"router"}:
        arms = [swap(folder / "answers", through) for through in (False, True)]
        yield report(("two models at once", "both", "router"), *arms)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="a workload, a model or a server, as in the table")
    parser.add_argument("--ballast", type=int, default=0, help="10000 makes a step take 8 ms or so")
    options = parser.parse_args()
    print(f"| {COLUMNS}|\n|{' --- |' * 11}")
    with tempfile.TemporaryDirectory() as folder:
        return any(list(rows(Path(folder), options.only, options.ballast)))


if __name__ == "__main__":
    sys.exit(main())
