"""The embedded engine beside llama-server alone, on a real model with the same threads."""

import json
import os
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import pairwise

import psutil

from bench import arms
from tests.support import engines

SLOTS, CONTEXT, TOKENS = 4, 16_384, 96


@contextmanager
def pair(model):
    threads = "--threads", os.cpu_count()
    with (
        arms.llama_server(model, *threads, slots=SLOTS, context=CONTEXT // SLOTS) as alone,
        engines.thinkcap("--model", model, *threads, "--ctx-size", CONTEXT) as ours,
    ):
        yield {"alone": alone, "thinkcap": ours}


def opened(server, question):
    body = {
        "messages": [{"role": "user", "content": question}],
        "temperature": 0,
        "stream": True,
    }
    request = urllib.request.Request(server.url + "/v1/chat/completions", json.dumps(body).encode())
    return engines.DIRECT.open(request)


def token_times(stream, count):
    lines = (line for line in stream if arms.TOKEN.search(line))
    return [time.perf_counter() for _ in zip(range(count), lines, strict=False)]


def think(server, question, count):
    with opened(server, question) as stream:
        times = token_times(stream, count)
    assert len(times) == count
    return times


def pace(server, questions):
    """Tokens a second while all streams run."""
    with ThreadPoolExecutor(len(questions)) as clients:
        streams = list(clients.map(lambda question: think(server, question, TOKENS), questions))
    start, end = max(times[0] for times in streams), min(times[-1] for times in streams)
    return sum(start < at <= end for times in streams for at in times) / (end - start)


def first_token_beside_a_thought(server, greeting):
    with opened(server, "Prove that there is no largest prime.") as stream:
        token_times(stream, 8)
        start = time.perf_counter()
        return think(server, greeting, 1)[0] - start


def longest_pause_beside_a_prompt(server, prompt):
    with opened(server, "Prove that there is no largest prime.") as stream:
        times = token_times(stream, 8)
        with ThreadPoolExecutor() as background:
            reading = background.submit(think, server, prompt, 1)
            while not reading.done():
                times += token_times(stream, 1)
    return max(later - earlier for earlier, later in pairwise(times))


def resident(server):
    process = psutil.Process(server.process.pid)
    return sum(each.memory_info().rss for each in (process, *process.children())) / 1e6


def compare(bench, model):
    questions = [f"How many primes are there below {n}00?" for n in range(2, 2 + SLOTS)]
    with pair(model) as servers:
        for server in servers.values():  # Every slot of the server then holds the system prompt.
            pace(server, questions)
        for turn in range(bench.rounds):
            measures = {
                "tokens/s, one stream": (pace, questions[:1]),
                "tokens/s, four streams": (pace, questions),
                "first token in s, beside a thought": (
                    first_token_beside_a_thought,
                    f"{turn} greetings to you, and how are you today?",
                ),
            }
            for measure, (function, asked) in measures.items():
                for arm, server in servers.items():
                    bench.add(measure, arm, function(server, asked))
        for arm, server in servers.items():
            pause = longest_pause_beside_a_prompt(server, "Sum up: " + "some text, " * 300)
            bench.add("longest pause in s, beside a prompt of 900 tokens", arm, pause)
            bench.add("resident memory in MB, four slots", arm, resident(server))
