"""Finds a newcomer the system prompt that a finished turn has taken with it to RAM.

Alone, the server starts a waiting request in the slot of the one that has just ended, and keeps
what the two begin with. Here another turn's leg may move that slot to RAM first, and the server
does not fetch a long thought for the sake of its beginning. So that turn, the donor, is recalled.
"""

import time
from collections import deque
from contextlib import aclosing

from thinkcap_backends.llama_server.client import BLANK, BLANK_SECONDS, Client
from thinkcap_backends.llama_server.lane import Lane
from thinkcap_backends.llama_server.likeness import is_fetched, shared_length

_FRESH_SECONDS = 5  # an older state may have been pushed out of RAM
_COPIED_FOR_EACH_SAVED = 16  # tokens at most; copying is far quicker than reading, but not free


class Donors:
    """The turns that ended last. Each serves one newcomer, as its slot would have."""

    def __init__(self, client: Client, most: int) -> None:
        self._client = client
        self.lanes: deque[Lane] = deque(maxlen=most)

    def remember(self, finished: Lane) -> None:
        if finished.final_ids:
            self.lanes.appendleft(finished)

    def take(self, newcomer: Lane) -> Lane | None:
        """None if there is none, or if the server will find something as good by itself."""
        shared = {lane: shared_length(newcomer.prompt, lane.final_ids) for lane in self.lanes}
        # The newcomer may go on from such a turn, and a recall would then take its state away.
        if found := [lane for lane in shared if _may_go_on(newcomer, lane, shared[lane])]:
            for lane in found:
                self.lanes.remove(lane)
            return None
        fresh = (lane for lane in shared if time.monotonic() - lane.ended_at < _FRESH_SECONDS)
        for lane in sorted(fresh, key=shared.__getitem__, reverse=True):
            if newcomer.is_like(lane) and lane.held <= _COPIED_FOR_EACH_SAVED * shared[lane]:
                self.lanes.remove(lane)
                return lane
        return None

    async def recall(self, donor: Lane, slot: int | None) -> bool:
        """Have the server read the donor's last token, and return whether it found the rest."""
        fields = {"prompt": donor.final_ids.tolist(), "cache_prompt": True, "id_slot": slot}
        request = self._client.events("/completion", BLANK | donor.adapters | fields, BLANK_SECONDS)
        async with aclosing(request) as stream:
            async for events in stream:
                progress = events[0].get("prompt_progress")
                if progress and progress["cache"] < len(donor.prompt):
                    self.lanes = deque(maxlen=0)  # Its RAM is too small to try again.
                    return False
        return True


def _may_go_on(newcomer: Lane, finished: Lane, shared: int) -> bool:
    unknown = not newcomer.prompt
    return unknown or shared >= len(finished.prompt) or is_fetched(shared, finished.held)
