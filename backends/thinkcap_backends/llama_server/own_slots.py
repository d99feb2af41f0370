"""The rules for a server whose idle slots keep what they hold, as with `--parallel N`.

A turn names its slot in every leg after the first, so only a newcomer can do harm.
"""

import time
from array import array

from thinkcap_backends.llama_server.lane import ARRIVAL_SECONDS, Lane, shared_length
from thinkcap_backends.slots import Slots

_SIMILAR = 0.1  # the server's own threshold
_NOT_WORTH_WAITING = 256  # tokens that the cache in RAM might save
_PATIENCE_SECONDS = 1


class OwnSlots:
    """Lets the server place a newcomer when that is safe, and otherwise names a free slot."""

    def __init__(self, lanes: set[Lane], slots: Slots) -> None:
        self.slots = slots
        self._lanes = lanes
        self._last_prompts = {slot: array("i") for slot in range(slots.count)}
        """The least recently used slot comes first."""

    def enter(self, lane: Lane) -> None:
        pass

    def started(self, lane: Lane) -> None:
        pass

    def leave(self, lane: Lane) -> None:
        if lane.slot in self._last_prompts:
            del self._last_prompts[lane.slot]
            self._last_prompts[lane.slot] = lane.prompt

    async def clearance(self, lane: Lane, *, may_pin: bool) -> int | None:
        if self.slots.count == 1:
            return None
        if lane.launched:
            return lane.slot
        # The server's own choice is the better one, because it also looks in its cache in RAM.
        give_up_at = time.monotonic() + _PATIENCE_SECONDS
        while any(other.exposed for other in self._lanes):
            held = {other.slot for other in self._lanes if other.launched}
            if may_pin and None not in held:
                slot, shared = self._best_free(lane, held)
                cheap = len(lane.prompt) - shared <= _NOT_WORTH_WAITING
                if cheap or time.monotonic() >= give_up_at:
                    lane.slot = slot
                    break
            await self.slots.changed(ARRIVAL_SECONDS)
        return lane.slot

    def _best_free(self, lane: Lane, held: set[int | None]) -> tuple[int, int]:
        """The slot that the server would choose among the free ones, and the ids that it shares."""
        free = [slot for slot in self._last_prompts if slot not in held]
        shared = {slot: shared_length(lane.prompt, self._last_prompts[slot]) for slot in free}
        best = max(free, key=shared.__getitem__)
        return (best, shared[best]) if shared[best] > _SIMILAR * len(lane.prompt) else (free[0], 0)
