"""The servers under test, and one client for them all."""

import asyncio
import json
import re
import subprocess
import sys
import time
import venv
from dataclasses import dataclass
from pathlib import Path

import aiohttp
import psutil

from tests.support import engines, puppet, workloads
from tests.support.scripts import words

CYCLE = words(3000)  # longer than any loop that thinkcap looks for
ENDLESS = [puppet.TURN, "<think>", *CYCLE, CYCLE[0]]
KEY = "sk-benchmark-on-loopback"
TOKEN = re.compile(rb'"(reasoning_content|content|text)": ?"[^"]')
_TWICE = re.compile(rb'("reasoning_content":"[^"]*"),"reasoning":"[^"]*"')
_FIRST_ANSWER = re.compile(rb'"content": ?"[^"]')


def endless_puppet(folder, filler=0):
    """It thinks until it is cut. `filler` enlarges its vocabulary."""
    path = folder / f"endless-{filler}.gguf"
    return path, puppet.write(path, [ENDLESS, words(filler, "filler")])


def write_workload_puppet(path, arch, *, calls=False, ballast=0):
    template = (engines.SOURCE / "models/templates/Qwen3.5-4B.jinja").read_text(encoding="utf-8")
    puppet.write(path, **workloads.script(template, arch, calls=calls), ballast=ballast)


def llama_server(model, *flags, **options):
    return engines.LlamaServer(engines.server_binary("current"), model, *flags, **options)


def relay(upstream):
    return engines.Process([sys.executable, "-m", "bench.relay", upstream.url])


def fast_vllm(model, pace):
    return engines.Process([sys.executable, "-m", "bench.fast_vllm", model, pace], "/v1/models")


def litellm(upstream, folder):
    home = engines.CACHE / "litellm"
    if not (home / "bin/litellm").exists():
        print("Installing LiteLLM in an environment of its own, once.", file=sys.stderr)
        _install_apart(home, "litellm[proxy]")
    target = {"model": "openai/puppet", "api_base": upstream.url + "/v1", "api_key": "none"}
    config = {
        "model_list": [{"model_name": "puppet", "litellm_params": target}],
        "general_settings": {"master_key": KEY},
    }
    (path := folder / "litellm.yaml").write_text(json.dumps(config))
    command = [
        home / "bin/litellm",
        "--config",
        path,
        "--host",
        "127.0.0.1",
        "--telemetry",
        "False",
    ]
    return engines.Process(
        command, "/health/liveliness", env={"LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    )


def plain_install(folder):
    """A Python with only `pip install .`. Beside the test tools, our libraries load more."""
    root, home = Path(__file__).parent.parent, folder / "installed"
    _install_apart(home, "--constraint", root / "requirements.lock", root)
    return home / "bin/python"


def _install_apart(home, *arguments):
    venv.create(home, with_pip=True)
    subprocess.run([home / "bin/pip", "install", "--quiet", *arguments], check=True)


def cpu_seconds(server):
    times = psutil.Process(server.process.pid).cpu_times()
    return times.user + times.system


def megabytes(server):
    return psutil.Process(server.process.pid).memory_info().rss / 1e6


def chat(budget, prompt="Go"):
    return {
        "model": "puppet",
        "messages": [{"role": "user", "content": prompt}],
        "temperature": 0,
        "stream": True,
        "reasoning_budget_tokens": budget,
        "reasoning_budget_message": "",
    }


@dataclass
class Timing:
    seconds: float
    first_token: float
    before_answer: float
    """The silence before the answer's first token."""


async def _stream(session, url, body, expected):
    start = last = time.perf_counter()
    first = gap = None
    received = []
    async with session.post(url, data=body, headers={"Content-Type": "application/json"}) as reply:
        async for chunk in reply.content.iter_any():
            now = time.perf_counter()
            if first is None and TOKEN.search(chunk):
                first = now - start
            if gap is None and _FIRST_ANSWER.search(chunk):
                gap = now - last
            received.append(chunk)
            last = now
    # An arm that thought more or less than the others would not be comparable.
    whole = _TWICE.sub(rb"\1", b"".join(received))
    assert whole.count(b" w") == expected, (url, whole.count(b" w"), whole[-300:])
    return Timing(last - start, first, gap)


def stream_all(server, bodies, tokens, route="/v1/chat/completions"):
    """Send them at once. Each has to think for `tokens` tokens."""
    encoded = [json.dumps(body).encode() for body in bodies]

    async def run():
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(),
            headers={"Authorization": f"Bearer {KEY}"},
        ) as session:
            return await asyncio.gather(
                *(_stream(session, server.url + route, b, tokens) for b in encoded)
            )

    return asyncio.run(run())


def stream(server, body, tokens, **options):
    return stream_all(server, [body], tokens, **options)[0]
