"""Counts the context's cells, which llama.cpp does not report."""

from collections.abc import Iterable

from thinkcap_backends.engines.embedded.sequence import Sequence


class Cells:
    """A token takes one cell. A copy of a sequence takes none, since both use the same cells.

    The exception is a sliding window, of which each sequence has its own.
    """

    def __init__(self, window: int) -> None:
        self.used = 0
        self._window = window
        self._shared: dict[Sequence, dict[Sequence, int]] = {}
        """For each two sequences in the context, how many cells they have in common."""

    def add(self, sequence: Sequence, original: Sequence | None = None) -> None:
        inherited = self._shared[original] | {original: len(original.ids)} if original else {}
        self._shared[sequence] = inherited
        self.note_cut(sequence)

    def note_cut(self, sequence: Sequence) -> None:
        shared, most = self._shared[sequence], self._shareable(len(sequence.ids))
        for other, count in shared.items():
            shared[other] = self._shared[other][sequence] = min(count, most)
        self.used = self.taken_by(self._shared)

    def remove(self, sequence: Sequence) -> None:
        for other in self._shared.pop(sequence):
            del self._shared[other][sequence]
        self.used = self.taken_by(self._shared)

    def taken_by(self, sequences: Iterable[Sequence]) -> int:
        counted: list[Sequence] = []
        total = 0
        for sequence in sequences:
            total += len(sequence.ids) - self.shared(sequence, len(sequence.ids), counted)
            counted.append(sequence)
        return total

    def shared(self, sequence: Sequence, length: int, others: Iterable[Sequence]) -> int:
        """How many of the cells for its first `length` ids the others use too."""
        counts = self._shared.get(sequence, {}) | {sequence: length}
        most = max((counts.get(other, 0) for other in others), default=0)
        return min(most, self._shareable(length))

    def _shareable(self, length: int) -> int:
        return max(length - self._window, 0)
