"""The queue, a router's models and the pacing of legs."""

import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.clients import settle
from thinkcap_backends.engines.llama_server.checkpoints import KEPT, Checkpoints
from thinkcap_backends.engines.llama_server.pacing import USUAL_LEG, Pacing
from thinkcap_backends.engines.llama_server.primers import Primers
from thinkcap_backends.engines.llama_server.state import SeatState
from thinkcap_backends.engines.llama_server.traffic import Traffic
from thinkcap_backends.leg import Leg
from thinkcap_backends.pool import residents
from thinkcap_backends.pool.queue import Option, Place, Queue
from thinkcap_backends.pool.residents import Resident, Residents
from thinkcap_backends.slots import Slots

A, B = Resident("a"), Resident("b")


class Desk:
    """Engines as numbers of free cells, and turns that each need some."""

    def __init__(self, **free):
        self.queue, self.free, self.served = Queue(), free, []

    def turn(self, arrived, size, *engines):
        async def wait():
            engine = await self.queue.wait(
                Place(arrived), lambda: [Option(e, self.free[e] >= size, e) for e in engines]
            )
            self.free[engine] -= size
            self.served.append((arrived, engine))

        return asyncio.create_task(wait())

    async def give(self, **cells):
        await settle()
        self.free |= cells
        self.queue.wake()
        await settle()


async def test_turns_are_served_by_their_place_and_not_by_when_they_joined():
    desk = Desk(a=0)
    for arrived in (3, 1, 2):
        desk.turn(arrived, 1, "a")
    await desk.give(a=2)
    assert desk.served == [(1, "a"), (2, "a")]
    await desk.give(a=1)
    assert desk.served[2:] == [(3, "a")]


async def test_a_small_turn_overtakes_a_large_one_only_on_another_engine():
    desk = Desk(a=1, b=0)
    large = desk.turn(1, 5, "a")
    desk.turn(2, 1, "a", "b")
    desk.turn(3, 1, "a")
    await desk.give(b=1)
    assert desk.served == [(2, "b")]
    large.cancel()
    await settle()
    assert desk.served[1:] == [(3, "a")]


async def test_a_newcomer_calls_the_turn_that_is_ahead_of_it():
    desk = Desk(a=0)
    desk.turn(1, 1, "a")
    await settle()
    desk.free["a"] = 2
    desk.turn(2, 1, "a")
    await settle()
    assert desk.served == [(1, "a"), (2, "a")]


async def test_every_slot_admits_a_turn_and_a_direct_wait_is_served():
    slots = Slots(2)
    async with slots.take():
        assert slots.has_room
        async with slots.take():
            assert not slots.has_room
            later = asyncio.create_task(slots.take().__aenter__())
            await settle()
            assert not later.done()
    await later


def test_a_loaded_model_takes_turns_until_another_has_waited_long_enough(monkeypatch):
    router = Residents()
    router.enter(A)
    assert (router.admits(B, 1), router.admits(B, 2)) == (False, True)
    with router.awaiting(B):
        assert router.admits(A, 1)
        monkeypatch.setattr(residents, "COURTESY_SECONDS", 0)
        assert (router.admits(A, 1), router.admits(A, 2)) == (False, True)
    assert router.admits(A, 1)
    router.enter(A)
    router.leave(A)
    assert not router.admits(B, 1)
    router.leave(A)
    assert router.admits(B, 1)


def test_a_model_in_use_is_not_loaded_again_under_other_options():
    router, larger = Residents(), Resident("a", (("num_ctx", 9),))
    router.enter(B)
    assert router.admits(larger, 1, loaded={"a", "b"})
    router.enter(A)
    assert not router.admits(larger, 1, loaded={"a", "b"})


def legs(limit, used, *, hurried=None, lasting=False):
    pacing, lengths = Pacing(), []
    if used is not None:
        pacing = Pacing.within(range(used), Leg((), 1, lasting=lasting))
    while left := limit - sum(lengths):
        lengths.append(pacing.length(Leg((), left), sum(lengths), hurried, crowded=False))
        pacing.spend(1)
    return lengths


@given(st.integers(1, 260_000), st.integers(0, 20), st.none() | st.integers(8, 3000), st.booleans())
def test_legs_never_use_up_the_checkpoints(limit, used, hurried, lasting):
    assert used + len(legs(limit, used, hurried=hurried, lasting=lasting)) <= KEPT - 6


def test_legs_are_as_short_as_the_checkpoints_allow():
    assert legs(256, 3, hurried=30) == [30] * 8 + [16]
    assert legs(30_000, 3, hurried=30)[:3] == [30, 30, 30]
    assert len(legs(600, 3, hurried=30, lasting=True)) == 8
    assert set(legs(10 * USUAL_LEG, None)) == {USUAL_LEG}


@pytest.mark.parametrize(
    ("branch_points", "complete", "lengths"),
    [
        ([100], True, [104]),
        ([100, 200, 9000, 9500], True, [104, 9004, 9504]),
        ([100, 9500], False, [9504]),  # the server may have cached the earlier messages
        ([100], False, []),  # and the replies to this one
        ([9995], True, []),
    ],
)
def test_the_primers_for_an_unknown_prompt(branch_points, complete, lengths):
    ids = [1] * 10_000
    ids[500] = ids[600] = ids[9990] = 0
    primers = Primers(Checkpoints(complete=complete), Traffic(None, 1), ends={0})
    assert primers.lengths(SeatState(ids), branch_points) == lengths
