"""Tokens read by each request of two chats with one system prompt, on any model.

    python -m bench.chats MODEL.gguf

Three turns and then a second chat, each with a cut: on llama-server alone, through thinkcap in
front of it, and on the embedded engine. Without a model it uses the hybrid puppet.
"""

import os
import sys
import tempfile
from pathlib import Path

from bench.arms import llama_server, write_workload_puppet
from tests.support import engines, puppet

RULES = " ".join(f"Rule {n}: check answer number {n} with great care." for n in range(80))
# With a system prompt of its user's, SmolLM3 thinks only if that tells it to.
SYSTEM = (
    f"{RULES} Use the format <think> Thought section </think> Solution section. Think in detail."
)
QUESTIONS = [f"How many primes are there below {n}?" for n in (100, 200, 300, 400)]
# Every arm gets the same history, whatever it has answered. Thinking in it keeps SmolLM3 at it.
ANSWERS = [
    f"<think>\nOkay, so I will count them one by one.\n</think>\n\n{n}" for n in (25, 46, 62)
]
BUDGET = 32


def chats():
    chat = [{"role": "system", "content": SYSTEM}]
    for question, answer in zip(QUESTIONS, ANSWERS, strict=False):
        chat = [*chat, {"role": "user", "content": question}]
        yield chat
        chat = [*chat, {"role": "assistant", "content": answer}]
    yield [chat[0], {"role": "user", "content": QUESTIONS[-1]}]


def show(name, server, ours=True):
    cells = []
    for messages in chats():
        body = {"messages": messages, "reasoning_budget_tokens": BUDGET, "max_tokens": 128}
        reply = engines.fetch(server.url + "/v1/chat/completions", body | {"temperature": 0}).json
        assert not ours or reply["thinkcap"]["ended_by"] == "budget", reply["thinkcap"]
        uncached = reply["usage"]["prompt_tokens"] - reply["timings"]["cache_n"]
        prompt = min(uncached, reply["timings"]["prompt_n"])  # Its last tokens may be made instead.
        cells.append(f"{prompt:,} + {reply['timings']['prompt_n'] - prompt}")
    print("|", " | ".join([name, *cells]), "|", flush=True)


def main(model=None):
    with tempfile.TemporaryDirectory() as folder:
        if model is None:
            model = Path(folder, "puppet.gguf")
            write_workload_puppet(model, puppet.HYBRID)
        threads = ("--threads", os.cpu_count())
        print("Each cell: read of the prompt + read after it.")
        with llama_server(model, *threads, slots=None) as server:
            show("llama-server alone", server, ours=False)
        server = llama_server(model, *threads, slots=None)
        with server, engines.thinkcap("--upstream", server.url) as proxy:
            show("through thinkcap", proxy)
        with engines.thinkcap("--model", model, "--ctx-size", 8192) as proxy:
            show("embedded", proxy)


if __name__ == "__main__":
    main(*sys.argv[1:])
