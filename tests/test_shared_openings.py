"""What prompts begin with in common is not read again, though slots share a context."""

import asyncio
import math
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests import workloads
from tests.engines import wait_for
from tests.puppet import ATTENTION, HYBRID
from tests.test_busy_server import at_once
from tests.workloads import system, user
from thinkcap_backends.llama_server import donors
from thinkcap_backends.llama_server.donors import Donors
from thinkcap_backends.llama_server.lane import Lane
from thinkcap_backends.llama_server.seat import ServerSeat
from thinkcap_backends.slots import Slots, Ticket

SYSTEM = 200
TEMPLATE_OPENING = 6  # tokens before a user's message
BARE_CUT = 5  # tokens read: three that are inserted, and one for each of two later legs
BUDGET = 1000
"""Makes a turn too long for the server to fetch it from RAM for the sake of its system prompt."""
models = pytest.mark.parametrize("arch", [HYBRID, ATTENTION])


@pytest.fixture
def serve(serve_one, templates, monkeypatch):
    monkeypatch.setattr(donors, "_FRESH_SECONDS", math.inf)

    def start(arch, **options):
        script = workloads.script(templates["Qwen3.5-4B"], arch, thought=3000)
        return serve_one(script, slots=None, **{"context": 32_768} | options)

    return start


def ask(proxy, messages, budget=BUDGET):
    """The reply, and how many tokens the server has read for it by its own count."""
    before = proxy.upstream.tokens_read
    body = {"messages": messages, "reasoning_budget_tokens": budget, "temperature": 0}
    reply = proxy.post("/v1/chat/completions", body).json
    assert "reread" not in reply["thinkcap"]
    return reply["choices"][0]["message"], proxy.upstream.tokens_read - before


def chat(name, size=SYSTEM):
    return [system(size), {"role": "user", "content": name * 20}]


def empty_the_slots(proxy):
    ask(proxy, [user("title", 10)], 1)


@models
def test_a_system_prompt_comes_back_from_ram(serve, arch):
    proxy = serve(arch)
    ask(proxy, chat("a"))
    _, in_its_slot = ask(proxy, chat("b"))
    empty_the_slots(proxy)
    _, recalled = ask(proxy, chat("c"))
    # A recall costs two tokens. On a hybrid model the third chat also gets a primer, and so goes
    # back four tokens further than the second, to where the chat route would.
    assert (in_its_slot, recalled) == {HYBRID: (107, 113), ATTENTION: (105, 107)}[arch]


@models
def test_a_recalled_turn_can_still_go_on(serve, arch):
    def next_step_reads(name, *, recalled):
        reply, _ = ask(proxy, chat(name))
        if recalled:
            empty_the_slots(proxy)
            assert ask(proxy, chat("x"))[1] < SYSTEM
        result = {"role": "tool", "tool_call_id": "1", "content": "done"}
        return ask(proxy, [*chat(name), reply, result], 1)[1]

    proxy = serve(arch)
    assert next_step_reads("a", recalled=True) <= next_step_reads("b", recalled=False) < SYSTEM


def lane(prompt):
    return Lane(Ticket(Slots(4)), prompt, hash(tuple(prompt)))


def after_a_turn(thought=500, seconds_ago=0):
    finished, recent = lane([1] * 50 + [2] * 10), Donors(None, 4)
    finished.final_ids.extend([*finished.prompt, *[3] * thought])
    finished.held, finished.ended_at = 59 + thought, time.monotonic() - seconds_ago
    recent.remember(finished)
    return finished, recent


def test_a_donor_serves_one_newcomer():
    finished, recent = after_a_turn()
    assert [recent.take(lane([1] * 50 + [n] * 10)) for n in (4, 5)] == [finished, None]


@pytest.mark.parametrize("length", [60, 500, 0], ids=["twin", "next step", "passed through"])
def test_a_turn_from_which_another_may_have_gone_on_is_no_donor(length):
    finished, recent = after_a_turn()
    assert recent.take(lane(finished.final_ids[:length])) is None
    assert recent.take(lane([1] * 50 + [4] * 10)) is None


@pytest.mark.parametrize(
    "turn",
    [{"thought": 100}, {"thought": 1000}, {"seconds_ago": 6}],
    ids=["the server fetches it", "too much to copy", "may be gone"],
)
def test_turns_that_are_not_worth_a_recall(turn):
    assert after_a_turn(**turn)[1].take(lane([1] * 50 + [4] * 10)) is None


def test_recalls_end_when_ram_proves_too_small(serve, monkeypatch):
    proxy, recalls = serve(ATTENTION, server_flags=["--cache-ram", 1]), []
    recall = Donors.recall

    async def noted(*args):
        recalls.append(await recall(*args))
        return recalls[-1]

    monkeypatch.setattr(Donors, "recall", noted)
    for name in "abc":
        assert ask(proxy, chat(name, 800), 2900)[0]["content"] == "Yes indeed!"
        empty_the_slots(proxy)
    assert recalls == [False]


def test_no_recall_takes_the_cells_of_a_running_turn(serve, monkeypatch):
    proxy, generate = serve(ATTENTION, context=4096), ServerSeat.generate
    between, over = threading.Event(), threading.Event()

    async def linger(seat, leg):
        if len(leg.ids) > 2900 and not between.is_set():
            between.set()
            await asyncio.to_thread(over.wait)
        async for tokens in generate(seat, leg):
            yield tokens

    ask(proxy, chat("a"))
    monkeypatch.setattr(ServerSeat, "generate", linger)
    with ThreadPoolExecutor() as threads:
        long = threads.submit(ask, proxy, [user("long", 2800)], 400)
        wait_for(between.is_set)
        try:
            assert ask(proxy, chat("b"), 10)[1] > SYSTEM
        finally:
            over.set()
        long.result()


@pytest.fixture
def batch(serve, monkeypatch):
    """Starts four turns together, and returns how much of each prompt was cached."""
    proxy, generate, all_seated = serve(ATTENTION), ServerSeat.generate, asyncio.Barrier(4)

    async def start_together(seat, leg):
        if leg.opens:
            await all_seated.wait()
        async for tokens in generate(seat, leg):
            yield tokens

    def cached(question):
        cut = {"reasoning_budget_tokens": 256, "reasoning_budget_message": ""}
        body = {"messages": [{"role": "user", "content": question}], **cut}
        reply = proxy.post("/v1/chat/completions", body).json
        reused = reply["usage"]["prompt_tokens_details"]["cached_tokens"]
        assert reply["timings"]["prompt_n"] == reply["usage"]["prompt_tokens"] - reused + BARE_CUT
        return reused

    monkeypatch.setattr(ServerSeat, "generate", start_together)
    return lambda questions: sorted(at_once(cached, questions))


@pytest.mark.parametrize(("opening", "rest"), [(0, 40), (12, 100)])
def test_newcomers_that_start_together_read_their_opening_once(batch, opening, rest):
    questions = ["z" * opening + name * rest for name in "abcd"]
    assert batch(questions) == [0, *[TEMPLATE_OPENING + opening] * 3]


def test_a_batch_that_is_repeated_reads_no_prompt_twice(batch):
    questions = [name * 40 for name in "abcd"]
    batch(questions)
    assert max(batch(questions)) > 0
