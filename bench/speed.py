"""Runs every arm in turns, and prints medians, their range, and the ratio to the first arm."""

import argparse
import os
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median

from bench import arms, embedded
from bench.arms import CYCLE, chat, cpu_seconds, megabytes, stream, stream_all
from tests.servers import launch
from tests.servers import puppet as hub_puppet
from tests.support import engines
from tests.support.puppet import TURN

SHORT, LONG = 4000, 61_440


class Bench:
    def __init__(self, folder, rounds, long_rounds):
        self.folder, self.rounds, self.long_rounds = folder, rounds, long_rounds
        self.model, self.vocabulary = arms.endless_puppet(folder)
        self.samples = defaultdict(lambda: defaultdict(list))

    def add(self, measure, arm, value):
        self.samples[measure][arm].append(value)

    def timed(self, name, arm, server, tokens, bodies):
        cpu, start = cpu_seconds(server), time.perf_counter()
        timings = stream_all(server, bodies, tokens)
        total = tokens * len(bodies)
        self.add(f"tokens/s, {name}", arm, total / (time.perf_counter() - start))
        if arm != "direct":
            self.add(
                f"proxy CPU per token in µs, {name}", arm, (cpu_seconds(server) - cpu) / total * 1e6
            )
        return timings

    @contextmanager
    def pair(self, **options):
        with (
            arms.llama_server(self.model, **options) as direct,
            engines.thinkcap("--upstream", direct.url) as ours,
        ):
            yield {"direct": direct, "thinkcap": ours}

    def short(self):
        with self.pair() as servers, ExitStack() as stack:
            servers["relay"] = stack.enter_context(arms.relay(servers["direct"]))
            servers["LiteLLM"] = stack.enter_context(arms.litellm(servers["direct"], self.folder))
            for server in servers.values():
                stream(server, chat(100), 100)
            for _ in range(self.rounds):
                for arm, server in servers.items():
                    self.timed("4,000 tokens", arm, server, SHORT, [chat(SHORT)])
            for _ in range(6 * self.rounds):
                for arm, server in servers.items():
                    self.add(
                        "first token in ms, short prompt",
                        arm,
                        stream(server, chat(32), 32).first_token * 1e3,
                    )
            for arm in ("thinkcap", "relay", "LiteLLM"):
                self.add("memory in MB, small vocabulary", arm, megabytes(servers[arm]))

    def long(self):
        index = {piece: token for token, piece in enumerate(self.vocabulary)}
        thought = [TURN, "<think>", *(CYCLE * 21)[:LONG]]
        ids = [index[piece.encode()] for piece in thought]
        with self.pair(context=82_176) as servers:
            for _ in range(self.long_rounds):
                self.timed(
                    "4,000 tokens beside 61,440",
                    "thinkcap",
                    servers["thinkcap"],
                    SHORT,
                    [chat(SHORT)],
                )
                for arm, server in servers.items():
                    [timing] = self.timed("61,440 tokens", arm, server, LONG, [chat(LONG)])
                cut = "cut to answer in ms, 61,440 tokens"
                self.add(cut, "thinkcap", timing.before_answer * 1e3)
                # With no checkpoint that fits, as after one long stream, it all is read again.
                dropped = {
                    "prompt": [*ids[:-3], index[b"</think>"]],
                    "n_predict": 1,
                    "cache_prompt": False,
                }
                reply = engines.fetch(servers["direct"].url + "/completion", dropped).json
                self.add(cut, "re-reading", reply["timings"]["prompt_ms"])

    def paced(self):
        """A short thought at the pace of a long one, to tell the engine's share from ours."""
        bodies = {"a short prompt": chat(SHORT), "30,000": chat(SHORT, "Some text. " * 2727)}
        with self.pair(context=36_864) as servers, arms.relay(servers["direct"]) as relay:
            for name, body in bodies.items():
                stream(servers["thinkcap"], body | {"reasoning_budget_tokens": 1}, 1)
                for _ in range(self.long_rounds):
                    for arm, server in (("relay", relay), ("thinkcap", servers["thinkcap"])):
                        self.timed(f"4,000 tokens after {name}", arm, server, SHORT, [body])

    def crowd(self):
        with self.pair(slots=8, context=1024) as servers:
            for turn in range(self.rounds):
                for arm, server in servers.items():
                    bodies = [chat(500, f"{arm} {turn} {n}") for n in range(64)]
                    self.timed("64 streams on 8 slots", arm, server, 500, bodies)

    def vllm(self):
        model = hub_puppet.write(self.folder / "endless", [arms.ENDLESS])
        with (
            launch.Vllm(model, "--reasoning-parser", "qwen3") as direct,
            engines.thinkcap("--upstream", direct.url) as ours,
        ):
            stream(ours, chat(32), 32)
            for turn in range(self.rounds):
                for arm, server, own in (
                    ("direct", direct, {"thinking_token_budget": 500}),
                    ("thinkcap", ours, {}),
                ):
                    bodies = [chat(500, f"{arm} {turn} {n}") | own for n in range(64)]
                    self.timed("64 streams on vLLM", arm, server, 500, bodies)

    def ceiling(self):
        """What one process can carry. At the slower pace, each token wakes it by itself."""
        model = hub_puppet.write(self.folder / "endless", [arms.ENDLESS])
        for name, pace, tokens in (("20 steps a second", 20, 200), ("full speed", 1e6, 2000)):
            with (
                arms.fast_vllm(model, pace) as engine,
                engines.thinkcap("--upstream", engine.url) as ours,
            ):
                for turn in range(self.rounds):
                    bodies = [chat(tokens, f"{turn} {n}") for n in range(500)]
                    self.timed(f"500 streams at {name}", "thinkcap", ours, tokens, bodies)

    def prompt(self):
        body = chat(32, "Some text. " * 9091)  # a token for each byte
        with self.pair(context=102_400) as servers:
            for server in servers.values():
                stream(server, body, 32)
            for _ in range(3 * self.rounds):
                for arm, server in servers.items():
                    self.add(
                        "first token in ms, 100,000 cached",
                        arm,
                        stream(server, body, 32).first_token * 1e3,
                    )

    def embedded(self):
        from llama_cpp import Llama

        measure = "tokens/s, embedded, 4,000 tokens"
        options = {"n_ctx": 8192, "n_threads": 1, "n_threads_batch": 1, "verbose": False}
        loops = {
            "bare loop": Llama(str(self.model), **options),
            # Flash attention is the default of llama.cpp, and ours, but not that of `Llama`.
            "bare, flash": Llama(str(self.model), flash_attn=True, **options),
        }
        prompt = loops["bare loop"].tokenize(TURN.encode(), add_bos=False, special=True)
        raw = {"prompt": TURN, "max_tokens": SHORT + 1, "temperature": 0, "stream": True}
        with (
            engines.thinkcap("--model", self.model, "--threads", 1, "--ctx-size", 8192) as ours,
            engines.python_server(self.model, 8192) as stock,
        ):
            for _ in range(self.rounds):
                for arm, bare in loops.items():
                    start = time.perf_counter()
                    for _ in zip(range(SHORT + 1), bare.generate(prompt, temp=0), strict=False):
                        pass
                    self.add(measure, arm, SHORT / (time.perf_counter() - start))
                self.add(measure, "thinkcap", SHORT / stream(ours, chat(SHORT), SHORT).seconds)
            # Its stream slows with each token, so once is enough to place it.
            self.add(
                measure,
                "stock server",
                SHORT / stream(stock, raw, SHORT, route="/v1/completions").seconds,
            )

    def footprint(self):
        model, _ = arms.endless_puppet(self.folder, filler=128_000 - len(self.vocabulary))
        python = arms.plain_install(self.folder)
        with arms.llama_server(model, slots=8, context=512) as direct:
            for turn in range(self.rounds):
                start = time.perf_counter()
                with engines.thinkcap("--upstream", direct.url, python=python) as ours:
                    self.add(
                        "seconds to ready, 128,000 in vocabulary",
                        "thinkcap",
                        time.perf_counter() - start,
                    )
                    stream(ours, chat(1), 1)
                    self.add("memory in MB, 128,000 in vocabulary", "idle", megabytes(ours))
                    if turn == 0:
                        self.add(
                            "memory in MB, 128,000 in vocabulary",
                            "200 streams",
                            _peak_with_200(ours),
                        )

    def real(self, model):
        """A real model, whose own work should hide ours."""
        body = chat(32, "How many primes are there below 200?") | {"max_tokens": 64}
        body["messages"].insert(0, {"role": "system", "content": "Think with care."})
        body["stream_options"] = {"include_usage": True}
        with (
            arms.llama_server(model, "--threads", os.cpu_count()) as direct,
            engines.thinkcap("--upstream", direct.url) as ours,
        ):
            engines.fetch(direct.url + "/v1/chat/completions", body | {"max_tokens": 1})
            for _ in range(self.rounds):
                for arm, server in (("direct", direct), ("thinkcap", ours)):
                    start = time.perf_counter()
                    usage = engines.fetch(server.url + "/v1/chat/completions", body).events[-1][
                        "usage"
                    ]
                    self.add(
                        "tokens/s, real model",
                        arm,
                        usage["completion_tokens"] / (time.perf_counter() - start),
                    )

    def report(self):
        for measure, by_arm in self.samples.items():
            print(f"\n{measure}")
            base = next(iter(by_arm.values()))
            for arm, values in by_arm.items():
                spread = f"[{min(values):,.2f} to {max(values):,.2f}]"
                ratio = f"n={len(values):<4}{_ratio(values, base):>7.2f}x"
                print(f"  {arm:<14}{median(values):>10,.2f}  {spread:<24}{ratio}", flush=True)
        self.samples.clear()


def _ratio(values, base):
    """Round by round where both have every round, because a machine's speed drifts."""
    if len(values) != len(base):
        return median(values) / median(base)
    return median(value / other for value, other in zip(values, base, strict=True))


def _peak_with_200(server):
    with ThreadPoolExecutor() as background:
        running = background.submit(stream_all, server, [chat(10, str(n)) for n in range(200)], 10)
        peak = 0
        while not running.done():
            peak = max(peak, megabytes(server))
            time.sleep(0.05)
        running.result()
    return peak


def main():
    parts = [
        "short",
        "crowd",
        "vllm",
        "ceiling",
        "prompt",
        "embedded",
        "footprint",
        "long",
        "paced",
    ]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="*", choices=parts, default=parts)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--long-rounds", type=int, default=3, help="each takes several minutes")
    parser.add_argument("--real", metavar="GGUF", help="also compare on this model")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), arguments.rounds, arguments.long_rounds)
        for part in arguments.only:
            getattr(bench, part)()
            bench.report()
        if arguments.real:
            for compare in (Bench.real, embedded.compare):
                compare(bench, arguments.real)
                bench.report()


if __name__ == "__main__":
    main()
