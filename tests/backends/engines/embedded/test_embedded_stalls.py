"""A worker that freezes is replaced, and one that is merely busy is left alone."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, suppress

import pytest

from tests.support.engines import wait_for
from tests.support.faults import assert_whole, worker
from tests.support.scripts import REPLY, long_thought
from thinkcap_backends.engines.embedded.child import Child
from thinkcap_backends.engines.embedded.options import EmbeddedOptions
from thinkcap_backends.engines.embedded.source import Embedded
from thinkcap_backends.errors import EngineLost
from thinkcap_backends.leg import Leg

STALL = 1


@pytest.fixture
def proxy(serve_on):
    return serve_on("embedded", long_thought(), "--stall-timeout", STALL)


@pytest.fixture
async def source(model):
    source = Embedded(EmbeddedOptions(str(model(long_thought())), 0, 1, stall_timeout=STALL))
    yield source
    await source.close()


def freeze_at(monkeypatch, operation, occurrence=1):
    """Freeze the worker just before it is sent this operation. Gives the list of the frozen."""
    send, seen, frozen = Child.send, [], []

    def spy(child, name, **arguments):
        seen.append(name)
        if name == operation and seen.count(name) == occurrence:
            frozen.append(worker())
            frozen[0].suspend()
        send(child, name, **arguments)

    monkeypatch.setattr(Child, "send", spy)
    return frozen


def test_frozen_in_mid_thought(proxy):
    first = worker()
    assert_whole(proxy.stream(4900, on_thought=lambda _: first.suspend()), 4900)
    assert not first.is_running()


@pytest.mark.parametrize(
    ("operation", "occurrence"), [("render", 1), ("tokenize", 1), ("generate", 1), ("generate", 2)]
)
def test_frozen_while_the_prompt_is_built_or_at_the_cut(proxy, monkeypatch, operation, occurrence):
    frozen = freeze_at(monkeypatch, operation, occurrence)
    assert_whole(proxy.ask(200), 200)
    assert not frozen[0].is_running()


def test_frozen_with_turns_waiting(proxy, monkeypatch):
    frozen = freeze_at(monkeypatch, "generate", 2)
    with ThreadPoolExecutor(4) as clients:
        for result in clients.map(proxy.ask, [200] * 4):
            assert_whole(result, 200)
    assert not frozen[0].is_running()


def test_frozen_while_idle_it_is_replaced_before_anyone_asks(proxy):
    first = worker()
    first.suspend()
    wait_for(lambda: not first.is_running())
    assert proxy.ask(3).answer == REPLY


async def test_a_frozen_leg_raises(source):
    engine = await source.check()
    worker().suspend()
    async with engine.seat([65]) as seat:
        with pytest.raises(EngineLost, match="stalled"):
            await anext(seat.generate(Leg([65], 5)))
    assert (await source.check()).child.alive


async def test_neither_idling_nor_a_long_prompt_is_a_stall(source):
    child = (engine := await source.check()).child
    await asyncio.sleep(2 * STALL)
    prompt = [65] * 130_000  # far more than is read in the time that this waits
    async with engine.seat(prompt) as seat, aclosing(seat.generate(Leg(prompt, 1))) as leg:
        with suppress(TimeoutError):
            await asyncio.wait_for(anext(leg), 3 * STALL)
    assert child.alive
