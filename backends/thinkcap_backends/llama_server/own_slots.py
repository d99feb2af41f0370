"""The rules for a server whose idle slots keep what they hold, as with `--parallel N`.

A turn names its slot in every leg after the first, so only a newcomer can do harm.
"""

import math
import time
from array import array
from contextlib import suppress

from thinkcap_backends.errors import Failure
from thinkcap_backends.llama_server.client import Client
from thinkcap_backends.llama_server.lane import ARRIVAL_SECONDS, Lane
from thinkcap_backends.llama_server.likeness import attracts, shared_length
from thinkcap_backends.slots import Slots

_NOT_WORTH_WAITING = 256  # tokens that the cache in RAM might save
_PATIENCE_SECONDS = 1


class OwnSlots:
    """Lets the server place a newcomer when that is safe, and otherwise names a free slot."""

    def __init__(self, lanes: set[Lane], slots: Slots, client: Client) -> None:
        self.slots = slots
        self._client = client
        self._asked_at = -math.inf
        self._lanes = lanes
        self._last_prompts = {slot: array("i") for slot in range(slots.count)}
        """The least recently used slot comes first."""
        self._crowded_until = 0.0
        self._among: dict[Lane, set[int]] = {}
        """Where a turn may be whose slot the server has not yet told."""

    def enter(self, lane: Lane) -> None:
        self._note_crowd(len(self._lanes) + 1)

    def started(self, lane: Lane) -> None:
        pass

    def leave(self, lane: Lane) -> None:
        self._note_crowd(len(self._lanes) + 1)
        self._among.pop(lane, None)
        if lane.slot in self._last_prompts:
            del self._last_prompts[lane.slot]
            self._last_prompts[lane.slot] = lane.prompt

    async def clearance(self, lane: Lane, *, lasts: bool) -> int | None:
        """`lasts` says that the leg will outlive the arrival of a request that is sent with it."""
        if self.slots.count == 1:
            return None
        if lane.launched:
            return lane.slot
        # The server's own choice is the better one, because it also looks in its cache in RAM.
        give_up_at = time.monotonic() + _PATIENCE_SECONDS
        while True:
            others = self._lanes - {lane}
            exposed = any(other.exposed for other in others)
            held = self._held_by(others)
            # The server tells a slot only at a leg's end, and in a crowd others would wait for it.
            holds_up = not lasts and time.monotonic() < self._crowded_until
            if lane.prompt and None not in held and (exposed or holds_up):
                slot, shared = self._best_free(lane, held)
                cheap = len(lane.prompt) - shared <= _NOT_WORTH_WAITING
                if cheap or holds_up or time.monotonic() >= give_up_at:
                    lane.slot = slot
                    return slot
            # A short leg could be over before another request arrives, and lose its slot to that.
            overtakes = not lasts and any(other.starting and other.slot is None for other in others)
            if not (exposed or overtakes):
                return None
            if None in held and time.monotonic() > self._asked_at + _PATIENCE_SECONDS:
                await self._locate()
            else:
                await self.slots.changed(ARRIVAL_SECONDS)

    def _held_by(self, lanes: set[Lane]) -> set[int | None]:
        """The slots that these turns may hold. None among them means that any slot may be held."""
        held: set[int | None] = set()
        for lane in lanes:
            if lane.launched:
                held.update(self._among.get(lane, {None}) if lane.slot is None else {lane.slot})
        return held if len(held) < self.slots.count else held | {None}

    async def _locate(self) -> None:
        """Turns in their first leg are among the busy slots that we cannot name."""
        self._asked_at = time.monotonic()
        begun = [lane for lane in self._lanes if lane.running and not lane.starting]
        with suppress(Failure):  # `/slots` can be switched off
            busy = {slot["id"] for slot in await self._client.busy_slots()}
            unnamed = busy - {lane.slot for lane in self._lanes}
            lost = [lane for lane in begun if lane.running and lane.slot is None]
            if len(lost) <= len(unnamed):
                self._among.update(dict.fromkeys(lost, unnamed))
                self.slots.notify()

    def _note_crowd(self, turns: int) -> None:
        if turns > 1:
            self._crowded_until = time.monotonic() + _PATIENCE_SECONDS

    def _best_free(self, lane: Lane, held: set[int | None]) -> tuple[int, int]:
        """The slot that the server would choose among the free ones, and the ids that it shares."""
        free = [slot for slot in self._last_prompts if slot not in held]
        shared = {slot: shared_length(lane.prompt, self._last_prompts[slot]) for slot in free}
        best = max(free, key=shared.__getitem__)
        return (best, shared[best]) if attracts(shared[best], len(lane.prompt)) else (free[0], 0)
