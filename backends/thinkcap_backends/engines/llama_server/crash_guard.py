"""An old build aborts if a hybrid model's prompt is just what its slot holds.

A primer with another last token prevents that, since it makes the slot go back to a checkpoint.
"""

from collections.abc import Sequence

from thinkcap_backends.engines.llama_server.state import SeatState, Stage
from thinkcap_backends.leg import Leg


class CrashGuard:
    """Says which legs need such a primer. A needless one costs only a few tokens."""

    def __init__(self) -> None:
        self._bare_prompts: set[int] = set()
        """The lengths of prompts that a slot was left holding with nothing after them."""

    def note_departure(self, seat: SeatState) -> None:
        if seat.limit == 1 or seat.cached == len(seat.prompt):
            self._bare_prompts.add(seat.cached)

    def primers(self, seat: SeatState, leg: Leg) -> list[Sequence[int]]:
        length, last = len(leg.ids), leg.ids[-1]
        is_bare = length == seat.cached if seat.cached else length in self._bare_prompts
        may_be_held = is_bare or leg.resumes or seat.stage is Stage.HUNG_UP
        return [[*leg.ids[:-1], last - 1 if last else 1]] if may_be_held else []
