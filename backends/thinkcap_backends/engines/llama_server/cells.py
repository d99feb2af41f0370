"""The cells of a context that all slots share, as they do on llama-server's default flags.

If the slots outgrow it, the server fails every one of them. Nobody knows ahead how long a turn will
be, so nothing is reserved. When the cells run low, one turn steps out and goes on later.
"""

import math
from collections.abc import Collection

from thinkcap_backends.engines.llama_server.state import SeatState, Stage

_MARGIN = 1 / 16  # It stays free for the tokens that are made while a turn steps out.
_FOR_A_START = 64


class Cells:
    """Says whether another turn fits, and which one has to make room."""

    def __init__(self, seats: Collection[SeatState]) -> None:
        self.size: int | None = None
        """None if each slot has a context of its own."""
        self._seats = seats

    def has_room_for(self, tokens: int) -> bool:
        return not self._seats or self._free(self._seats) >= tokens + _FOR_A_START

    def crowds_out(self, seat: SeatState) -> bool:
        """Whether this is the turn that has to step out now. Each asks for itself, at every token.

        Of the lowest priority, it is the one that has made the most since it was seated, so that
        turns take it in turns. If all have to stay, they may yet end before the context is full.
        """
        if seat.must_stay or self._free(self._seats) >= 0:  # Nearly every token ends here.
            return False
        present = [s for s in self._seats if s.stage is not Stage.WAITING and not s.steps_out]
        if len(present) < 2 or self._free(present) >= 0:
            return False
        able = (other for other in present if other.admitted and not other.must_stay)
        return seat is max(able, key=lambda other: (-other.priority, other.made))

    def _free(self, seats: Collection[SeatState]) -> float:
        if self.size is None:
            return math.inf
        return self.size * (1 - _MARGIN) - sum(seat.claim for seat in seats if not seat.steps_out)
