"""Mixed turns from many clients at two llama-servers, with hang-ups, live cuts and kills.

It exits 1 if a turn ends in anything but a whole answer or a clear error, if a slot, a turn or a
socket is left over, or if memory grows.
"""

import argparse
import asyncio
import json
import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import aiohttp
import psutil

from bench import arms
from tests import engines, puppet
from tests.scripts import REPLY, text, words

THOUGHT = [" First", ".", *words(400, emoji_every=37)]
WRAP_UP = "Time."
MOST_GROWTH = 1.15  # from a third of the way through, when the bounded tables have filled


class Soak:
    def __init__(self, proxy, turns):
        self.proxy, self.turns = proxy, turns
        self.counts = Counter()
        self.memory = []
        self._numbers = iter(range(turns))

    async def client(self, session):
        for number in self._numbers:
            if number % (self.turns // 20 or 1) == 0:
                self.memory.append(round(arms.megabytes(self.proxy)))
            choose = random.Random(number)
            kind = choose.choices(
                ["stream", "whole", "schema", "live cut", "hang-up"], [4, 3, 1, 1, 1]
            )[0]
            self.counts[kind, await self._turn(session, number, kind, choose)] += 1

    async def _turn(self, session, number, kind, choose):
        budget = 300 if kind in ("live cut", "hang-up") else choose.randrange(60)
        body = arms.chat(budget, f"Question {number}") | {"reasoning_budget_message": WRAP_UP}
        body["stream"] = kind != "whole"
        if kind == "schema":
            body["json_schema"] = {"const": REPLY}
        try:
            async with asyncio.timeout(choose.uniform(0, 3) if kind == "hang-up" else 600):
                thought, answer, error = await self._read(session, body, kind)
        except TimeoutError:
            return "abandoned" if kind == "hang-up" else "WRONG: no end"
        except (aiohttp.ClientError, ValueError) as failure:
            return f"WRONG: {failure!r}"
        if error:
            return (
                f"error {error['code']}"
                if error["code"] != "server_error"
                else "WRONG: server_error"
            )
        if thought is None:
            return "abandoned"
        said = thought.removesuffix(f"\n\n{WRAP_UP}")
        lengths = range(budget + 2) if kind == "live cut" else (budget, budget + 1)
        whole = any(_spells(n, said) for n in lengths) and answer.strip('"') == REPLY
        return "whole" if whole else f"WRONG: {budget} {thought[-60:]!r} {answer!r}"

    async def _read(self, session, body, kind):
        route = self.proxy.url + "/v1/chat/completions"
        async with session.post(route, json=body) as reply:
            if reply.content_type == "application/json":
                whole = await reply.json()
                message = whole["choices"][0]["message"] if reply.status == 200 else {}
                return (
                    message.get("reasoning_content", ""),
                    message.get("content"),
                    whole.get("error"),
                )
            thought, answer, finish = "", "", None
            async for line in reply.content:
                if not line.startswith(b"data: {"):
                    continue
                if "error" in (event := json.loads(line[6:])):
                    return thought, answer, event["error"]
                [choice] = event["choices"]
                if (more := choice["delta"].get("reasoning_content")) and not thought:
                    if kind == "hang-up":
                        return None, None, None
                    if kind == "live cut":
                        cut = {"id": event["id"], "action": "reasoning_end"}
                        (await session.post(route + "/control", json=cut)).release()
                thought += more or ""
                answer += choice["delta"].get("content") or ""
                finish = choice["finish_reason"]
            return thought, answer if finish == "stop" else "", None

    async def kill_now_and_then(self, servers):
        choose = random.Random(0)
        while True:
            await asyncio.sleep(choose.uniform(3, 12))
            server = choose.choice(servers)
            server.kill()
            self.counts["upstream", "killed"] += 1
            try:
                await asyncio.sleep(choose.uniform(0, 2))
            finally:
                await asyncio.shield(asyncio.to_thread(server.start))

    async def run(self, servers, clients):
        killer = asyncio.create_task(self.kill_now_and_then(servers))
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0), timeout=aiohttp.ClientTimeout()
        ) as session:
            await asyncio.gather(*(self.client(session) for _ in range(clients)))
        killer.cancel()
        await asyncio.gather(killer, return_exceptions=True)


def _spells(count, said):
    try:
        return text(THOUGHT[:count]) == said
    except UnicodeDecodeError:
        return False


def leftovers(proxy, servers, sockets_before):
    state = engines.fetch(proxy.url + "/thinkcap/state").json
    process = psutil.Process(proxy.process.pid)
    pipes = 2 * len(process.children())  # to validators, which stay for a minute
    return {
        "turns": len(state["running"]),
        "leases": sum(upstream["turns"] for upstream in state["upstreams"]),
        "busy servers": sum(server.busy for server in servers),
        "sockets": max(process.num_fds() - pipes - sockets_before - len(servers), 0),
        "tracebacks": proxy.log.count("Traceback"),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=10_000)
    parser.add_argument("--clients", type=int, default=200)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        puppet.write(model := Path(folder, "puppet.gguf"), [[puppet.TURN, "<think>", *THOUGHT]])
        with (
            arms.llama_server(model, slots=4, context=1024) as one,
            arms.llama_server(model, slots=4, context=1024) as two,
            engines.thinkcap("--upstream", one.url, "--upstream", two.url) as proxy,
        ):
            sockets, start = psutil.Process(proxy.process.pid).num_fds(), time.monotonic()
            soak = Soak(proxy, arguments.turns)
            asyncio.run(soak.run([one, two], arguments.clients))
            seconds = time.monotonic() - start
            time.sleep(5)  # for idle connections to close
            left = leftovers(proxy, [one, two], sockets)
    for (kind, result), count in sorted(soak.counts.items()):
        print(f"{kind:<10}{count:>6}  {result}")
    print(
        f"\n{seconds:.0f} s. Left over: {left}\nMemory in MB, evenly through the run: {soak.memory}"
    )
    wrong = any(result.startswith("WRONG") for _, result in soak.counts)
    grew = max(soak.memory) > MOST_GROWTH * max(soak.memory[: len(soak.memory) // 3 + 1])
    sys.exit(wrong or grew or any(left.values()))


if __name__ == "__main__":
    main()
