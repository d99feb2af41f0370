"""Protects twins: turns that think the same, because they share a prompt and are greedy or seeded.

The server's cache in RAM drops a state that is the beginning of another, so a twin that is moved
there between two legs loses its thought. It stays in its slot only if no other request comes then.
"""

from collections.abc import Hashable

from thinkcap_backends.llama_server.lane import ARRIVAL_SECONDS, Lane
from thinkcap_backends.llama_server.pacing import LONGEST_LEG

_APART = 16  # tokens
_WORTH_WAITING = 8 * _APART
_REMEMBERED = 1024  # thoughts


class Twins:
    """Says when a newcomer has to wait, so that a twin is alone whenever it is between legs."""

    def __init__(self, *, rewinds: bool) -> None:
        self._rewinds = rewinds
        self._lengths: dict[Hashable, int] = {}
        """How far finished turns took each thought. The oldest comes first."""

    def remember(self, finished: Lane) -> None:
        # A model that can go back continues from a longer thought as well as from its own.
        if finished.thought is None or self._rewinds:
            return
        length = min(finished.aim, finished.held - len(finished.prompt))
        self._lengths[finished.thought] = max(length, self._lengths.pop(finished.thought, 0))
        if len(self._lengths) > _REMEMBERED:
            del self._lengths[next(iter(self._lengths))]

    def would_meet(self, newcomer: Lane, other: Lane, pace: float) -> bool:
        """Whether the other's leg would end near the start or the end of the newcomer's first."""
        same = newcomer.thought is not None and newcomer.thought == other.thought
        repeats = self._is_overshadowed(newcomer) or self._is_overshadowed(other)
        # A short leg is quicker to read again than to keep apart from all others.
        if not (same or (repeats and min(newcomer.aim, other.limit) > _WORTH_WAITING)):
            return False
        gap = min(other.left, abs(min(newcomer.aim, LONGEST_LEG) - other.left))
        return not other.running or gap <= _APART or gap * pace <= 2 * ARRIVAL_SECONDS

    def _is_overshadowed(self, lane: Lane) -> bool:
        """By a finished twin that thought further, and may still be in RAM."""
        return lane.aim < self._lengths.get(lane.thought, 0)
