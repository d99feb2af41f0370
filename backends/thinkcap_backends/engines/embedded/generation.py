"""One running leg in the worker: its sampler, where it ends, and its account."""

import time

from thinkcap_backends.engines.embedded.model import LoadedModel
from thinkcap_backends.engines.embedded.sampler import Sampler
from thinkcap_backends.leg import Json, Leg


class Generation:
    """Draws a leg's tokens, and knows when the leg is over."""

    def __init__(self, model: LoadedModel, leg: Leg, channel: int) -> None:
        self.channel = channel
        """The number under which the proxy listens for this leg."""
        self.stopping = False
        """End after the next token."""
        self.is_over = False
        self.made = 0
        self.reused: int | None = None
        self._model, self._leg = model, leg
        self._sampler = Sampler(model, leg)
        self._stops = [stop.encode() for stop in leg.stop]
        self._overlap = max(map(len, self._stops), default=0)
        self._recent = b""
        self._decoded = 0
        self._began = self._first_token = time.perf_counter()

    def close(self) -> None:
        self._sampler.close()

    def note_reading(self, start: int, count: int) -> None:
        self._decoded += count
        if self.reused is None:
            self.reused = start

    def draw(self, row: int) -> tuple[int, int | Json]:
        """The token that follows this row of the batch, and what to tell the proxy of it."""
        sampler = self._sampler
        token = sampler.sample(row)
        if not self.made:
            self._first_token = time.perf_counter()
        self.made += 1
        self.is_over = self.stopping or self.made == self._leg.limit or token in self._model.ends
        if self._stops:
            self._recent = self._recent[-self._overlap :] + self._model.pieces[token]
            self.is_over = self.is_over or any(stop in self._recent for stop in self._stops)
        return token, sampler.describe(token, row) if sampler.alternatives else token

    @property
    def report(self) -> Json:
        """The fields of a `LegReport`."""
        reused, read = self.reused or 0, self._decoded - max(self.made - 1, 0)
        timings = {
            "cache_n": reused,
            "prompt_n": read,
            "prompt_ms": (self._first_token - self._began) * 1e3,
            "predicted_n": self.made,
            "predicted_ms": (time.perf_counter() - self._first_token) * 1e3,
        }
        again = max(reused + read - len(self._leg.ids), 0)
        return {"reused": reused, "read": read, "read_again": again, "timings": timings}
