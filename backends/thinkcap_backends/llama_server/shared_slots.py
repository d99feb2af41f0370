"""The rules for a server whose slots share one context, which is its default.

Each request there moves every idle slot to the cache in RAM. A request does not look in that cache
if it names an empty slot, or finds an idle one with a prompt like its own. So turns with similar
prompts need care, both when one starts and when one has to be fetched back.
"""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from thinkcap_backends.llama_server.client import BLANK, BLANK_SECONDS, Client
from thinkcap_backends.llama_server.donors import Donors
from thinkcap_backends.llama_server.habits import Habits
from thinkcap_backends.llama_server.lane import ARRIVAL_SECONDS, Lane
from thinkcap_backends.llama_server.twins import Twins
from thinkcap_backends.slots import Slots


class SharedSlots:
    """Times each request so that the server finds the right turn's state for it."""

    def __init__(self, lanes: set[Lane], slots: Slots, client: Client, habits: Habits) -> None:
        self.slots = slots
        self._lanes = lanes
        self._client = client
        self._names_a_slot = habits.fetches_into_slot
        self._twins = Twins(rewinds=habits.rewinds)
        goes_back = habits.rewinds or habits.checkpoints
        self._donors = Donors(client, slots.count if goes_back and self._names_a_slot else 0)
        self._fetching = False
        self._swept_at = -math.inf
        """Every slot that was idle at this time has since been moved to RAM."""
        self._left: list[Lane] = []
        """Finished turns whose slots have not been."""
        self._pinned: Lane | None = None

    def enter(self, lane: Lane) -> None:
        lane.rivals.update(other for other in self._lanes if lane.is_like(other))
        for rival in lane.rivals:
            rival.rivals.add(lane)

    def leave(self, lane: Lane) -> None:
        self._left.append(lane)
        self._twins.remember(lane)
        self._donors.remember(lane)
        while lane.rivals:
            lane.rivals.pop().rivals.remove(lane)

    def started(self, lane: Lane) -> None:
        self._swept(lane.sent_at, by=lane)

    def _swept(self, sent_at: float, by: Lane | None = None) -> None:
        self._swept_at = max(self._swept_at, sent_at)
        self._left = [lane for lane in self._left if lane.ended_at > self._swept_at]
        for other in {*self._lanes, *self._donors.lanes} - {by}:
            other.crossed_at = time.monotonic()

    async def clearance(self, lane: Lane, limit: int, pace: float, *, twin: bool) -> int | None:
        if lane.launched:
            slot = await self._way_back(lane, twin=twin)
        else:
            slot = await self._way_in(lane, limit, pace)
        if slot is not None:
            self._pinned = lane
        return slot

    async def _way_in(self, lane: Lane, limit: int, pace: float) -> int | None:
        while True:
            while self._must_hold() or not self._may_join(lane, limit, pace):
                if _waits_for_a_paused_rival(lane):
                    await lane.ticket.give_way(partial(_waits_for_a_paused_rival, lane))
                else:
                    await self.slots.changed(ARRIVAL_SECONDS / 4)
            donor = self._donors.take(lane)
            fits = donor and lane.ticket.could_hold(len(donor.final_ids) + 1)
            if not (donor and fits) or self._still_in_its_slot(donor):
                return None
            slot = await self._recall(donor)
            if self._may_join(lane, limit, pace):  # a rival's leg may have ended meanwhile
                return slot

    async def _way_back(self, lane: Lane, *, twin: bool) -> int | None:
        while self._must_hold():
            await self.slots.changed(ARRIVAL_SECONDS / 4)
        if self._still_in_its_slot(lane):
            # A twin's idle slot that has thought further would look like the better match.
            return lane.slot if twin else None
        if not self._may_be_obstructed(lane):
            return None
        with self._alone():
            return await self._way_to_ram(lane)

    @contextmanager
    def _alone(self) -> Iterator[None]:
        """No other turn sends a request meanwhile."""
        self._fetching = True
        try:
            yield
        finally:
            self._fetching = False

    def _must_hold(self) -> bool:
        """Any request that came before a pinned one would empty the slot that it names."""
        pinned = self._pinned
        return self._fetching or bool(pinned and pinned.on_its_way)

    def _may_join(self, lane: Lane, limit: int, pace: float) -> bool:
        if any(rival.exposed for rival in lane.rivals):
            return False
        # A short leg could be over before a rival's request arrives, and lose its slot to that.
        if limit * pace < ARRIVAL_SECONDS and any(rival.starting for rival in lane.rivals):
            return False
        others = (other for other in self._lanes if other.launched)
        return not any(self._twins.would_meet(lane, other, pace) for other in others)

    def _still_in_its_slot(self, lane: Lane) -> bool:
        # Replies are not read in the order in which the server sent them, hence the margin.
        crossed = lane.crossed_at > max(lane.busy_until, lane.ended_at - ARRIVAL_SECONDS / 2)
        return not crossed and not any(other.starting for other in self._lanes)

    async def _way_to_ram(self, lane: Lane) -> int | None:
        """See that the lane's request looks in RAM, and return the slot to ask for."""
        if self._names_a_slot:
            # A request that overtook ours would empty the slot that the sweep has left us.
            while any(other.on_its_way for other in self._lanes):
                await self.slots.changed(ARRIVAL_SECONDS / 4)
            return await self._sweep()
        # The server will choose the slot, so no rival may fall idle before the request arrives.
        # Nothing else is sent meanwhile, so the rivals run out.
        while True:
            while any(rival.about_to_end for rival in lane.rivals):
                await self.slots.changed(ARRIVAL_SECONDS / 4)
            await self._sweep()
            if not any(r.about_to_end or r.ended_at > self._swept_at for r in lane.rivals):
                return None

    async def _recall(self, donor: Lane) -> int | None:
        """Bring a finished turn back into a slot, and return which."""
        with self._alone():
            slot = await self._way_to_ram(donor)
            sent_at = time.monotonic()
            found = await self._donors.recall(donor, slot)
        self._swept(sent_at)
        donor.ended_at = time.monotonic()
        self._left.append(donor)
        return slot if found else None

    async def _sweep(self) -> int:
        """One token moves every idle slot to RAM. Returns its slot, which is like no prompt now."""
        sent_at = time.monotonic()
        reply = await self._client.post("/completion", BLANK, patience=BLANK_SECONDS, pooled=False)
        self._swept(sent_at)
        return int(reply["id_slot"])

    def _may_be_obstructed(self, lane: Lane) -> bool:
        """Whether an idle slot may attract the lane's request, or fill the cells that it needs."""
        others = [other for other in (*self._lanes, *self._left) if other is not lane]
        in_a_slot = [other for other in others if other.running or other.ended_at > self._swept_at]
        filled = lane.held + sum(max(other.held, other.ticket.cells) for other in others)
        crowded = self.slots.cells is not None and filled > self.slots.cells
        return any(crowded or lane.is_like(other) for other in in_a_slot)


def _waits_for_a_paused_rival(newcomer: Lane) -> bool:
    """That rival in turn waits for cells, which may be the newcomer's."""
    return any(rival.launched and rival.ticket.paused for rival in newcomer.rivals)
