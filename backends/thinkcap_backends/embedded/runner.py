"""Runs legs on the model's one context, and reads only what that does not hold yet."""

import time
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any

from thinkcap_backends.embedded.model import BATCH, Model, llama
from thinkcap_backends.embedded.sampler import Sampler
from thinkcap_backends.errors import EngineError
from thinkcap_backends.leg import Json, Leg

_ABORTED = 2


class Runner:
    def __init__(self, model: Model) -> None:
        self.stopping = False
        """End the leg after the next token."""
        self.aborting = False
        """Give up even in the middle of the prompt."""
        self._model = model
        self._memory = llama.llama_get_memory(model.context)
        self._held: list[int] = []
        self._tokens = (llama.llama_token * BATCH)()
        self._batch = llama.llama_batch_get_one(self._tokens, BATCH)
        self._abort_check = llama.ggml_abort_callback(lambda _: self.aborting)

    def run(self, leg: Leg, send: Callable[[Any], None]) -> Json:
        """Send each token as it is made, and return llama.cpp's timings."""
        with closing(Sampler(self._model, leg)) as sampler:
            start = time.perf_counter()
            reused = self._rewind_to(leg.ids)
            complete = self._read(leg.ids[reused:])
            read = time.perf_counter()
            made = self._generate(leg, sampler, send) if complete else 0
        return {
            "cache_n": reused,
            "prompt_n": len(leg.ids) - reused,
            "prompt_ms": (read - start) * 1e3,
            "predicted_n": made,
            "predicted_ms": (time.perf_counter() - read) * 1e3,
        }

    def _rewind_to(self, ids: Sequence[int]) -> int:
        """Drop what `ids` does not begin with, and return how much is left."""
        held = self._held
        if ids[: len(held)] == held:
            return len(held)  # if that is all of `ids`, the last logits are still there
        pairs = enumerate(zip(held, ids[:-1], strict=False))
        shared = next((index for index, (old, new) in pairs if old != new), len(ids) - 1)
        if shared and llama.llama_memory_seq_rm(self._memory, 0, shared, -1):
            del held[shared:]
        else:  # recurrent state cannot be rolled back
            self._forget()
        return len(held)

    def _forget(self) -> None:
        llama.llama_memory_clear(self._memory, False)
        self._held.clear()

    def _read(self, ids: Sequence[int]) -> bool:
        # The check runs for every node of the graph, which is too often for single tokens.
        if len(ids) > 1:
            llama.llama_set_abort_callback(self._model.context, self._abort_check, None)
        try:
            batches = (ids[start : start + BATCH] for start in range(0, len(ids), BATCH))
            return all(not self.aborting and self._commit(batch) for batch in batches)
        finally:
            llama.llama_set_abort_callback(self._model.context, llama.ggml_abort_callback(), None)

    def _commit(self, ids: Sequence[int]) -> bool:
        self._tokens[: len(ids)] = ids
        self._batch.n_tokens = len(ids)
        status = llama.llama_decode(self._model.context, self._batch)
        if status == 0:
            self._held += ids
            return True
        self._forget()  # half a batch leaves the state unknown
        if status == _ABORTED:
            return False
        raise EngineError(f"the embedded engine could not decode (status {status})")

    def _generate(self, leg: Leg, sampler: Sampler, send: Callable[[Any], None]) -> int:
        stops = [stop.encode() for stop in leg.stop]
        overlap = max(map(len, stops), default=0)
        recent = b""
        for made in range(1, leg.limit + 1):
            token = sampler.sample()
            send(sampler.describe(token) if sampler.alternatives else token)
            if made == leg.limit or self.stopping or token in self._model.ends:
                break
            if stops:
                recent = recent[-overlap:] + self._model.pieces[token]
                if any(stop in recent for stop in stops):
                    break
            self._commit((token,))
        return made
