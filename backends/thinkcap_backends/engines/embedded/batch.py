"""One call of llama.cpp's decoder, for tokens of several sequences."""

import ctypes

from thinkcap_backends.engines.embedded.model import LoadedModel, llama
from thinkcap_backends.engines.embedded.options import BATCH
from thinkcap_backends.errors import EngineError


class Batch:
    """It is filled with `add`, and is empty again after `decode`."""

    def __init__(self, model: LoadedModel) -> None:
        self._context = model.context
        self._size = 0
        self._tokens, self._positions, self._seq_ids, counts = (
            (ctypes.c_int32 * BATCH)() for _ in range(4)
        )
        counts[:] = [1] * BATCH
        self._wants_logits = (ctypes.c_int8 * BATCH)()
        cells = (ctypes.c_int32.from_buffer(self._seq_ids, 4 * row) for row in range(BATCH))
        pointers = (ctypes.POINTER(ctypes.c_int32) * BATCH)(*map(ctypes.pointer, cells))
        self._batch = llama.llama_batch(
            token=self._tokens,
            pos=self._positions,
            n_seq_id=counts,
            seq_id=pointers,
            logits=self._wants_logits,
        )

    def add(self, seq_id: int, start: int, ids: list[int], *, wants_logits: bool) -> int:
        """`start` is the position of the first id. Return the row of the last."""
        row = self._size
        for position, token in enumerate(ids, start):
            self._tokens[row], self._positions[row] = token, position
            self._seq_ids[row], self._wants_logits[row] = seq_id, False
            row += 1
        self._size, self._wants_logits[row - 1] = row, wants_logits
        return row - 1

    def decode(self) -> None:
        self._batch.n_tokens, self._size = (size := self._size), 0
        if size and (status := llama.llama_decode(self._context, self._batch)):
            raise EngineError(f"the embedded engine could not decode (status {status})")
