"""When a turn waits for others, so that they start on the engine together."""

import asyncio
from types import SimpleNamespace

import pytest

from thinkcap_backends import arrivals as module
from thinkcap_backends.arrivals import Arrivals
from thinkcap_backends.llama_server.traffic import Traffic
from thinkcap_backends.slots import Slots, Ticket


@pytest.fixture
def clock(monkeypatch):
    """It stands still until a test moves it."""
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def arrive(arrivals, turn, slots):
    arrivals.expect(turn)
    arrivals.ready(turn)
    return asyncio.create_task(arrivals.gather(slots))


async def waits(gathering):
    await asyncio.sleep(0)
    return not gathering.done()


def after_a_crowd(turns):
    arrivals = Arrivals()
    for step in (arrivals.expect, arrivals.leave):
        for turn in turns:
            step(turn)
    return arrivals


async def test_a_lone_client_never_waits(clock):
    assert not await waits(arrive(after_a_crowd("a"), "b", Slots(4)))


async def test_nobody_waits_on_an_engine_that_has_work(clock):
    arrivals, slots = Arrivals(), Slots(4)
    arrivals.expect("slow")
    async with slots.take():
        assert not await waits(arrive(arrivals, "a", slots))


async def test_a_turn_waits_for_one_that_is_building_its_prompt(clock):
    arrivals, slots = Arrivals(), Slots(4)
    arrivals.expect("b")
    first = arrive(arrivals, "a", slots)
    assert await waits(first)
    assert not await waits(arrive(arrivals, "b", slots))
    await first


async def test_the_first_of_a_crowd_to_return_waits_for_the_rest(clock):
    arrivals, slots = after_a_crowd("abc"), Slots(4)
    early = [arrive(arrivals, turn, slots) for turn in "de"]
    assert all([await waits(gathering) for gathering in early])
    assert not await waits(arrive(arrivals, "f", slots))
    await asyncio.gather(*early)


async def test_a_turn_for_another_engine_does_not_end_the_wait(clock):
    arrivals, busy = Arrivals(), Slots(4)
    busy.emptying = lambda: False
    arrivals.expect("slow")
    gathering = arrive(arrivals, "a", Slots(4))
    await arrive(arrivals, "b", busy)
    assert all([await waits(gathering) for _ in range(3)])
    clock.now += 1
    await gathering


async def test_a_crowd_that_left_a_while_ago_is_not_waited_for(clock):
    arrivals = after_a_crowd("abc")
    clock.now += 0.06
    assert not await waits(arrive(arrivals, "d", Slots(4)))


@pytest.mark.parametrize(
    ("crowd", "pause", "expected"), [(32, 0.1, True), (32, 0.17, False), (500, 0.21, False)]
)
async def test_a_large_crowd_has_longer_to_return(clock, crowd, pause, expected):
    arrivals = after_a_crowd(range(crowd))
    clock.now += pause
    gathering = arrive(arrivals, "first", Slots(32))
    assert await waits(gathering) == expected
    clock.now += 1
    await gathering


@pytest.mark.parametrize(
    ("awaited", "seconds"), [("a return", 0.06), ("a prompt", 0.16), ("an end", 0.51)]
)
async def test_no_wait_lasts(clock, awaited, seconds):
    arrivals, slots = after_a_crowd("ab" if awaited == "a return" else ""), Slots(4)
    slots.emptying = lambda: True
    if awaited == "a prompt":
        arrivals.expect("never ready")
    if awaited == "an end":
        slots.holders.add(object())
    gathering = arrive(arrivals, "c", slots)
    assert await waits(gathering)
    clock.now += seconds
    await asyncio.wait_for(gathering, 10)


def answering(traffic, slots, made, held=300):
    """A turn in its last leg, which began so long ago that the clock calls it a long one."""
    lane = traffic.enter(Ticket(slots), [1, 2, 3])
    lane.open_ended = lane.running = lane.ticket.busy = True
    lane.sent_at, lane.held, lane.limit, lane.left = 0, held, 2000, 2000 - made
    return lane


@pytest.mark.parametrize(
    ("finished", "running", "emptying"),
    [
        pytest.param(4, {"made": 2}, True, id="as short as the last"),
        pytest.param(4, {"made": 5}, False, id="longer than the last"),
        pytest.param(300, {"made": 2}, False, id="the last was long"),
        pytest.param(4, {"made": 0, "held": 0}, False, id="still reading its prompt"),
    ],
)
def test_slow_steps_do_not_hide_that_answers_are_about_to_end(finished, running, emptying):
    traffic, slots = Traffic(None, 4), Slots(4)
    traffic.follow(slots, SimpleNamespace(clears_idle=False))
    traffic.leave(answering(traffic, slots, finished))
    answering(traffic, slots, **running)
    assert slots.emptying() == emptying
