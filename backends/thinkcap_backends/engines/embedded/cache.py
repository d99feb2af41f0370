"""Moves sequences between the context and RAM, and finds the best start for a prompt."""

from typing import TYPE_CHECKING, NamedTuple

from thinkcap_backends.engines.embedded import checkpoints
from thinkcap_backends.engines.embedded.cells import Cells
from thinkcap_backends.engines.embedded.sequence import Sequence, common_length
from thinkcap_backends.engines.embedded.shelf import Shelf
from thinkcap_backends.media import Placed

if TYPE_CHECKING:
    from thinkcap_backends.engines.embedded.memory import ContextMemory


class Start(NamedTuple):
    """A sequence to go on from. It has `shared` ids of the prompt, and can go back to `length`."""

    sequence: Sequence
    shared: int = 0
    length: int = 0


class Cache:
    """Knows which ids the context holds, and which it can be brought back to without reading."""

    def __init__(self, memory: "ContextMemory", mebibytes: int | None) -> None:
        self.capacity = memory.cells
        self.cells = Cells(memory.window)
        self.in_context: list[Sequence] = []
        """The one that was used longest ago comes first."""
        self.shelf = Shelf(mebibytes, self.in_context)
        self.needs_checkpoints = memory.forgets and self.shelf.limit > 0
        self._memory = memory

    def best_start(
        self, ids: list[int], media: tuple[Placed, ...], own: Sequence, room: int
    ) -> Start:
        """Another's sequence comes back from RAM whole, so it has to fit in `room` cells."""
        for one in self.in_context:
            one.shortest = self._shortest(one)
        shelved = (one for one in self.shelf.sequences if len(one.ids) <= room)
        starts = [Start(Sequence(own.salt))]
        # Of equals the first wins: the turn's own, one that is in the context, and the latest.
        for one in (own, *reversed([*shelved, *self.in_context])):
            if one.salt == own.salt:
                shared = common_length(one.ids, ids, media)
                starts.append(Start(one, shared, one.reusable(shared)))
        return max(starts, key=lambda start: start.length)

    def can_take(self, start: Start) -> bool:
        """Whether `take` has a sequence id and the cells that it needs at once."""
        original = start.sequence
        if original.seq_id is not None and not _has_to_stay(start):
            return True
        is_shared = original.seq_id is not None
        cells = min(start.length, self._memory.window) if is_shared else len(original.ids)
        has_an_id = len(self.in_context) < self._memory.sequences
        return has_an_id and self.cells.used + cells <= self.capacity

    def take(self, start: Start) -> Sequence:
        """A sequence in the context, for a turn to own. It holds less only if a copy failed."""
        original, stays = start.sequence, _has_to_stay(start)
        shares = stays and original.seq_id is not None
        sequence = original.branch() if stays else original
        if original.seq_id is None:
            self._bring_in(sequence, original)
        elif shares:
            self._memory.share(original.seq_id, self._give_an_id(sequence))
            self.cells.add(sequence, original)
        sequence.in_use = True
        if not (self._cut_back(sequence, start.length) and (not shares or self._detach(sequence))):
            self._clear(sequence)
        return sequence

    def extend(self, sequence: Sequence, ids: list[int]) -> None:
        """Note that the context has read these."""
        sequence.ids += ids
        self.cells.used += len(ids)

    def checkpoint(self, sequence: Sequence) -> None:
        kept, seq_id = sequence.checkpoints, _seq_id(sequence)
        size = self._memory.size(seq_id, partial=True)
        if size > self.shelf.limit:
            return
        while len(kept) >= checkpoints.MOST or not self.shelf.make_room(size):
            if not kept:
                return
            del kept[checkpoints.least_useful(kept)]
        if (state := self._memory.save(seq_id, size, partial=True)) is not None:
            kept[len(sequence.ids)] = state

    def release(self, sequence: Sequence) -> None:
        """Its turn is over. It stays where it is until the room is needed."""
        sequence.in_use = False
        if not sequence.ids:
            self.forget(sequence)
        elif sequence.seq_id is not None:
            self.in_context.remove(sequence)
            self.in_context.append(sequence)

    def set_aside(self, sequence: Sequence, sparing: Sequence | None = None) -> None:
        """Move it to RAM, or forget it if it does not fit there beside `sparing`."""
        memory, seq_id = self._memory, _seq_id(sequence)
        size = memory.size(seq_id, partial=False)
        if sequence.ids and self.shelf.make_room(size, sparing):
            sequence.shortest = self._shortest(sequence, saved=True)
            sequence.state = memory.save(seq_id, size, partial=False)
        if sequence.state is None:
            self.forget(sequence)
        else:
            self._take_out(sequence)
            self.shelf.sequences.append(sequence)

    def forget(self, sequence: Sequence) -> None:
        if sequence.seq_id is not None:
            self._take_out(sequence)
        elif sequence in self.shelf.sequences:
            self.shelf.sequences.remove(sequence)
        sequence.cut(0)
        sequence.state = None

    def _give_an_id(self, sequence: Sequence) -> int:
        taken = {one.seq_id for one in self.in_context}
        sequence.seq_id = next(n for n in range(self._memory.sequences) if n not in taken)
        self.in_context.append(sequence)
        return sequence.seq_id

    def _take_out(self, sequence: Sequence) -> None:
        self._memory.cut(_seq_id(sequence), 0)
        self.in_context.remove(sequence)
        self.cells.remove(sequence)
        sequence.seq_id = None

    def _bring_in(self, sequence: Sequence, original: Sequence) -> None:
        state, seq_id = original.state, self._give_an_id(sequence)
        self.cells.add(sequence)
        if state is None:
            return
        self.shelf.sequences.remove(original)
        if sequence is not original:  # It has just been of use, so it will be the last to go.
            self.shelf.sequences.append(original)
        sequence.state = None
        if not self._memory.restore(seq_id, state, partial=False):
            self._clear(sequence)

    def _cut_back(self, sequence: Sequence, length: int) -> bool:
        memory, seq_id, held = self._memory, _seq_id(sequence), len(sequence.ids)
        if length >= held:
            return True
        if length < self._shortest(sequence):
            state = sequence.checkpoints.get(length)
            if state is None or not memory.restore(seq_id, state, partial=True):
                return False
        sequence.cut(length)
        self.cells.note_cut(sequence)
        return memory.cut(seq_id, sequence.position(length))

    def _shortest(self, sequence: Sequence, *, saved: bool = False) -> int:
        """The memory counts in positions. Each that was skipped may lie before that place."""
        length, end = len(sequence.ids), sequence.position(len(sequence.ids))
        position = self._memory.shortest(_seq_id(sequence), end, saved=saved)
        return position and position + length - end

    def _detach(self, sequence: Sequence) -> bool:
        """Give a copy a sliding window of its own.

        llama.cpp reuses the cells that have left a window only if a single sequence holds them, so
        two that shared theirs would soon fill the small cache of those layers.
        """
        memory, seq_id = self._memory, _seq_id(sequence)
        if not memory.window:
            return True
        state = memory.save(seq_id, memory.size(seq_id, partial=True), partial=True)
        return state is not None and memory.restore(seq_id, state, partial=True)

    def _clear(self, sequence: Sequence) -> None:
        self._memory.cut(_seq_id(sequence), 0)
        sequence.cut(0)
        self.cells.note_cut(sequence)


def _has_to_stay(start: Start) -> bool:
    """Whether the original is still wanted, so that the newcomer gets a copy."""
    original = start.sequence
    return bool(original.ids) and (original.in_use or original.is_worth_keeping(start.shared))


def _seq_id(sequence: Sequence) -> int:
    assert sequence.seq_id is not None
    return sequence.seq_id
