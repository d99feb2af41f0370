"""Mixed turns from several keys, with hang-ups, resumed streams, retries, live cuts, reloads and
kills: at two llama-servers, and then on the embedded engine, with probes and too small a context.
Last, the proxy itself is killed while it stores responses.

It exits 1 if a turn ends in anything but a whole answer or a clear error, if a key can see
another's turn, if a slot, a turn or a socket is left over, if memory grows, or if an
acknowledged response is lost.
"""

import argparse
import asyncio
import json
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import aiohttp
import psutil

from bench import arms, soak_state
from tests.support import engines, puppet
from tests.support.scripts import REPLY, text, words

THOUGHT = [" First", ".", *words(400, emoji_every=37)]
THOUGHT[50::74] = [f" p{n}." for n in range(5)]  # These are the places for probes.
WRAP_UP = "Time."
MOST_GROWTH = 1.15  # from a third of the way through, when the bounded tables have filled
KEEP_MB = 8  # so small that the store is full for most of the run
KEYS = {"high": 'priority = "high"', "one": "", "two": "", "capped": "max_running = 2"}
KINDS = {
    "stream": 3,
    "whole": 2,
    "schema": 1,
    "live cut": 1,
    "hang-up": 1,
    "resumed": 1,
    "retried": 1,
}
CHAT = "/v1/chat/completions"


def write_config(path, version=0):
    tables = (f'[keys.{name}]\nkey = "{name}"\n{rest}\n' for name, rest in KEYS.items())
    path.write_text(f"keep_mb = {KEEP_MB}\nmax_queue = {512 + version}\n" + "".join(tables))


def signed(name, **headers):
    return {"Authorization": f"Bearer {name}", **headers}


class Leak(Exception):
    """A key has been shown another's turn."""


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
            [kind] = choose.choices(list(KINDS), KINDS.values())
            self.counts[kind, await self._turn(session, number, kind, choose)] += 1

    async def _turn(self, session, number, kind, choose):
        budget = choose.randrange(60) if kind in ("stream", "whole", "schema") else 300
        [key] = choose.choices(list(KEYS), [1, 4, 4, 1])
        body = arms.chat(budget, f"Question {number}") | {"reasoning_budget_message": WRAP_UP}
        body["stream"] = kind != "whole"
        if kind == "schema":
            body["json_schema"] = {"const": REPLY}
        try:
            async with asyncio.timeout(choose.uniform(0, 3) if kind == "hang-up" else 600):
                thought, answer, error = await self._read(session, body, kind, key, choose)
        except TimeoutError:
            return "abandoned" if kind == "hang-up" else "WRONG: no end"
        except (aiohttp.ClientError, ValueError, Leak) as failure:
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

    async def _read(self, session, body, kind, key, choose):
        route, headers = self.proxy.url + CHAT, signed(key)
        if kind == "resumed":
            return await _gathered(self._in_pieces(session, body, key, choose))
        if kind == "retried":
            async with session.post(route, json=body, headers=headers) as reply:
                await reply.content.read(1)
            await asyncio.sleep(0.4)  # as the official clients do
            headers["X-Stainless-Retry-Count"] = "1"

        async def cut(response_id):
            control = {"id": response_id, "action": "reasoning_end"}
            async with session.post(route + "/control", json=control, headers=_other(key)) as tried:
                if (await tried.json())["success"]:
                    raise Leak
            (await session.post(route + "/control", json=control, headers=headers)).release()

        async with session.post(route, json=body, headers=headers) as reply:
            if reply.content_type == "application/json":
                whole = await reply.json()
                message = whole["choices"][0]["message"] if reply.status == 200 else {}
                return (
                    message.get("reasoning_content", ""),
                    message.get("content"),
                    whole.get("error"),
                )
            if kind == "hang-up":
                await reply.content.read(1)
                return None, None, None
            return await _gathered(reply.content, cut if kind == "live cut" else None)

    async def _in_pieces(self, session, body, key, choose):
        """The lines of a resumable stream whose connection is dropped twice, at any byte."""
        name, route, data = body["messages"][-1]["content"], self.proxy.url + "/v1/stream", b""
        headers = signed(key, **{"X-Conversation-Id": name})
        request = session.post(self.proxy.url + CHAT, json=body, headers=headers)
        for most in (choose.randrange(1, 900), choose.randrange(1, 9000), -1):
            async with request as reply:
                if reply.status != 200:
                    yield b"data: " + await reply.read()
                    return
                data += await reply.content.read(most)
            query = {"conv_id": name, "from": len(data)}
            async with session.get(route, params=query, headers=_other(key)) as tried:
                if tried.status != 404:
                    raise Leak
            if most > 0:
                request = session.get(route, params=query, headers=headers)
        for line in data.splitlines():
            yield line

    async def reload_now_and_then(self, config):
        while True:
            await asyncio.sleep(2)
            self.counts["settings", "reloaded"] += 1
            write_config(config, self.counts["settings", "reloaded"])
            self.proxy.process.send_signal(signal.SIGHUP)

    async def kill_the_worker_now_and_then(self):
        choose = random.Random(0)
        while True:
            await asyncio.sleep(choose.uniform(3, 12))
            for child in psutil.Process(self.proxy.process.pid).children():
                if "embedded.worker" in " ".join(child.cmdline()):
                    child.kill()
                    self.counts["worker", "killed"] += 1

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

    async def run(self, servers, clients, config):
        troubles = asyncio.gather(
            self.kill_now_and_then(servers) if servers else self.kill_the_worker_now_and_then(),
            self.reload_now_and_then(config),
            return_exceptions=True,
        )
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0), timeout=aiohttp.ClientTimeout()
        ) as session:
            await asyncio.gather(*(self.client(session) for _ in range(clients)))
        troubles.cancel()
        await asyncio.gather(troubles, return_exceptions=True)


def _other(key):
    return signed("two" if key == "one" else "one")


async def _gathered(lines, on_thought=None):
    """A stream's thought, its answer if it was finished, and its error."""
    thought, answer, finish = "", "", None
    async for line in lines:
        if not line.startswith(b"data: {"):
            continue
        if "error" in (event := json.loads(line[6:])):
            return thought, answer, event["error"]
        [choice] = event["choices"]
        if (more := choice["delta"].get("reasoning_content")) and not thought and on_thought:
            await on_thought(event["id"])
        thought += more or ""
        answer += choice["delta"].get("content") or ""
        finish = choice["finish_reason"]
    return thought, answer if finish == "stop" else "", None


def _spells(count, said):
    try:
        return text(THOUGHT[:count]) == said
    except UnicodeDecodeError:
        return False


def leftovers(proxy, servers, sockets_before):
    states = [engines.fetch(proxy.url + "/thinkcap/state", headers=signed(k)).json for k in KEYS]
    process = psutil.Process(proxy.process.pid)
    pipes = 2 * len(process.children())  # to validators, which stay for a minute
    return {
        "turns": sum(len(state["running"]) for state in states),
        "leases": sum(upstream["turns"] for upstream in states[0]["upstreams"]),
        "busy servers": sum(server.busy for server in servers),
        "sockets": max(process.num_fds() - pipes - sockets_before - len(servers), 0),
        "tracebacks": proxy.log.count("Traceback"),
    }


def soak_on(servers, flags, config, arguments):
    """Return whether anything was wrong."""
    write_config(config)
    with engines.thinkcap(*flags, "--config", config) as proxy:
        sockets, start = psutil.Process(proxy.process.pid).num_fds(), time.monotonic()
        soak = Soak(proxy, arguments.turns)
        asyncio.run(soak.run(servers, arguments.clients, config))
        seconds = time.monotonic() - start
        time.sleep(5)  # for idle connections to close
        left = leftovers(proxy, servers, sockets)
        soak.counts["retried", "of them went on"] = proxy.log.count('"resumed": ')
    for (kind, result), count in sorted(soak.counts.items()):
        print(f"{kind:<10}{count:>6}  {result}")
    print(f"\n{seconds:.0f} s. Left over: {left}")
    print(f"Memory in MB, evenly through the run: {soak.memory}\n", flush=True)
    wrong = any(result.startswith("WRONG") for _, result in soak.counts)
    grew = max(soak.memory) > MOST_GROWTH * max(soak.memory[: len(soak.memory) // 3 + 1])
    return wrong or grew or any(left.values())


def upstreams(model, config, arguments):
    with (
        arms.llama_server(model, slots=None, context=4096) as one,
        arms.llama_server(model, slots=None, context=4096) as two,
    ):
        return soak_on(
            [one, two], ["--upstream", one.url, "--upstream", two.url], config, arguments
        )


def embedded(model, config, arguments):
    flags = "--model", model, "--threads", 1, "--ctx-size", 768, "--confidence", "true"
    return soak_on([], flags, config, arguments)


def state(model, _, arguments):
    return soak_state.lost_any(model, kills=max(arguments.turns // 500, 1))


def main():
    parts = {part.__name__: part for part in (upstreams, embedded, state)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--turns", type=int, default=10_000)
    parser.add_argument("--clients", type=int, default=200)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        puppet.write(model := Path(folder, "puppet.gguf"), [[puppet.TURN, "<think>", *THOUGHT]])
        config = Path(folder, "thinkcap.toml")
        failed = [name for name in arguments.only if parts[name](model, config, arguments)]
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
