"""`auto` on the embedded engine, beside whole thoughts on llama-server alone, on tool tasks.

    python -m bench.recording.live GGUF DATA OUT.jsonl

The tasks are not among the recorded ones. Four clients send them, and sampling is greedy, so that
both arms begin with the same thought. Replies are kept in OUT, and none is asked for twice.
"""

import argparse
import json
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from bench import embedded
from bench.recording import marking, tasks
from bench.recording.replay import interval, saved
from tests.support.engines import fetch

UNRECORDED = 160
LONGEST = 1536
"""Greedy thoughts can go on for ever, so both arms have the recording's limit."""
ARMS = {
    "thinkcap": {"reasoning_budget_tokens": LONGEST, "thinkcap": {"confidence": True}},
    "alone": {"reasoning_budget_tokens": LONGEST},
}


def measure(url, arm, numbered):
    (number, task), start = numbered, time.monotonic()
    body = {"messages": task["messages"], "tools": task["tools"], "temperature": 0} | ARMS[arm]
    reply = fetch(url + "/v1/chat/completions", body | {"max_tokens": 2 * LONGEST}).json
    message = reply["choices"][0]["message"]
    functions = (call["function"] for call in message.get("tool_calls", ()))
    calls = [{"name": f["name"], "arguments": json.loads(f["arguments"])} for f in functions]
    calls = calls or marking.calls_in(message["content"])  # llama-server leaves SmolLM3's as text.
    return {
        "arm": arm,
        "task": number,
        "seconds": time.monotonic() - start,
        "tokens": reply["timings"]["predicted_n"],
        "calls": calls,
        "right": marking.are_accepted(calls, task["accepted"]),
        "report": reply.get("thinkcap"),
    }


def run(model, own, out):
    out.touch()
    done = {(record["arm"], record["task"]) for record in tasks.read(out)}
    with embedded.pair(model) as servers, out.open("a") as file:
        for arm in ARMS:
            left = [(n, task) for n, task in enumerate(own) if (arm, n) not in done]
            with ThreadPoolExecutor(embedded.SLOTS) as clients:
                for record in clients.map(partial(measure, servers[arm].url, arm), left):
                    print(json.dumps(record), file=file, flush=True)


def main(model, data, out, limit):
    run(model, own := tasks.read(data / "tools.jsonl.gz")[UNRECORDED:][:limit], out)
    records = sorted(tasks.read(out), key=lambda record: record["task"])
    auto, whole = ([r for r in records if r["arm"] == arm][: len(own)] for arm in ARMS)
    for name in ("tokens", "seconds"):
        pairs = [(a[name], w[name]) for a, w in zip(auto, whole, strict=True)]
        means = (f"{sum(column) / len(own):.0f}" for column in zip(*pairs, strict=True))
        print(f"mean {name}: {' against '.join(means)}, so % saved: {interval(pairs, saved)}")
    print("right:", sum(r["right"] for r in auto), "against", sum(r["right"] for r in whole))
    print("same calls:", sum(a["calls"] == w["calls"] for a, w in zip(auto, whole, strict=True)))
    print("ended early:", sum(r["report"]["ended_by"] == "confident" for r in auto))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "data", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--limit", type=int, default=20)
    main(**vars(parser.parse_args()))
