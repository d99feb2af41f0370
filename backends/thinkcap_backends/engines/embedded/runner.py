"""Runs legs on the model's one context, and reads only what that does not hold yet."""

import math
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import closing
from typing import Any

from thinkcap_backends.engines.embedded.cache import Cache
from thinkcap_backends.engines.embedded.memory import ContextMemory
from thinkcap_backends.engines.embedded.model import BATCH, LoadedModel, llama
from thinkcap_backends.engines.embedded.options import DEFAULT_CACHE_RAM
from thinkcap_backends.engines.embedded.sampler import Sampler
from thinkcap_backends.errors import EngineError
from thinkcap_backends.leg import Json, Leg

_ABORTED = 2
_BATCH_SECONDS = BATCH / 4  # a very slow machine reads four tokens a second


class Runner:
    """Reads a leg's ids and makes its tokens."""

    def __init__(self, model: LoadedModel, cache_ram: int | None = DEFAULT_CACHE_RAM) -> None:
        self.stopping = False
        """End the leg after the next token."""
        self.aborting = False
        """Give up even in the middle of the prompt."""
        self.quiet_until = math.inf
        """Until this moment, a silent runner is idle or reading. After it, tokens are due."""
        self._model = model
        self._memory = ContextMemory(model)
        self.cache = Cache(self._memory, cache_ram)
        self._tokens = (llama.llama_token * BATCH)()
        self._batch = llama.llama_batch_get_one(self._tokens, BATCH)
        self._abort_check = llama.ggml_abort_callback(lambda _: self.aborting)

    def run(self, leg: Leg, send: Callable[[Any], None]) -> Json:
        """Send each token as it is made, and return llama.cpp's timings."""
        self.quiet_until = time.monotonic() + _BATCH_SECONDS
        try:
            with closing(Sampler(self._model, leg)) as sampler:
                start = time.perf_counter()
                checkpoints = self.cache.prepare(leg)
                reused = self.cache.length
                complete = self._read(leg.ids, checkpoints)
                read = time.perf_counter()
                made = self._generate(leg, sampler, send) if complete else 0
        finally:
            self.quiet_until = math.inf
        return {
            "cache_n": reused,
            "prompt_n": len(leg.ids) - reused,
            "prompt_ms": (read - start) * 1e3,
            "predicted_n": made,
            "predicted_ms": (time.perf_counter() - read) * 1e3,
        }

    def _read(self, ids: Sequence[int], checkpoints: Collection[int]) -> bool:
        # The check runs for every node of the graph, which is too often for single tokens. A model
        # that forgets finishes its batch, because half of one would spoil all that it has read.
        if len(ids) - self.cache.length > 1 and not self._memory.forgets:
            llama.llama_set_abort_callback(self._model.context, self._abort_check, None)
        try:
            while (start := self.cache.length) < len(ids):
                self.quiet_until = time.monotonic() + _BATCH_SECONDS
                if start in checkpoints:
                    self.cache.checkpoint()
                end = min([start + BATCH, *(place for place in checkpoints if place > start)])
                if self.aborting or not self._commit(ids[start:end]):
                    return False
            return True
        finally:
            llama.llama_set_abort_callback(self._model.context, llama.ggml_abort_callback(), None)

    def _commit(self, ids: Sequence[int]) -> bool:
        self._tokens[: len(ids)] = ids
        self._batch.n_tokens = len(ids)
        status = llama.llama_decode(self._model.context, self._batch)
        if status == 0:
            self.cache.extend(ids)
            return True
        self.cache.undo_batch()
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
            self.quiet_until = 0  # not sooner, because a GPU finishes reading inside `sample`
            if made == leg.limit or self.stopping or token in self._model.ends:
                break
            if stops:
                recent = recent[-overlap:] + self._model.pieces[token]
                if any(stop in recent for stop in stops):
                    break
            self._commit((token,))
        return made
