"""What the state folder costs: recording, reading a long record, and a chain of responses."""

import argparse
import asyncio
import random
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import median

from bench import arms
from tests.support import engines, records
from tests.support.puppet import TEMPLATE
from thinkcap.core.events import Finding
from thinkcap.observe.record import Record

MONTH = 30 * 86_400
ENDINGS = {"model": 5, "budget": 2, "confident": 2, "deadline": 0.2, "loop": 0.05}


def made_up_turns(count):
    """Eight keys, two models, two presets and three kinds, with one turn in ten audited."""
    dice = random.Random(0)
    for n in range(count):
        [why] = dice.choices(list(ENDINGS), list(ENDINGS.values()))
        key, length = dice.randrange(8), int(dice.lognormvariate(6, 1.2)) + 1
        yield records.ended(
            length,
            why,
            key=f"app{key}",
            ago=MONTH * (1 - n / count),
            audit=Finding(length // 2, True, length // 3, 1) if n % 10 == 0 else None,
            model=dice.choice(["small", "large"]),
            preset=dice.choice([None, "deep"]),
            kind=dice.choice(["tools", "schema", "other"]),
            budget=512 << key % 4,
        )


def seconds(action, *arguments, **options):
    start = time.perf_counter()
    action(*arguments, **options)
    return time.perf_counter() - start


def recording(folder, server, turns=300):
    """The record's CPU time at the proxy's own pace of turns, beside the proxy's for a turn."""

    async def add_at(pace, record):
        before = time.process_time()
        for turn in ready:
            if record:
                record.add(turn)
            await asyncio.sleep(pace)
        await asyncio.sleep(0.5)
        return time.process_time() - before

    ready = list(made_up_turns(turns))
    with engines.thinkcap("--upstream", server.url) as proxy, closing(Record(folder)) as record:
        for tokens in (32, 500):
            arms.stream(proxy, arms.chat(tokens), tokens)
            before, bodies = arms.cpu_seconds(proxy), [arms.chat(tokens)] * turns
            pace = seconds(arms.stream_all, proxy, bodies, tokens) / turns
            whole = arms.cpu_seconds(proxy) - before
            own = asyncio.run(add_at(pace, record)) - asyncio.run(add_at(pace, None))
            figures = (
                f"{own / turns * 1e3:.2f} ms of {whole / turns * 1e3:.1f}, or {own / whole:.1%}"
            )
            print(f"recording a turn of {tokens} thinking tokens: {figures}", flush=True)


def reading(folder, server, turns):
    made = made_up_turns(turns)
    while some := list(islice(made, 100_000)):
        records.write(folder, some, sweep=True)
    print(f"{turns:,} turns take {size_of(folder) / 1e6:.0f} MB")
    for by in ("key", "kind"):
        command = [sys.executable, "-m", "thinkcap", "report", "--state", folder, "--by", by]
        times = [seconds(subprocess.run, command, check=True, capture_output=True) for _ in "123"]
        print(f"report by {by}, with Python's start: {median(times):.2f} s")
    (config := folder / "thinkcap.toml").write_text('[keys.admin]\nkey = "k"\nadmin = true')
    with engines.thinkcap("--upstream", server.url, "--state", folder, "--config", config) as proxy:
        for span in ("hour", "day", "month"):
            url = f"{proxy.url}/thinkcap/history?span={span}"
            fetch = partial(engines.fetch, url, headers={"x-api-key": "k"})
            assert fetch().json["endings"]
            print(f"the last {span}: {median(seconds(fetch) for _ in range(5)):.3f} s")


def chain(folder, server):
    """No puppet has the context for so long a history, so its template shows only the end."""
    sizes, last = {}, None
    with engines.thinkcap("--upstream", server.url, "--state", folder) as proxy:
        for step in range(1, 1001):
            body = {"input": f"Step {step}. " * 20, "previous_response_id": last}
            last = engines.fetch(proxy.url + "/v1/responses", body | {"reasoning_budget": 20})
            last = last.json["id"]
            if step in (100, 1000):
                proxy.process.terminate()
                proxy.process.wait()
                sizes[step] = (folder / "responses.sqlite3").stat().st_size
                proxy.start()
    figures = ", ".join(f"{steps:,} take {size / 1e6:.2f} MB" for steps, size in sizes.items())
    print(f"responses in a chain: {figures}, or {sizes[1000] / sizes[100]:.1f} times as much")


def size_of(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=1_000_000)
    turns = parser.parse_args().turns
    with tempfile.TemporaryDirectory() as name:
        model, _ = arms.endless_puppet(root := Path(name))
        (template := root / "last.jinja").write_text(
            TEMPLATE.replace("in messages", "in messages[-2:]")
        )
        with arms.llama_server(model, "--chat-template-file", template) as server:
            recording(Path(tempfile.mkdtemp(dir=root)), server)
            chain(Path(tempfile.mkdtemp(dir=root)), server)
            reading(Path(tempfile.mkdtemp(dir=root)), server, turns)


if __name__ == "__main__":
    main()
