"""Follows the checkpoints that llama-server leaves for a hybrid or sliding-window model.

Such a model can go back only to a checkpoint. The chat route leaves one where a user's message
begins, but a prompt of ids gets them only near its end. So a short request that ends just after
that place, a primer, leaves the same one, and the real prompt then reads on from there.
"""

import zlib
from array import array
from collections import OrderedDict
from collections.abc import Collection, Iterable, Iterator, Sequence

KEPT = 31
"""By each slot. With one more, the server drops the oldest but the first."""
BEFORE_THE_END = 4
_A_BATCH_BEFORE_THE_END = 516
_SPACING = 8192  # of the chat route's checkpoints at earlier messages
_REMEMBERED = 2048


class Checkpoints:
    """The prefixes at which we have seen one server leave a checkpoint, in any of its slots."""

    def __init__(self, *, complete: bool) -> None:
        """`complete` says that the server has cached nothing that we have not seen."""
        self._complete = complete
        self._known: OrderedDict[tuple[int, int], None] = OrderedDict()

    def along(self, ids: Sequence[int]) -> list[int]:
        """The places in `ids` that have one."""
        places = {place for place, _ in self._known if place < len(ids)}
        found = [key for key in _prefixes(ids, places) if key in self._known]
        for key in found:
            self._known.move_to_end(key)
        return [place for place, _ in found]

    def note(self, ids: Sequence[int], reused: int) -> int:
        """Record those that reading `ids` has left, and return how many they are."""
        distances = (_A_BATCH_BEFORE_THE_END, BEFORE_THE_END)
        places = {max(reused, len(ids) - distance) for distance in distances} - {0}
        self._known.update(dict.fromkeys(_prefixes(ids, places)))
        while len(self._known) > _REMEMBERED:
            self._known.popitem(last=False)
        return len(places)

    def primers(self, ids: Sequence[int], forks: Sequence[int], ends: Collection[int]) -> list[int]:
        """The lengths of the primers for a prompt. `ends` are the tokens that end a turn.

        A primer makes the server drop whatever it has cached beyond it, so there is none before a
        place that is known to be cached, or that may be.
        """
        forks = [fork for fork in forks if fork + 2 * BEFORE_THE_END < len(ids)]
        latest = max(self.along(ids), default=0) if forks else 0
        if forks and not latest and not self._complete:
            answered = sum(token in ends for token in ids[forks[-1] :]) > 1
            forks = [] if answered else forks[-1:]
        lengths = []
        for fork in forks:
            due = fork == forks[-1] or not latest or fork > latest + _SPACING
            if due and fork + BEFORE_THE_END >= latest:
                lengths.append(fork + BEFORE_THE_END)
                latest = fork
        return lengths


def _prefixes(ids: Sequence[int], places: Iterable[int]) -> Iterator[tuple[int, int]]:
    """Each place with a checksum of all that comes before it."""
    checksum = start = 0
    for place in sorted(places):
        checksum = zlib.crc32(array("i", ids[start:place]), checksum)
        yield (start := place), checksum
