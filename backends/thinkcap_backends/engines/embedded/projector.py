"""The model's projector, which turns images and sounds into what the model reads."""

import base64
import ctypes
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from typing import Any

from thinkcap_backends.engines.embedded.options import BATCH
from thinkcap_backends.errors import EngineError, Rejected, SetupError


class Projector:
    """`measure` may be called from any thread, and `read` only from the one that decodes."""

    def __init__(self, path: str, model: Any, threads: int, on_a_gpu: bool, log: Any) -> None:
        try:
            mtmd: Any = import_module("llama_cpp.mtmd_cpp")
        except (OSError, RuntimeError) as error:
            raise SetupError(
                "llama-cpp-python was built without mtmd, which a projector needs: install it "
                "again without -DLLAVA_BUILD=OFF, or pass --mmproj none"
            ) from error
        self._mtmd = mtmd
        mtmd.mtmd_helper_log_set(log, None)
        settings = mtmd.mtmd_context_params_default()
        settings.use_gpu, settings.n_threads = on_a_gpu, threads
        settings.print_timings = settings.warmup = False
        self._handle = self._load(path, model, settings)
        # Such a model reads an image in one batch, and llama.cpp aborts if that is too small.
        if mtmd.mtmd_decode_use_non_causal(self._handle, None):
            mtmd.mtmd_free(self._handle)
            settings.image_max_tokens = BATCH
            self._handle = self._load(path, model, settings)
        has = {"vision": mtmd.mtmd_support_vision, "audio": mtmd.mtmd_support_audio}
        self.senses = [sense for sense, supports in has.items() if supports(self._handle)]

    def measure(self, data: str) -> int:
        with self._chunks(data) as chunks:
            return int(self._mtmd.mtmd_helper_get_n_tokens(chunks))

    def read(self, data: str, context: Any, seq_id: int, position: int) -> int:
        """Encode a medium and decode it. Return how many positions it has taken."""
        following = ctypes.c_int32()
        with self._chunks(data) as chunks:
            status = self._mtmd.mtmd_helper_eval_chunks(
                *(self._handle, context, chunks, position, seq_id),
                *(BATCH, False, ctypes.byref(following)),
            )
        if status:
            raise EngineError(f"the embedded engine could not read a medium (status {status})")
        return following.value - position

    def _load(self, path: str, model: Any, settings: Any) -> Any:
        if handle := self._mtmd.mtmd_init_from_file(os.fsencode(path), model, settings):
            return handle
        raise SetupError(f"{path} is not a projector for it: check --mmproj")

    @contextmanager
    def _chunks(self, data: str) -> Iterator[Any]:
        mtmd, file = self._mtmd, base64.b64decode(data)
        buffer = (ctypes.c_uint8 * len(file)).from_buffer_copy(file)
        with ExitStack() as freeing:
            bitmap = mtmd.mtmd_helper_bitmap_init_from_buf(self._handle, buffer, len(file), False)
            if not bitmap:
                raise Rejected("llama.cpp cannot decode it")
            freeing.callback(mtmd.mtmd_bitmap_free, bitmap)
            freeing.callback(mtmd.mtmd_input_chunks_free, chunks := mtmd.mtmd_input_chunks_init())
            marker = mtmd.mtmd_default_marker()
            text = mtmd.mtmd_input_text(marker, len(marker), False, True)
            bitmaps = (mtmd.mtmd_bitmap_p_ctypes * 1)(bitmap)
            if mtmd.mtmd_tokenize(self._handle, chunks, ctypes.byref(text), bitmaps, 1):
                raise Rejected("the projector cannot take it")
            yield chunks
