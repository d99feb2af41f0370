"""Follows the checkpoints that llama-server leaves for a hybrid or sliding-window model.

Such a model can go back only to a checkpoint, and a prompt of ids gets them only near its end.
"""

import zlib
from array import array
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence

KEPT = 31
"""By each slot. With one more, the server drops the oldest but the first."""
BEFORE_THE_END = 4
_A_BATCH_BEFORE_THE_END = 516
_REMEMBERED = 2048


class Checkpoints:
    """The prefixes at which we have seen one server leave a checkpoint, in any of its slots."""

    def __init__(self, *, complete: bool) -> None:
        self.complete = complete
        """The server has cached nothing that we have not seen."""
        self._known: OrderedDict[tuple[int, int], int] = OrderedDict()
        """How often each was made afresh, and so how many of the server's states have it."""

    def along(self, ids: Sequence[int]) -> list[int]:
        """The places in `ids` that have one."""
        places = {place for place, _ in self._known if place < len(ids)}
        found = [key for key in _prefixes(ids, places) if key in self._known]
        for key in found:
            self._known.move_to_end(key)
        return [place for place, _ in found]

    def copies(self, ids: Sequence[int], place: int) -> int:
        return self._known.get(next(_prefixes(ids, [place])), 0)

    def note(self, ids: Sequence[int], reused: int) -> int:
        """Record those that reading `ids` has left, and return how many they are."""
        distances = (_A_BATCH_BEFORE_THE_END, BEFORE_THE_END)
        places = {max(reused, len(ids) - distance) for distance in distances} - {0}
        for key in _prefixes(ids, places):
            self._known[key] = self._known.get(key, 0) + (key[0] > reused)
        while len(self._known) > _REMEMBERED:
            self._known.popitem(last=False)
        return len(places)


def _prefixes(ids: Sequence[int], places: Iterable[int]) -> Iterator[tuple[int, int]]:
    """Each place with a checksum of all that comes before it."""
    checksum = start = 0
    for place in sorted(places):
        checksum = zlib.crc32(array("i", ids[start:place]), checksum)
        yield (start := place), checksum
