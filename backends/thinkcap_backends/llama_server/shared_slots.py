"""The rules for a server whose slots share one context, which is its default.

Each request there moves every idle slot to the cache in RAM. A request that names its slot does not
look in that cache, and neither does one that finds an idle slot with a prompt like its own. So
turns are kept apart by timing, and only those with similar prompts need to be.
"""

import asyncio
import math
import time

from thinkcap_backends.llama_server.client import Client
from thinkcap_backends.llama_server.lane import ARRIVAL_SECONDS, Lane, briefly_while, shared_length
from thinkcap_backends.slots import Slots

_SIMILAR = 0.1  # the server's own threshold
_LEAST_SHARED = 32  # ids; a mix-up over fewer costs less than avoiding it
_TWINS_APART = 16  # tokens


class SharedSlots:
    """Times each request so that the server finds the right turn's state for it."""

    def __init__(self, lanes: set[Lane], slots: Slots, client: Client) -> None:
        self.slots = slots
        self._lanes = lanes
        self._client = client
        self._fetching = asyncio.Lock()
        self._swept_at = -math.inf
        """Every slot that was idle at this time has since been moved to RAM."""
        self._left: list[Lane] = []
        """Finished turns whose slots have not been."""
        self._pinned: Lane | None = None

    def enter(self, lane: Lane) -> None:
        lane.rivals.update(other for other in self._lanes if _alike(lane, other))
        for rival in lane.rivals:
            rival.rivals.add(lane)

    def leave(self, lane: Lane) -> None:
        self._left.append(lane)
        while lane.rivals:
            lane.rivals.pop().rivals.remove(lane)

    def started(self, lane: Lane) -> None:
        self._swept(lane.sent_at, by=lane)

    def _swept(self, sent_at: float, by: Lane | None = None) -> None:
        self._swept_at = max(self._swept_at, sent_at)
        self._left = [lane for lane in self._left if lane.ended_at > self._swept_at]
        for other in self._lanes - {by}:
            other.crossed_at = time.monotonic()

    async def clearance(self, lane: Lane, limit: int, pace: float, *, twin: bool) -> int | None:
        while self._pin_in_flight() or not (lane.launched or self._may_join(lane, limit, pace)):
            await self.slots.changed(ARRIVAL_SECONDS / 4)
        if not lane.launched:
            return None
        if not self._still_in_its_slot(lane):
            await self._clear_the_way_to_ram(lane)
        elif twin and lane.slot is not None:
            # A twin's idle slot that has thought further would look like the better match.
            self._pinned = lane
            return lane.slot
        return None

    def _pin_in_flight(self) -> bool:
        """A request that overtook a pinned one would empty its slot."""
        pinned = self._pinned
        return bool(pinned and pinned.starting and pinned.age < ARRIVAL_SECONDS)

    def _may_join(self, lane: Lane, limit: int, pace: float) -> bool:
        if any(rival.exposed or rival.starting for rival in lane.rivals):
            return False
        # The cache in RAM drops a state that is the beginning of another, so two turns with the
        # same thought must never be between legs at the same time.
        twins = (r for r in lane.rivals if r.key == lane.key and r.running and r.greedy)
        gaps = [abs(limit - twin.left) for twin in twins if lane.greedy]
        return all(gap > _TWINS_APART and gap * pace > 2 * ARRIVAL_SECONDS for gap in gaps)

    def _still_in_its_slot(self, lane: Lane) -> bool:
        # Replies are not read in the order in which the server sent them, hence the margin.
        crossed = lane.crossed_at > max(lane.sent_at, lane.ended_at - ARRIVAL_SECONDS / 2)
        return not crossed and not any(other.starting for other in self._lanes)

    async def _clear_the_way_to_ram(self, lane: Lane) -> None:
        """See that no idle slot attracts the lane's request, or fills the cells that it needs."""
        async with self._fetching:
            await briefly_while(self.slots, lambda: any(r.about_to_end for r in lane.rivals))
            if self._is_obstructed(lane):
                # An empty prompt reads nothing, yet it moves the idle slots like any request.
                sent_at = time.monotonic()
                await self._client.post("/completion", {"prompt": [[]]}, pooled=False)
                self._swept(sent_at)

    def _is_obstructed(self, lane: Lane) -> bool:
        others = [other for other in (*self._lanes, *self._left) if other is not lane]
        idle = [other for other in others if not other.running and other.ended_at > self._swept_at]
        filled = lane.held + sum(max(other.held, other.ticket.cells) for other in others)
        crowded = self.slots.cells is not None and filled > self.slots.cells
        return any(crowded or _alike(lane, other) for other in idle)


def _alike(one: Lane, other: Lane) -> bool:
    similar = max(_LEAST_SHARED, _SIMILAR * min(len(one.prompt), len(other.prompt)))
    return one.key == other.key or shared_length(one.prompt, other.prompt) >= similar
