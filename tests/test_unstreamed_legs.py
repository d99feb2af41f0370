"""A leg that is not streamed holds its rivals back only until llama-server is seen to have it."""

import asyncio
import math
from contextlib import AsyncExitStack, aclosing

import pytest

from tests.test_live_cut import endless
from thinkcap_backends.http import Http
from thinkcap_backends.llama_server import lane as lanes
from thinkcap_backends.llama_server.client import NO_PARSER, Client
from thinkcap_backends.llama_server.traffic import Traffic
from thinkcap_backends.slots import Slots, Ticket

LIMIT = 100_000  # so that no leg ends during a test
LEG = {"prompt": "Go", "n_predict": LIMIT, "ignore_eos": True, "chat_parser": NO_PARSER}


class Rivals:
    """Two turns on a server, of which ours is watched. Each look at `/slots` waits for the test."""

    def __init__(self, client, stack):
        self.traffic = Traffic(client, 2)
        self.ours, self.other = (self.traffic.enter(Ticket(Slots(2)), [1]) for _ in range(2))
        self.ours.rivals.add(self.other)
        self.ours.held = 1
        self._client, self._stack = client, stack
        self._asked, self._allowed, self._answered = (asyncio.Semaphore(0) for _ in range(3))
        self._busy_slots, client.busy_slots = client.busy_slots, self._held_look

    def send(self, lane):
        self._stack.enter_context(self.traffic.running(lane, LIMIT))
        if lane is self.ours:
            self._stack.enter_context(self.traffic.watching(lane))

    async def one_leg_arrives(self):
        events = self._client.events("/completion", LEG, 0)
        await anext(await self._stack.enter_async_context(aclosing(events)))

    async def look(self, meanwhile=None):
        await self._asked.acquire()
        if meanwhile:
            await meanwhile()
        self._allowed.release()
        await self._answered.acquire()

    async def _held_look(self):
        self._asked.release()
        await self._allowed.acquire()
        try:
            return await self._busy_slots()
        finally:
            self._answered.release()


@pytest.fixture
async def rivals(llama_server, monkeypatch):
    monkeypatch.setattr(lanes, "ARRIVAL_SECONDS", math.inf)
    async with AsyncExitStack() as stack:

        def start(*flags, **options):
            server = llama_server(endless() | {"ballast": 10_000}, *flags, slots=2, **options)
            http = Http(server.url, None, stall_seconds=30)
            stack.push_async_callback(http.close)
            return Rivals(Client(http), stack)

        yield start


@pytest.mark.parametrize("build", ["current", "b9222"])
async def test_a_leg_is_on_its_way_until_a_slot_shows_it(rivals, build):
    turns = rivals(build=build)
    turns.send(turns.other)
    turns.send(turns.ours)
    await turns.one_leg_arrives()
    await turns.look()
    assert turns.ours.on_its_way
    await turns.look(meanwhile=turns.one_leg_arrives)
    assert not turns.ours.on_its_way
    # Nothing will tell when it is about to end, so a newcomer still has to wait for it.
    assert turns.ours.exposed


async def test_a_leg_that_overtakes_it_is_not_taken_for_it(rivals):
    async def overtake():
        turns.send(turns.other)
        await turns.one_leg_arrives()

    turns = rivals()
    turns.send(turns.ours)
    await turns.look(meanwhile=overtake)
    assert turns.ours.on_its_way


async def test_a_server_that_hides_its_slots_is_not_asked_again(rivals):
    turns = rivals("--no-slots")
    others = asyncio.all_tasks()
    turns.send(turns.ours)
    (watch,) = asyncio.all_tasks() - others
    await turns.look()
    await watch
    assert turns.ours.on_its_way
