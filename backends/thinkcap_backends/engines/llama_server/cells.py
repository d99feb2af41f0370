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

    def admit(self, tokens: int) -> bool:
        return not self._seats or self._free(self._seats) >= tokens + _FOR_A_START

    def crowds_out(self, seat: SeatState) -> bool:
        """Whether this is the turn that has to step out now. Each asks for itself, at every token.

        The longest reply frees the most cells. Those that would lose more than time go last.
        """
        if self._free(self._seats) >= 0:
            return False
        present = [s for s in self._seats if s.stage is not Stage.WAITING and not s.steps_out]
        if len(present) < 2 or self._free(present) >= 0:
            return False
        able = (other for other in present if other.admitted)
        return seat is max(able, key=lambda other: (not other.should_stay, other.made))

    def _free(self, seats: Collection[SeatState]) -> float:
        if self.size is None:
            return math.inf
        used = sum(seat.cells - seat.borrowed for seat in seats if not seat.steps_out)
        return self.size * (1 - _MARGIN) - used
