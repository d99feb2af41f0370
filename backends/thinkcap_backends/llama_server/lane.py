"""Where one turn stands on a llama-server, as far as the other turns need to know."""

import math
from array import array
from bisect import bisect_left
from collections.abc import Sequence

from thinkcap_backends.slots import Ticket

ARRIVAL_SECONDS = 0.05
"""The time allowed for a request to reach the server."""


class Lane:
    """One turn's hold on a slot, which the server sees as idle between two legs."""

    def __init__(self, ticket: Ticket, prompt: Sequence[int], key: int) -> None:
        self.ticket = ticket
        self.prompt = array("i", prompt)
        self.key = key
        self.slot: int | None = None
        """Known from the end of its first leg."""
        self.held = 0
        """How many ids its slot held when its last leg ended."""
        self.rivals: set[Lane] = set()
        """Turns whose prompt is so like this one that the server may mix up their slots."""
        self.greedy = False
        """The same prompt would give the same thought."""
        self.limit = self.left = 0
        """The tokens that its latest leg asked for, and how many of them are still to come."""
        self.open_ended = False
        """Its latest leg may end at any moment, as an answer does."""
        self.running = self.starting = False
        self.sent_at = self.ended_at = self.crossed_at = self.rival_ended_at = -math.inf
        """When its leg was sent and ended, another turn's started, and a rival's ended."""

    @property
    def launched(self) -> bool:
        return self.sent_at > -math.inf

    @property
    def exposed(self) -> bool:
        """Whether a request that is sent now may find this turn's slot idle."""
        on_its_way_back = self.starting and self.held > 0
        return self.launched and (on_its_way_back or not self.ticket.busy)


def shared_length(one: "array[int]", other: "array[int]") -> int:
    """How many ids two prompts begin with in common."""
    lengths = range(1, min(len(one), len(other)) + 1)
    first, second = one.tobytes(), memoryview(other)
    return bisect_left(lengths, True, key=lambda length: not first.startswith(second[:length]))
