"""Kills the proxy again and again while clients store responses, and then asks for each."""

import http.client
import itertools
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from bench import arms
from tests.support import engines

CLIENTS = 8


def client(proxy, number, over):
    """Return what was acknowledged. Each response goes on from the last, in chains of a few."""
    acknowledged, choose = [], random.Random(number)
    for step in itertools.takewhile(lambda _: not over.is_set(), itertools.count()):
        kind = choose.choice(["whole", "stream", "background"])
        whole = [sent["id"] for sent in acknowledged[-1:] if sent["status"] == "completed"]
        body = {"input": f"Step {step}", "reasoning_budget": choose.randrange(200), "top_k": 1}
        body |= {kind: True} if kind != "whole" else {}
        body["previous_response_id"] = whole[0] if whole and step % 4 else None
        with suppress(OSError, http.client.HTTPException, ValueError):
            reply = engines.fetch(proxy.url + "/v1/responses", body)
            assert reply.status == 200, reply.text
            ends = (e["response"] for e in reply.events if e["type"] == "response.completed")
            acknowledged += ends if kind == "stream" else [reply.json]
            continue
        time.sleep(0.05)
    return acknowledged


def fate_of(proxy, sent):
    def settled():
        found = engines.fetch(f"{proxy.url}/v1/responses/{sent['id']}").json
        return found.get("status") not in ("queued", "in_progress") and found

    found = engines.wait_for(settled)
    if not sent["background"]:
        return "as it was sent" if found == sent else "LOST"
    if found.get("status") == "completed":
        return "completed in the background"
    return "said to be interrupted" if found["error"]["code"] == "interrupted" else "LOST"


def lost_any(model, kills):
    choose, over = random.Random(0), threading.Event()
    with (
        arms.llama_server(model, slots=4) as server,
        engines.thinkcap("--upstream", server.url) as proxy,
        ThreadPoolExecutor(CLIENTS) as pool,
    ):
        clients = [pool.submit(client, proxy, number, over) for number in range(CLIENTS)]
        try:
            for _ in range(kills):
                time.sleep(choose.uniform(0.5, 3))
                proxy.kill()
                proxy.start()
        finally:
            over.set()
        fates = Counter(fate_of(proxy, sent) for each in clients for sent in each.result())
    print(f"After {kills} kills of the proxy, the acknowledged responses were: {dict(fates)}")
    return "LOST" in fates or not fates
