"""A context made of lists, which holds the scheduler to llama.cpp's rules with no model at all."""

from dataclasses import dataclass

BYTES_PER_TOKEN = 1 << 14


@dataclass(eq=False)
class Cell:
    token: int


@dataclass
class Saved:
    tokens: list

    def __len__(self):
        return len(self.tokens) * BYTES_PER_TOKEN


class ListMemory:
    """Stands in for `ContextMemory`. With `forgets`, only a partial state lets it go back."""

    window = 0

    def __init__(self, cells, sequences, forgets):
        self.cells, self.sequences, self.forgets = cells, sequences, forgets
        self._held = [[] for _ in range(sequences)]
        self._has_seen = [[] for _ in range(sequences)]

    @property
    def used(self):
        return len({cell for held in self._held for cell in held})

    def tokens(self, seq_id):
        tokens = [cell.token for cell in self._held[seq_id]]
        assert not self.forgets or tokens == self._has_seen[seq_id]
        return tokens

    def decode(self, seq_id, tokens):
        self._held[seq_id] += map(Cell, tokens)
        self._has_seen[seq_id] = self._has_seen[seq_id] + tokens
        assert self.used <= self.cells

    def shortest(self, seq_id, length, *, saved=False):
        return length * self.forgets

    def cut(self, seq_id, length):
        if self.forgets and 0 < length < len(self._has_seen[seq_id]):
            return False
        del self._held[seq_id][length:]
        self._has_seen[seq_id] = self._has_seen[seq_id][:length]
        return True

    def share(self, original, seq_id):
        assert not self._held[seq_id]
        self._held[seq_id] = self._held[original].copy()
        self._has_seen[seq_id] = self._has_seen[original]

    def size(self, seq_id, *, partial):
        return len(self._held[seq_id]) * BYTES_PER_TOKEN

    def save(self, seq_id, size, *, partial):
        return Saved(self.tokens(seq_id))

    def restore(self, seq_id, state, *, partial):
        if not partial:
            assert not self._held[seq_id]
            self.decode(seq_id, state.tokens)
        self._has_seen[seq_id] = state.tokens
        return True
