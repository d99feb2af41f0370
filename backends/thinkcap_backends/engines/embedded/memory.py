"""llama.cpp's functions to copy a sequence of the context, and to go back in it."""

import ctypes

import numpy as np

from thinkcap_backends.engines.embedded.model import LoadedModel, llama
from thinkcap_backends.engines.embedded.sequence import State

_WHOLE, _PARTIAL = 0, 1  # llama_state_seq_flags
_BYTES = ctypes.POINTER(ctypes.c_uint8)


class ContextMemory:
    """The context's sequences, by their ids.

    Attention layers keep an entry for each token, so they can be cut back to any length. Recurrent
    and sliding-window layers forget the past. A partial state is a copy of those layers alone.
    """

    def __init__(self, model: LoadedModel) -> None:
        self._context = model.context
        self._handle = llama.llama_get_memory(model.context)
        self._recurrent: bool = llama.llama_model_is_recurrent(
            model.handle
        ) or llama.llama_model_is_hybrid(model.handle)
        self.cells: int = llama.llama_n_ctx(model.context)
        self.sequences: int = llama.llama_n_seq_max(model.context)
        self.window: int = llama.llama_model_n_swa(model.handle)
        self.forgets = self._recurrent or self.window > 0

    def shortest(self, seq_id: int, length: int, *, saved: bool = False) -> int:
        """How far its `length` tokens can be cut back, here or once they have been saved."""
        if self._recurrent:
            return length
        if not self.window:
            return 0
        oldest: int = llama.llama_memory_seq_pos_min(self._handle, seq_id)
        if saved:  # A state leaves out whatever has left the window.
            oldest = max(oldest, length - self.window)
        return min(oldest + self.window - 1, length) if oldest > 0 else 0

    def cut(self, seq_id: int, length: int) -> bool:
        return bool(llama.llama_memory_seq_rm(self._handle, seq_id, length, -1))

    def share(self, original: int, seq_id: int) -> None:
        llama.llama_memory_seq_cp(self._handle, original, seq_id, -1, -1)

    def size(self, seq_id: int, *, partial: bool) -> int:
        return int(llama.llama_state_seq_get_size_ext(self._context, seq_id, _flags(partial)))

    def save(self, seq_id: int, size: int, *, partial: bool) -> State | None:
        try:
            state = np.empty(size, np.uint8)
        except MemoryError:
            return None
        copied = llama.llama_state_seq_get_data_ext(
            self._context, state.ctypes.data_as(_BYTES), size, seq_id, _flags(partial)
        )
        return state if copied == size else None

    def restore(self, seq_id: int, state: State, *, partial: bool) -> bool:
        restored: int = llama.llama_state_seq_set_data_ext(
            self._context, state.ctypes.data_as(_BYTES), len(state), seq_id, _flags(partial)
        )
        return restored == len(state)


def _flags(partial: bool) -> int:
    return _PARTIAL if partial else _WHOLE
