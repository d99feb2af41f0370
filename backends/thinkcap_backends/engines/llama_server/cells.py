"""The cells of a context that all slots share, as they do on llama-server's default flags.

If the slots outgrow it, the server fails every one of them. Nobody knows ahead how long a turn will
be, so nothing is reserved. When the cells run low, one turn steps out and goes on later.
"""

from collections.abc import Collection

from thinkcap_backends.engines.llama_server.traffic import SeatState

_MARGIN = 16  # A sixteenth stays free, for the tokens that are made while a turn steps out.
_FOR_A_START = 64


class Cells:
    """Says whether another turn fits, and which one has to make room."""

    def __init__(self, seats: Collection[SeatState]) -> None:
        self.size: int | None = None
        """None if each slot has a context of its own."""
        self._seats = seats

    def admit(self, tokens: int) -> bool:
        return not self._seats or self._free() >= tokens + _FOR_A_START

    def relieve(self) -> None:
        """The longest reply frees the most. One under a grammar would lose it, so it goes last."""
        if self._free() >= 0:
            return
        staying = [seat for seat in self._seats if not seat.steps_out]
        if len(staying) > 1:
            able = (seat for seat in staying if seat.admitted)
            if seat := max(able, key=lambda s: (not s.constrained, s.made), default=None):
                seat.steps_out = True

    def _free(self) -> float:
        if self.size is None:
            return float("inf")
        used = sum(seat.cells for seat in self._seats if not seat.steps_out)
        return self.size - self.size // _MARGIN - used
