"""Sends large and hostile requests, and measures what each costs another client's stream.

The engine and the senders share the machine, so the proxy's part of a pause is the processor time
that it used in it. This exits 1 if that is over 0.2 s, or if the proxy ever takes over 512 MB.
"""

import argparse
import http.client
import json
import multiprocessing
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

import psutil

from bench import arms
from tests.support import engines
from tests.support.rig import QUESTION

CHAT, COUNT = "/v1/chat/completions", "/v1/chat/completions/input_tokens"
LONGEST_PAUSE, MOST_MEGABYTES = 0.2, 512


def user(content):
    return {"role": "user", "content": content}


def exchange(arguments, output="x"):
    call = {"id": "c", "function": {"name": "f", "arguments": arguments}}
    return [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": output}]


def agent(rounds, tools):
    schema = {
        "properties": {f"p{n}": {"type": "string", "description": "x" * 80} for n in range(5)}
    }
    return {
        "messages": QUESTION + exchange(json.dumps({"path": "x" * 100}), "word " * 300) * rounds,
        "tools": [{"function": {"name": f"f{n}", "parameters": schema}} for n in range(tools)],
    }


def variables(count):
    return {"chat_template_kwargs": {f"v{n}": n for n in range(count)}}


def picture(size):
    return user(
        [{"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * size}}]
    )


# Each has its route, the number of copies that are sent at once, and its fields.
CASES = {
    "an agent: 100 rounds, 30 tools": (COUNT, 1, lambda: agent(100, 30)),
    "ten times that": (COUNT, 1, lambda: agent(1000, 300)),
    "a million messages": (CHAT, 1, lambda: {"messages": [user("a")] * 1_000_000}),
    "10,000 messages, n: 32": (CHAT, 1, lambda: {"messages": [user("a")] * 10_000, "n": 32}),
    "49,000 parts": (
        CHAT,
        1,
        lambda: {"messages": [user([{"type": "text", "text": "a b"}] * 49_000)]},
    ),
    "490,000 wrong parts": (CHAT, 1, lambda: {"messages": [user([1] * 490_000)]}),
    "6 MB of arguments": (CHAT, 1, lambda: {"messages": exchange(json.dumps(["\n"] * 1_000_000))}),
    "480,000 arguments": (
        CHAT,
        1,
        lambda: {"messages": QUESTION + exchange(json.dumps({"a": ["\n"] * 240_000})) * 2},
    ),
    "20,000 variables, n: 4": (CHAT, 1, lambda: variables(20_000) | {"n": 4}),
    "1,000 variables, n: 32": (CHAT, 1, lambda: variables(1000) | {"n": 32}),
    "140,000 wrong biases": (CHAT, 1, lambda: {"logit_bias": dict.fromkeys(range(140_000), "")}),
    "8 MB of special tokens": (CHAT, 1, lambda: {"messages": [user("<think>" * 1_190_000)]}),
    "8 MB of text, counted": (COUNT, 1, lambda: {"messages": [user("word " * 1_600_000)]}),
    "8 MB of text, 8 at once": (CHAT, 8, lambda: {"messages": [user("😀" + "word " * 1_600_000)]}),
    "30 MB of text, 20 at once": (CHAT, 20, lambda: {"messages": [user("😀" + "a" * 30_000_000)]}),
    "a past image of 30 MB, 8 at once": (
        CHAT,
        8,
        lambda: {"messages": [picture(30_000_000), *QUESTION]},
    ),
}


def listen(port, pid, pipe):
    """In a process of its own, so that building a body does not hold up the clock."""
    connection = http.client.HTTPConnection("127.0.0.1", port)
    body = {"messages": QUESTION, "stream": True, "temperature": 0, "thinkcap": {"loop": False}}
    connection.request("POST", CHAT, json.dumps(body))
    response, proxy, times = connection.getresponse(), psutil.Process(pid), []
    pipe.send("streaming")
    while not pipe.poll() and response.read1():
        times.append((time.monotonic(), sum(proxy.cpu_times()[:2])))
    gaps = [(later[0] - earlier[0], later[1] - earlier[1]) for earlier, later in pairwise(times)]
    pipe.send((max(wall for wall, _ in gaps), max(map(min, gaps))))


def send(url, data):
    try:
        return engines.fetch(url, data).status
    except OSError:  # A refusal can close the connection before all of a body is sent.
        return "reset"


def peak_megabytes(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def measure(upstream, route, copies, fields):
    data = json.dumps(
        {"messages": QUESTION, "max_tokens": 1} | fields, separators=(",", ":")
    ).encode()
    with engines.thinkcap("--upstream", upstream.url) as proxy:
        ours, theirs = multiprocessing.Pipe()
        listener = multiprocessing.Process(
            target=listen, args=(proxy.port, proxy.process.pid, theirs)
        )
        listener.start()
        ours.recv()
        began = time.monotonic()
        with ThreadPoolExecutor(copies) as threads:
            statuses = set(threads.map(send, [proxy.url + route] * copies, [data] * copies))
        seconds = time.monotonic() - began
        time.sleep(0.2)
        ours.send("stop")
        pauses = ours.recv()
        listener.join()
        return len(data) / 1e6, statuses, seconds, *pauses, peak_megabytes(proxy.process)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="", help="only the cases with this in their name")
    wanted, failed = parser.parse_args().k, False
    print("| Request | MB | Status | Seconds | Longest pause | Proxy's part | Peak MB |")
    print("| --- " * 7 + "|")
    with tempfile.TemporaryDirectory() as folder:
        model, _ = arms.endless_puppet(Path(folder))
        with arms.llama_server(model, slots=2, context=65_536) as upstream:
            for name, (route, copies, fields) in CASES.items():
                if wanted in name:
                    size, statuses, seconds, pause, own, peak = measure(
                        upstream, route, copies, fields()
                    )
                    status = ", ".join(sorted(map(str, statuses)))
                    times = " | ".join(f"{figure:.2f}" for figure in (seconds, pause, own))
                    row = f"{size:.1f} | {status} | {times} | {peak:.0f}"
                    print(f"| {name} | {row} |", flush=True)
                    failed |= own > LONGEST_PAUSE or peak > MOST_MEGABYTES
    return failed


if __name__ == "__main__":
    sys.exit(main())
