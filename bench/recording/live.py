"""`auto` beside whole thoughts on a running thinkcap, on tool tasks that were not recorded.

    python -m bench.recording.live URL DATA OUT.jsonl

Start thinkcap with `--budget auto`, and give its engine a slot for each task. Sampling is greedy,
so that both arms have the same thought until one is ended. The first word of each is given, which
makes SmolLM3 think at length. Replies are kept in OUT, and an arm that is whole is not run again.
"""

import argparse
import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.recording import marking, tasks
from bench.recording.replay import interval, saved
from tests.support.engines import fetch

UNRECORDED = 160
ARMS = {"auto": {}, "whole thought": {"reasoning_budget_tokens": -1}}


def ask(url, task, **fields):
    body = {
        "messages": [*task["messages"], {"role": "assistant", "reasoning_content": "Okay"}],
        "continue_final_message": "reasoning_content",
        "tools": task["tools"],
        "temperature": 0,
    }
    return fetch(url + "/v1/chat/completions", body | fields).json


def measure(url, task, arm):
    start = time.monotonic()
    reply = ask(url, task, **ARMS[arm])
    functions = (call["function"] for call in reply["choices"][0]["message"].get("tool_calls", ()))
    calls = [{"name": f["name"], "arguments": json.loads(f["arguments"])} for f in functions]
    return {
        "arm": arm,
        "seconds": time.monotonic() - start,
        "tokens": reply["timings"]["predicted_n"],
        "calls": calls,
        "right": marking.are_accepted(calls, task["accepted"]),
        "report": reply["thinkcap"],
    }


def main(url, data, out, limit):
    own = tasks.read(data / "tools.jsonl.gz")[UNRECORDED:][:limit]
    out.touch()
    with ThreadPoolExecutor(len(own)) as pool, out.open("a") as file:
        # Both arms then find the prompts in the cache.
        list(pool.map(lambda task: ask(url, task, max_tokens=64, reasoning_budget_tokens=1), own))
        for arm in ARMS:
            if not any(record["arm"] == arm for record in tasks.read(out)):
                records = pool.map(measure, [url] * len(own), own, [arm] * len(own))
                print(*map(json.dumps, records), sep="\n", file=file, flush=True)
    auto, whole = ([r for r in tasks.read(out) if r["arm"] == arm] for arm in ARMS)
    for name in ("tokens", "seconds"):
        pairs = [(a[name], w[name]) for a, w in zip(auto, whole, strict=True)]
        means = (f"{sum(column) / len(own):.0f}" for column in zip(*pairs, strict=True))
        print(f"mean {name}: {' against '.join(means)}, so % saved: {interval(pairs, saved)}")
    print("right:", sum(r["right"] for r in auto), "against", sum(r["right"] for r in whole))
    print("same calls:", sum(a["calls"] == w["calls"] for a, w in zip(auto, whole, strict=True)))
    print("ended early:", sum(r["report"]["ended_by"] == "confident" for r in auto))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--limit", type=int, default=20)
    main(**vars(parser.parse_args()))
