"""Keeps the turns on one llama-server out of each other's slots.

The server gives a request the idle slot whose ids are most like its own, and between two legs a
turn's slot is idle. How to prevent a mix-up depends on whether the slots share a context.
"""

import asyncio
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from thinkcap_backends.errors import Failure
from thinkcap_backends.llama_server.checkpoints import BEFORE_THE_END
from thinkcap_backends.llama_server.client import Client
from thinkcap_backends.llama_server.habits import Habits
from thinkcap_backends.llama_server.lane import ARRIVAL_SECONDS, Lane
from thinkcap_backends.llama_server.likeness import attracts, shared_length
from thinkcap_backends.llama_server.openings import Openings
from thinkcap_backends.llama_server.own_slots import OwnSlots
from thinkcap_backends.llama_server.shared_slots import SharedSlots
from thinkcap_backends.slots import Slots, Ticket

_RELEASE_SECONDS = 2
_POLL_SECONDS = 0.005
_BLIND_WAIT_SECONDS = 0.25
_LONGEST_GAP = 4 * ARRIVAL_SECONDS
_IN_FLIGHT = 2  # tokens that the server may have made and we have not yet seen


class Traffic:
    """The turns that hold a slot on one server, and when each may send its next leg."""

    def __init__(self, client: Client, slots: int) -> None:
        self._client = client
        self._recent_prompts: deque[int] = deque(maxlen=4 * slots)
        self.bare_prompts: deque[int] = deque(maxlen=4 * slots)
        """The lengths of prompts that a slot was left holding with nothing after them."""
        self.seconds_per_token = self._fastest = 0.0
        self._lanes: set[Lane] = set()
        self._last_to_leave: Lane | None = None
        self.openings = Openings(self._lanes)
        self._rules: OwnSlots | SharedSlots = OwnSlots(self._lanes, Slots(slots), client)

    def follow(self, slots: Slots, habits: Habits) -> None:
        """Choose the rules for this server."""
        slots.emptying = self._emptying
        if habits.clears_idle:
            self._rules = SharedSlots(self._lanes, slots, self._client, habits)
        else:
            self._rules = OwnSlots(self._lanes, slots, self._client)

    def _emptying(self) -> bool:
        return all(map(self._about_to_leave, self._lanes))

    def _about_to_leave(self, lane: Lane) -> bool:
        if lane.ends_soon:  # a turn that probes is never sure to stay busy, and yet it stays
            return False
        last = self._last_to_leave
        return lane.about_to_be_idle or (last is not None and lane.may_end_like(last))

    def note_prompt(self, prompt: Sequence[int]) -> int:
        self._recent_prompts.append(key := hash(tuple(prompt)))
        return key

    def has_twin(self, prompt_key: int) -> bool:
        return self._recent_prompts.count(prompt_key) > 1

    def enter(self, ticket: Ticket, prompt: Sequence[int]) -> Lane:
        lane = Lane(ticket, prompt, self.note_prompt(prompt))
        self._rules.enter(lane)
        self._lanes.add(lane)
        return lane

    def leave(self, lane: Lane) -> None:
        self._lanes.remove(lane)
        self._last_to_leave = lane
        self.openings.remember(lane)
        self._rules.leave(lane)

    def edits_the_last_turn(self, lane: Lane, fork: int) -> bool:
        """Whether it will get that turn's slot, with a checkpoint at `fork` and more to reuse."""
        last = self._last_to_leave
        if not (last and last.fork) or last.fork != fork or len(self._lanes) > 1:
            return False
        shared = shared_length(lane.prompt, last.prompt) if last.adapters == lane.adapters else 0
        return shared > fork + BEFORE_THE_END and attracts(shared, len(lane.prompt))

    def note_pace(self, seconds_per_token: float) -> None:
        self.seconds_per_token = seconds_per_token
        self._fastest = min(self._fastest or seconds_per_token, seconds_per_token)

    def lasts(self, tokens: int) -> bool:
        """Whether a leg with this much to go will still be running when a request arrives."""
        return (tokens - _IN_FLIGHT) * self._fastest > ARRIVAL_SECONDS

    async def wait_out_gaps(self) -> None:
        """For a newcomer, whose request makes the server copy each idle slot to RAM, which is slow.

        Waiting also keeps turns in step, so that they spend their gaps at the same time.
        """
        await asyncio.sleep(0)  # lets in the turns that have arrived with this one
        slots, give_up_at = self._rules.slots, time.monotonic() + _LONGEST_GAP
        while time.monotonic() < give_up_at and any(lane.about_to_be_idle for lane in self._lanes):
            await slots.changed(ARRIVAL_SECONDS / 4)
        await slots.settled.wait()

    async def clearance(self, lane: Lane, limit: int) -> int | None:
        """Wait until the lane may send a leg of `limit` tokens, and return the slot to ask for."""
        if isinstance(self._rules, OwnSlots):
            return await self._rules.clearance(lane, lasts=self.lasts(limit))
        # Until it has read its prompt, a turn holds nothing that a rival's slot may not hold too.
        twin = lane.held < len(lane.prompt) or self.has_twin(lane.key)
        return await self._rules.clearance(lane, limit, self._fastest, twin=twin)

    @contextmanager
    def running(self, lane: Lane, limit: int) -> Iterator[None]:
        """Around a request. Nothing may be awaited between its clearance and this."""
        lane.limit = lane.left = limit
        lane.running, lane.starting, lane.arrived = True, True, False
        lane.sent_at = lane.busy_until = time.monotonic()
        lane.ticket.set_busy(self.lasts(limit) and not lane.ends_soon)
        try:
            yield
        finally:
            self.started(lane)
            lane.running, lane.ended_at = False, time.monotonic()
            lane.ticket.set_busy(False)
            self._rules.slots.notify()

    def started(self, lane: Lane) -> None:
        """The server has been seen to start the lane's request."""
        if lane.starting:
            lane.starting, lane.started_at = False, time.monotonic()
            self._rules.started(lane)
            self._rules.slots.notify()

    @contextmanager
    def watching(self, lane: Lane) -> Iterator[None]:
        """Around a request that is not streamed, and so gives its rivals no sign of arriving."""
        watch = asyncio.create_task(self._see_arrive(lane))
        try:
            yield
        finally:
            watch.cancel()

    async def _see_arrive(self, lane: Lane) -> None:
        with suppress(Failure):  # Without `/slots`, the rivals wait for as long as it could take.
            while lane.rivals and lane.on_its_way:
                await asyncio.sleep(_POLL_SECONDS)
                asked_at, sent = time.monotonic(), self._running_legs(lane.limit)
                if await self._busy_slots(lane.limit) >= sent:
                    # A leg that was sent meanwhile may have been counted in this one's place.
                    lane.arrived = all(other.sent_at < asked_at for other in self._lanes)
                    self._rules.slots.notify()

    async def slot_released(self, limit: int | None = None) -> None:
        """Wait until the server notices a hang-up, or the next leg would go to another slot.

        `limit` is that of the abandoned leg, and tells it from other clients' requests.
        """
        try:
            async with asyncio.timeout(_RELEASE_SECONDS):
                while await self._busy_slots(limit) > self._running_legs(limit):
                    await asyncio.sleep(_POLL_SECONDS)
        except TimeoutError:
            pass  # the other busy slots are not ours
        except Failure:
            await asyncio.sleep(_BLIND_WAIT_SECONDS)  # `/slots` is switched off

    def _running_legs(self, limit: int | None) -> int:
        return sum(lane.running and limit in (None, lane.limit) for lane in self._lanes)

    async def _busy_slots(self, limit: int | None) -> int:
        busy = await self._client.busy_slots()
        return sum(limit in (None, slot["params"]["n_predict"]) for slot in busy)
