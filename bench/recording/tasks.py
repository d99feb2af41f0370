"""The tasks of a recording, by kind."""

import gzip
import itertools
import json

from bench.recording import own_tasks


def read(path, count=None):
    opener = gzip.open if path.suffix == ".gz" else open
    with opener(path, "rt", encoding="utf-8") as file:
        return [json.loads(line) for line in itertools.islice(file, count)]


def asking(name, prompt, **fields):
    return {"id": name, "messages": [{"role": "user", "content": prompt}], **fields}


def load(data):
    """Long thoughts come first, so that the batch stays full until the end."""
    sums = enumerate(read(data / "gsm8k-200.jsonl", 10))
    traps = enumerate(own_tasks.NOT_A_NUMBER)
    tools = read(data / "tools.jsonl.gz", 130)
    kinds = {
        "code": read(data / "code.jsonl.gz", 30),
        "prose": read(data / "prose.jsonl.gz", 30),
        "traps": [asking(f"trap_{n}", prompt, holds=text) for n, (prompt, text) in traps],
        "sums": [asking(f"gsm8k_{n}", **question) for n, question in sums],
        "episodes": own_tasks.EPISODES,
        "tools": tools[:100],
        "talk": [asking(f"talk_{n}", prompt) for n, prompt in enumerate(own_tasks.SMALL_TALK)],
        # Left to itself, SmolLM3 mostly thinks a sentence or two before a call. After a line break,
        # which many models' templates write for them, it thinks at length as they do.
        "long tools": tools[100:],
    }
    return [
        task | {"kind": kind, "id": task["id"].replace("/", "_")}
        for kind, tasks in kinds.items()
        for task in tasks
    ]
