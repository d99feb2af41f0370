"""How long a short chat waits behind another key's batch, on llama-server's default flags."""

import itertools
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench import arms
from tests.support import engines, puppet

BATCH, ROUNDS = 20, 3
_ASKED = itertools.count()


def play(server, engine):
    """The seconds that the chat and the batch take, and the engine's steps."""

    def ask(key, budget, question):
        # No arm may find its thoughts in the server's cache, left there by the one before.
        body = arms.chat(budget, f"{question}.{next(_ASKED)}") | {"stream": False}
        start = time.monotonic()
        headers = {"Authorization": f"Bearer {key}"}
        assert engines.fetch(server.url + "/v1/chat/completions", body, headers).status == 200
        return time.monotonic() - start

    before = engine.metric("n_decode_total")
    with ThreadPoolExecutor(BATCH) as threads:
        batch = [threads.submit(ask, "batch", 500, f"Job {n}") for n in range(BATCH)]
        time.sleep(0.5)
        seconds = ask("chat", 16, "Hi"), max(job.result() for job in batch)
    return *seconds, engine.metric("n_decode_total") - before


def main():
    with tempfile.TemporaryDirectory() as folder:
        puppet.write(model := Path(folder, "slow.gguf"), [arms.ENDLESS], ballast=20_000)
        with arms.llama_server(model, slots=None, context=8192) as direct:
            flags = "--upstream", direct.url, "--api-key", "batch", "--api-key", "chat"
            with (
                engines.thinkcap(*flags) as fair,
                engines.thinkcap(*flags, "--max-wait", 1) as yielding,
            ):
                servers = {"llama-server": direct, "thinkcap": fair, "--max-wait 1": yielding}
                rounds = [[play(each, direct) for each in servers.values()] for _ in range(ROUNDS)]
    for name, own in zip(servers, zip(*rounds, strict=True), strict=True):
        chat, batch, steps = map(statistics.median, zip(*own, strict=True))
        print(f"{name:14} chat {chat:.1f} s, batch {batch:.1f} s, {steps:,.0f} steps")


if __name__ == "__main__":
    main()
