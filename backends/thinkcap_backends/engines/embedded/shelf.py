"""What `--cache-ram` holds: sequences that have left the context, and everyone's checkpoints."""

import math
from collections.abc import Collection, Iterable

from thinkcap_backends.engines.embedded.sequence import Sequence

_MOST_SEQUENCES = 256  # Each new prompt is compared with all of them.


class Shelf:
    """Makes room by dropping the conversation that was used longest ago."""

    def __init__(self, mebibytes: int | None, in_context: Collection[Sequence]) -> None:
        self.limit = math.inf if mebibytes is None else mebibytes << 20
        self.sequences: list[Sequence] = []
        self._in_context = in_context

    @property
    def size(self) -> int:
        """The bytes in use."""
        return self._size_with(self.sequences)

    def make_room(self, size: int, sparing: Sequence | None = None) -> bool:
        """Running turns' sequences stay. What cannot fit beside them pushes nothing out."""
        staying = [one for one in self.sequences if one.in_use or one is sparing]
        if self._size_with(staying) + size > self.limit:
            return False
        for sequence in [one for one in self.sequences if one not in staying]:
            if len(self.sequences) < _MOST_SEQUENCES and self.size + size <= self.limit:
                break
            self.sequences.remove(sequence)
        return True

    def _size_with(self, shelved: Iterable[Sequence]) -> int:
        # Conversations that began alike share their early checkpoints.
        owners = (*self._in_context, *shelved)
        states = (state for one in owners for state in (one.state, *one.checkpoints.values()))
        return sum({id(state): len(state) for state in states if state is not None}.values())
