"""Keeps a new turn from taking the slot of one that is between two requests.

The server gives a request the idle slot whose ids are most like its own. An ordinary turn is one
request, so it has nothing to fear. Any other has gaps, in which its slot is idle. So a newcomer
waits while it could meet a similar turn's gap. Only newcomers wait, and only for turns that are
under way, so the waiting always ends.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress

from thinkcap_backends.engines.llama_server.client import Client
from thinkcap_backends.engines.llama_server.likeness import are_alike, shared_length
from thinkcap_backends.engines.llama_server.state import SeatState, Stage
from thinkcap_backends.errors import Failure


class Traffic:
    """The turns that hold a slot on one server."""

    def __init__(self, client: Client, slots: int) -> None:
        self.seats: list[SeatState] = []
        self.names_slots = False
        """Idle slots keep what they hold, and `/slots` shows which are free."""
        self._client = client
        self.finished: deque[SeatState] = deque(maxlen=2 * slots)
        """The latest comes first."""
        self._changed = asyncio.Event()
        self._last_to_send: SeatState | None = None

    def leave(self, seat: SeatState) -> None:
        self.seats.remove(seat)
        if seat.admitted:
            self.finished.appendleft(seat)
        self.notify()

    def notify(self) -> None:
        """Call it when a seat may no longer be exposed, or has learnt its slot."""
        self._changed.set()
        self._changed = asyncio.Event()

    def note_request(self, seat: SeatState) -> None:
        self._last_to_send = seat if self.has_a_rival(seat) else None
        self.notify()

    def slot_to_name(self, seat: SeatState) -> int | None:
        """Otherwise the server may prefer the slot of a similar turn that has just ended.

        But in a shared context any other request empties the slot, and a request that names an
        empty one is not looked for in RAM.
        """
        return seat.slot if self.names_slots or self._last_to_send is seat else None

    def has_a_rival(self, seat: SeatState) -> bool:
        """If so, the turn has to do without gaps that are only a gain, such as probes."""
        return not self.names_slots and bool(self._rivals(seat))

    async def admit(
        self, seat: SeatState, plan_primers: Callable[[], list[Sequence[int]]]
    ) -> list[Sequence[int]]:
        """Wait until a turn's first request can do no harm, and come to none.

        The primers that it needs may change meanwhile, so this returns those that it needs then.
        """
        while True:
            changed = self._changed
            in_the_way = [rival for rival in self._rivals(seat) if self._holds_up(rival, seat)]
            if not in_the_way or await self._names_a_free_slot(seat):
                primers = plan_primers()
                # A primer's gap comes so soon that an earlier request could still fall into it.
                on_their_way = any(other.stage is Stage.SENT for other in self.seats)
                if not (primers and on_their_way and seat.slot is None):
                    seat.stage = Stage.IN_A_GAP
                    return primers
            await changed.wait()

    def _rivals(self, seat: SeatState) -> list[SeatState]:
        """A shared context moves an idle turn to RAM, so only a similar one can overwrite it."""
        others = (other for other in self.seats if other is not seat and other.prompt)
        return [o for o in others if self.names_slots or are_alike(seat.prompt, o.prompt)]

    def _holds_up(self, rival: SeatState, newcomer: SeatState) -> bool:
        # In a shared context, two turns with gaps would sooner or later have them at the same time.
        both = rival.has_gaps and newcomer.has_gaps and not self.names_slots
        return rival.admitted and (rival.exposed or both)

    async def _names_a_free_slot(self, seat: SeatState) -> bool:
        """Where slots keep what they hold, a newcomer need not wait if it says where to go."""

        def all_are_placed() -> bool:
            return all(s.slot is not None or not s.exposed for s in self.seats if s.admitted)

        if not (self.names_slots and all_are_placed()):
            return False
        with suppress(Failure):
            idle = [slot for slot in await self._client.slots() if not slot["is_processing"]]
            last_used = {slot["id"]: slot.get("id_task", -1) for slot in idle}
            free = sorted(
                last_used.keys() - {s.slot for s in self.seats}, key=last_used.__getitem__
            )
            if free and all_are_placed():
                # As the server would, prefer the slot that has most of the prompt.
                alike = [
                    s for s in self.finished if s.slot in free and are_alike(seat.prompt, s.prompt)
                ]
                best = max(alike, key=lambda s: shared_length(seat.prompt, s.prompt), default=None)
                seat.slot = best.slot if best else free[0]
        return seat.slot is not None
