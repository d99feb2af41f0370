"""Who is served next, who is refused, and whose thought gives way."""

import asyncio
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.clients import settle
from tests.support.engines import wait_for
from tests.support.keys import key
from tests.support.rig import Proxy, settings_from
from tests.support.scripts import REPLY, endless
from thinkcap.runtime.relief import LEAST_THOUGHT
from thinkcap.runtime.service import Service
from thinkcap.server import bodies
from thinkcap_backends.pool.pool import Pool
from thinkcap_backends.pool.queue import Option, Party, Place, Queue

KEYS = """
[keys.batch]
key = "batch-secret"
[keys.chat]
key = "chat-secret"
[keys.capped]
key = "capped-secret"
max_running = 1
[keys.low]
key = "low-secret"
priority = "low"
"""


@given(
    st.integers(1, 3),
    st.lists(st.tuples(st.integers(-1, 1), st.none() | st.integers(1, 2)), min_size=3, max_size=3),
    st.lists(st.integers(0, 2), max_size=15),
)
def test_each_slot_goes_to_the_highest_priority_and_then_to_the_key_with_the_fewest(
    slots, terms, asks
):
    async def play():
        queue, parties, running, free = Queue(), [Party(*own) for own in terms], [], 0
        waiting = [Place(n, parties[index]) for n, index in enumerate(asks)]

        def claim(place):
            return place.party.priority, -len(place.party.running)

        async def turn(place):
            await queue.wait(place, lambda: [Option(None, len(running) < free, "engine")])
            rivals = [other for other in waiting if not other.held_back]
            assert place in rivals
            assert claim(place) == max(map(claim, rivals))
            assert place is next(other for other in waiting if other.party is place.party)
            waiting.remove(place)
            running.append(place)
            place.start()

        tasks = [asyncio.create_task(turn(place)) for place in waiting]
        await settle()
        free = slots
        for _ in asks:
            queue.wake()
            await settle()
            assert len(running) == slots or all(place.held_back for place in waiting)
            running.pop(0).finish()
        await asyncio.gather(*tasks)

    asyncio.run(play())


@pytest.fixture
def team(serve_one, config):
    def start(*flags, slots=1):
        return serve_one(endless(), *config(KEYS), *flags, context=65_536, slots=slots)

    return start


def submit(proxy, name, **fields):
    """A thought that goes on in the background until it is cut."""
    body = {"input": "Hi", "background": True, "thinkcap": {"loop": False}, **fields}
    return proxy.post("/v1/responses", body, headers=key(name))


def states(proxy):
    return [(run.owner, run.waiting) for run in proxy.running]


def test_a_chat_behind_a_batch_waits_for_one_slot_and_a_low_priority_for_all(team):
    proxy = team()
    first = submit(proxy, "batch").json["id"]
    wait_for(lambda: states(proxy) == [("batch", False)])
    for name in ("low", "batch", "batch", "batch", "chat", "chat"):
        submit(proxy, name, reasoning_budget=5)
    wait_for(lambda: all(run.ledger for run in proxy.running))
    proxy.answer_now(first, headers=key("batch"))
    wait_for(lambda: not proxy.running)
    served = [ended.owner for ended in proxy.recent]
    assert served == ["batch", "chat", "batch", "chat", "batch", "batch", "low"]


def test_a_key_at_its_limit_leaves_the_other_slots_to_others(team):
    proxy = team(slots=2)
    first = submit(proxy, "capped").json["id"]
    wait_for(lambda: states(proxy) == [("capped", False)])
    submit(proxy, "capped")
    with ThreadPoolExecutor() as background:
        body = {"prompt": "x", "n_predict": 1}
        passed = background.submit(proxy.post, "/completion", body, headers=key("capped"))
        assert proxy.chat(key("chat"), reasoning_budget=50).status == 200
        assert (states(proxy), passed.done()) == ([("capped", False), ("capped", True)], False)
        proxy.post(f"/v1/responses/{first}/cancel", {}, headers=key("capped"))
        wait_for(lambda: passed.done() or states(proxy) == [("capped", False)])
        proxy.answer_now(proxy.running[-1].id, headers=key("capped"))
        assert passed.result().status == 200


def test_a_full_queue_refuses_only_the_key_that_filled_it(team):
    proxy = team("--max-queue", 2)
    assert [submit(proxy, "batch").status for _ in range(4)] == [200, 200, 200, 429]
    assert [submit(proxy, "chat").status for _ in range(2)] == [200, 200]


def test_the_longest_thought_gives_way_to_one_who_has_waited(team):
    proxy = team("--max-wait", 0.01, slots=2)
    longest = submit(proxy, "batch").json["id"]
    wait_for(lambda: proxy.running[0].thought_tokens > 2 * LEAST_THOUGHT)
    submit(proxy, "batch")
    wait_for(lambda: proxy.running[1].thought_tokens > LEAST_THOUGHT)
    assert proxy.chat(key("chat"), reasoning_budget=5).status == 200
    cut = proxy.get(f"/v1/responses/{longest}", headers=key("batch")).json
    assert (cut["thinkcap"]["ended_by"], cut["output"][1]["content"][0]["text"]) == ("load", REPLY)
    assert [run.cut_for for run in proxy.running] == [None]


@pytest.mark.parametrize("floor", [0, 3000])
def test_no_thought_is_cut_below_the_floor(serve_one, config, floor):
    script = endless() | {"ballast": 0 if floor else 20_000}
    proxy = serve_one(script, *config(KEYS), "--max-wait", 0.01, context=65_536)
    submit(proxy, "batch", thinkcap={"min_tokens": floor, "loop": False})
    wait_for(lambda: states(proxy) == [("batch", False)])
    assert proxy.chat(key("chat"), reasoning_budget=5).status == 200
    cut = proxy.recent[0].outcome
    assert (cut.ended_by, cut.reasoning_tokens >= max(floor, LEAST_THOUGHT)) == ("load", True)


@pytest.mark.parametrize(
    ("first", "second", "slots"), [("chat", "low", 1), ("capped", "capped", 2)]
)
def test_no_thought_gives_way_to_a_lower_priority_or_to_a_keys_own_limit(
    team, first, second, slots
):
    proxy = team("--max-wait", 0.01, slots=slots)
    submit(proxy, first, reasoning_budget=4000)
    wait_for(lambda: states(proxy) == [(first, False)])
    assert proxy.chat(key(second), reasoning_budget=5).status == 200
    assert proxy.recent[0].outcome.ended_by == "budget"


def test_no_more_thoughts_give_way_than_the_waiting_key_may_use(team):
    proxy = team("--max-wait", 0.01, slots=3)
    for _ in range(3):
        submit(proxy, "batch")
    wait_for(lambda: min(run.thought_tokens for run in proxy.running) > LEAST_THOUGHT)
    assert proxy.chat(key("capped"), reasoning_budget=5, n=3).status == 200
    assert [run.cut_for for run in proxy.running] == [None, None]


def test_one_keys_large_bodies_do_not_get_anothers_refused(team, monkeypatch):
    monkeypatch.setattr(bodies, "MOST_HELD_BYTES", 7_500_000)
    proxy, large = team(), {"metadata": {"padding": "x" * 600_000}}
    assert [submit(proxy, "batch", **large).status for _ in range(13)] == [200] * 12 + [429]
    assert submit(proxy, "chat", **large).status == 200


def test_a_key_that_is_removed_keeps_its_limits_for_what_it_has_queued(config):
    service = Service(settings_from(*config(KEYS)), Pool([], 1))
    capped, low = service.party("capped"), service.party("low")
    service.reload(settings_from("--api-key", "other"))
    assert (capped.most_running, low.priority) == (1, -1)


def test_waiting_for_a_routers_other_model_uses_none_of_a_keys_limit(
    llama_server, model, config, enter, tmp_path
):
    for name in "ab":
        shutil.copy(model(endless()), tmp_path / f"{name}.gguf")
    server = llama_server(None, "--models-dir", tmp_path, "--models-max", 1, context=65_536)
    proxy = enter(Proxy("--upstream", server.url, *config(KEYS)))
    first = submit(proxy, "batch", model="a").json["id"]
    wait_for(lambda: states(proxy) == [("batch", False)])
    submit(proxy, "capped", model="a", reasoning_budget=5)
    wait_for(lambda: proxy.running[1].ledger)
    with ThreadPoolExecutor() as background:
        body = {"model": "b", "prompt": "x", "n_predict": 1}
        passed = background.submit(proxy.post, "/completion", body, headers=key("capped"))
        wait_for(lambda: proxy.pool.members[0].turns == 3)
        proxy.answer_now(first, headers=key("batch"))
        assert passed.result().status == 200
