"""An old build aborts if a hybrid model's prompt is just what its slot holds.

A primer with another last token prevents that, since it makes the slot go back to a checkpoint.
"""

from collections import deque
from collections.abc import Sequence

from thinkcap_backends.engines.llama_server.state import SeatState, Stage
from thinkcap_backends.leg import Leg


class CrashGuard:
    """Says which legs need such a primer."""

    def __init__(self, slots: int) -> None:
        self._bare_prompts: deque[int] = deque(maxlen=4 * slots)
        """The lengths of prompts that a slot was left holding with nothing after them."""

    def note_departure(self, seat: SeatState) -> None:
        if seat.limit == 1 or seat.cached == len(seat.prompt):
            self._bare_prompts.append(seat.cached)

    def primers(self, seat: SeatState, leg: Leg) -> list[Sequence[int]]:
        length, last = len(leg.ids), leg.ids[-1]
        if is_bare := not seat.cached and length in self._bare_prompts:
            self._bare_prompts.remove(length)
        may_be_held = is_bare or leg.resumes or seat.stage is Stage.HUNG_UP or length == seat.cached
        return [[*leg.ids[:-1], last - 1 if last else 1]] if may_be_held else []
