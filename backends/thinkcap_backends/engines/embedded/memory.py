"""What the model's context holds, and llama.cpp's functions to copy it and to go back in it."""

import ctypes
from typing import Any

import numpy as np

from thinkcap_backends.engines.embedded.model import LoadedModel, llama

State = np.ndarray[Any, np.dtype[np.uint8]]

_WHOLE, _PARTIAL = 0, 1  # llama_state_seq_flags
_BYTES = ctypes.POINTER(ctypes.c_uint8)


class ContextMemory:
    """The context's one sequence.

    Attention layers keep an entry for each token, so they can be cut back to any length. Recurrent
    and sliding-window layers forget the past. A partial state is a copy of those layers alone.
    """

    def __init__(self, model: LoadedModel) -> None:
        self._context = model.context
        self._handle = llama.llama_get_memory(model.context)
        self._window: int = llama.llama_model_n_swa(model.handle)
        self._recurrent: bool = llama.llama_model_is_recurrent(
            model.handle
        ) or llama.llama_model_is_hybrid(model.handle)
        self.forgets = self._recurrent or self._window > 0

    def shortest(self, length: int, *, copied: bool = False) -> int:
        """How far its `length` tokens can be cut back, here or once they have been copied."""
        if self._recurrent:
            return length
        if not self._window:
            return 0
        oldest: int = llama.llama_memory_seq_pos_min(self._handle, 0)
        if copied:  # a copy leaves out whatever has left the window
            oldest = max(oldest, length - self._window)
        return min(oldest + self._window - 1, length) if oldest > 0 else 0

    def cut(self, length: int) -> bool:
        return bool(llama.llama_memory_seq_rm(self._handle, 0, length, -1))

    def clear(self) -> None:
        llama.llama_memory_clear(self._handle, False)

    def size(self, *, partial: bool) -> int:
        return int(llama.llama_state_seq_get_size_ext(self._context, 0, _flags(partial)))

    def copy(self, size: int, *, partial: bool) -> State | None:
        try:
            state = np.empty(size, np.uint8)
        except MemoryError:
            return None
        copied = llama.llama_state_seq_get_data_ext(
            self._context, state.ctypes.data_as(_BYTES), size, 0, _flags(partial)
        )
        return state if copied == size else None

    def restore(self, state: State, *, partial: bool) -> bool:
        restored: int = llama.llama_state_seq_set_data_ext(
            self._context, state.ctypes.data_as(_BYTES), len(state), 0, _flags(partial)
        )
        return restored == len(state)


def _flags(partial: bool) -> int:
    return _PARTIAL if partial else _WHOLE
