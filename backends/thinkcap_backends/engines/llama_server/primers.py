"""Leaves the checkpoints that llama-server's chat route would, and that a prompt of ids does not.

That route leaves one where a user's message begins, at a branch point. An edit, or another chat
with the same system prompt, goes back to it. A primer is a request that ends just past the branch
point. It leaves the same checkpoint, and the real prompt reads on from there, so it costs no token.
"""

from collections.abc import Collection, Sequence

from thinkcap_backends.engines.llama_server.checkpoints import BEFORE_THE_END, Checkpoints
from thinkcap_backends.engines.llama_server.likeness import are_alike, is_fetched, shared_length
from thinkcap_backends.engines.llama_server.state import SeatState
from thinkcap_backends.engines.llama_server.traffic import Traffic

_SPACING = 8192  # of the chat route's checkpoints at earlier messages


class Primers:
    """Says which of them a prompt needs on one server."""

    def __init__(self, checkpoints: Checkpoints, traffic: Traffic, ends: Collection[int]) -> None:
        """`ends` are the tokens that end a turn."""
        self.counts_on_ram = True
        """Until a checkpoint that should have come back from the server's RAM has not."""
        self._checkpoints = checkpoints
        self._traffic = traffic
        self._ends = ends

    def lengths(self, seat: SeatState, branch_points: Sequence[int]) -> list[int]:
        """A primer makes the server drop whatever it has cached beyond it.

        So there is none before a place that is known to be cached, or that may be.
        """
        ids = seat.prompt
        branch_points = [
            branch_point
            for branch_point in branch_points
            if branch_point + 2 * BEFORE_THE_END < len(ids)
        ]
        if not branch_points or self._inherits(seat, branch_points[-1]):
            return []
        latest = max(self._checkpoints.along(ids), default=0)
        if not latest and not self._checkpoints.complete:
            answered = sum(token in self._ends for token in ids[branch_points[-1] :]) > 1
            branch_points = [] if answered else branch_points[-1:]
        lengths = []
        for branch_point in branch_points:
            due = (
                branch_point == branch_points[-1] or not latest or branch_point > latest + _SPACING
            )
            if due and branch_point + BEFORE_THE_END >= latest:
                lengths.append(branch_point + BEFORE_THE_END)
                latest = branch_point
        return lengths

    def _inherits(self, seat: SeatState, branch_point: int) -> bool:
        """Whether it will go on from the turn that has just ended, which has that checkpoint."""
        last = next(iter(self._traffic.finished), None)
        if not (last and last.branch_point == branch_point and are_alike(seat.prompt, last.prompt)):
            return False
        shared = shared_length(seat.prompt, last.prompt)
        others = [other for other in self._traffic.seats if other is not seat]
        if not others:  # It is an edit, and a sliding window may still reach back to that.
            return shared > branch_point + BEFORE_THE_END
        # In a burst, primers would leave slots idle. Each turn needs a state of its own, though.
        enough = self._checkpoints.copies(seat.prompt, branch_point) > len(others)
        return (
            self.counts_on_ram
            and enough
            and shared >= branch_point
            and is_fetched(branch_point, last.cells)
        )
