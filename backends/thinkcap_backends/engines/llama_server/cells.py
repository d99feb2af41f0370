"""The cells of a context that all slots share, as they do on llama-server's default flags.

If the slots outgrow it, the server fails every one of them. Nobody knows ahead how long a turn will
be, so nothing is reserved. When the cells run low, one turn steps out and goes on later.
"""

import math
from collections.abc import Collection

from thinkcap_backends.engines.llama_server.traffic import SeatState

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

    def relieve(self) -> None:
        """The longest reply frees the most cells. Those that would lose more than time go last."""
        if self._free(self._seats) >= 0:  # This runs for every token, and nearly always ends here.
            return
        # A turn that is still waiting to begin holds nothing on the server.
        present = [s for s in self._seats if (s.admitted or not s.prompt) and not s.steps_out]
        able = [seat for seat in present if seat.admitted]
        if len(present) > 1 and able and self._free(present) < 0:
            max(able, key=lambda seat: (not seat.should_stay, seat.made)).steps_out = True

    def _free(self, seats: Collection[SeatState]) -> float:
        if self.size is None:
            return math.inf
        used = sum(seat.cells - seat.borrowed for seat in seats if not seat.steps_out)
        return self.size * (1 - _MARGIN) - used
