"""Where one turn stands on a llama-server, as far as the other turns need to know."""

import math
import time
from array import array
from collections.abc import Hashable, Sequence

from thinkcap_backends.leg import Json
from thinkcap_backends.llama_server.likeness import attracts, shared_length
from thinkcap_backends.slots import Ticket

ARRIVAL_SECONDS = 0.05
"""The time allowed for a request to reach the server."""
_A_FEW_STEPS = 64
_SHORT_ANSWER = 16  # tokens
_LEAST_SHARED = 32  # ids; a mix-up over fewer costs less than avoiding it


class Lane:
    """One turn's hold on a slot, which the server sees as idle between two legs."""

    def __init__(self, ticket: Ticket, prompt: Sequence[int], key: int) -> None:
        self.ticket = ticket
        self.prompt = array("i", prompt)
        """Empty for a request that is passed through, which cannot be told its slot."""
        self.key = key
        self.slot: int | None = None
        """Known from the end of its first leg."""
        self.held = 0
        """How many ids its slot held when its last leg ended."""
        self.fork = 0
        """Where its last message begins, if its slot has a checkpoint there."""
        self.final_ids = array("i")
        """Once it has left: those ids and its last token. Empty if they are in doubt."""
        self.adapters: Json = {}
        """The fields that chose its weights, without which the server would not find its state."""
        self.rivals: set[Lane] = set()
        """Turns whose prompt is so like this one that the server may mix up their slots."""
        self.thought: Hashable | None = None
        """The same for turns that will think the same, and None where that is left to chance."""
        self.aim = 0
        """How many tokens it may make before a cut."""
        self.limit = self.left = 0
        """The tokens that its latest leg asked for, and how many of them are still to come."""
        self.open_ended = False
        """Its latest leg may end at any moment, as an answer does."""
        self.ends_soon = False
        """It is expected to, so its slot never counts as occupied."""
        self.running = self.starting = False
        self.arrived = False
        """Its latest leg has been seen in `/slots`."""
        self.sent_at = self.started_at = self.ended_at = -math.inf
        """When its latest leg was sent, was seen to start, and ended."""
        self.busy_until = -math.inf
        """By the server's own timings, that leg cannot have ended before this."""
        self.crossed_at = -math.inf
        """When another turn's leg last started."""

    def is_like(self, other: "Lane") -> bool:
        shared = shared_length(self.prompt, other.prompt)
        similar = attracts(shared, min(len(self.prompt), len(other.prompt)))
        return self.key == other.key or (similar and shared >= _LEAST_SHARED)

    def may_end_like(self, finished: "Lane") -> bool:
        """Whether its answer is no longer yet than that turn's short one, as in a batch of labels.

        This counts tokens, because the steps of a full batch are too slow to go by the clock.
        """
        answering = self.open_ended and self.held > 0 and finished.open_ended
        return answering and self.made <= finished.made <= _SHORT_ANSWER

    @property
    def made(self) -> int:
        """By its latest leg, as far as that was streamed."""
        return self.limit - self.left

    @property
    def launched(self) -> bool:
        return self.sent_at > -math.inf

    @property
    def exposed(self) -> bool:
        """Whether a request that is sent now may find this turn's slot idle."""
        on_its_way_back = self.starting and self.held > 0
        return self.launched and (on_its_way_back or not (self.ticket.busy or self.just_begun))

    @property
    def just_begun(self) -> bool:
        """Most of a long leg is still to come, which is time enough even on a tiny model."""
        long_way = self.left > max(self.limit // 2, _A_FEW_STEPS)
        return self.running and long_way and not self.ends_soon

    @property
    def on_its_way(self) -> bool:
        """Its request has been sent, and may not have reached the server yet."""
        unseen = self.starting and not self.arrived
        return unseen and time.monotonic() - self.sent_at < ARRIVAL_SECONDS

    @property
    def about_to_end(self) -> bool:
        """An answer that has only just begun may be a very short one."""
        young = self.starting or time.monotonic() - self.started_at < ARRIVAL_SECONDS
        return self.running and ((self.open_ended and young) or not self.ticket.busy)

    @property
    def about_to_be_idle(self) -> bool:
        """False for a leg that has only just begun, so that others can still start with it."""
        just_joined = self.starting and not self.held
        near = self.about_to_end and (self.open_ended or not self.just_begun)
        return self.launched and not just_joined and (near or not self.running)
