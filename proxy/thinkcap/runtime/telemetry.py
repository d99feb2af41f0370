"""Adds to a turn's events what llama-server's clients can ask to watch: progress and speed."""

import time
from collections.abc import Callable, Collection

from thinkcap.core.events import Emit, Event, Pace, Progress
from thinkcap_backends.leg import Json

_SECONDS_BETWEEN_PACES = 0.25


class Telemetry:
    """Stands in for a turn's `emit`, and reports on its prompt as one, however it is read."""

    def __init__(
        self,
        emit: Emit,
        wanted: Collection[str],
        prompt_tokens: int,
        made: Callable[[], int],
        cached: int,
    ) -> None:
        """`cached` counts only if the engine's own reports do not come first."""
        self._emit, self._wanted, self._made = emit, wanted, made
        self._total = prompt_tokens
        self._cached, self._processed = cached, -1
        self._began: float | None = None
        self._first_token: float | None = None
        self._next_pace = 0.0

    def note_reading(self, cached: int, processed: int) -> None:
        """An engine may read a prompt in several calls, and each of them reports from its start."""
        if self._began is None:
            # The cache may hold what the turn has inserted too, but one token is always read.
            self._began, self._cached = time.monotonic(), min(cached, self._total - 1)
            processed = self._cached if processed == cached else processed
        processed = min(processed, self._total)
        if processed > self._processed and "progress" in self._wanted:
            milliseconds = round((time.monotonic() - self._began) * 1e3)
            self._emit([Progress(self._total, self._cached, processed, milliseconds)])
        self._processed = max(processed, self._processed)

    def emit(self, events: list[Event]) -> None:
        now = time.monotonic()
        if self._first_token is None:
            self.note_reading(self._cached, self._total)  # Not every engine reports while it reads.
            self._first_token = now
        if events and "timings" in self._wanted and now >= self._next_pace:
            self._next_pace = now + _SECONDS_BETWEEN_PACES
            reading = max(self._first_token - (self._began or now), 0)
            timings = {
                "cache_n": self._cached,
                **_rates("prompt", self._total - self._cached, reading),
                **_rates("predicted", self._made(), now - self._first_token),
            }
            events = [Pace(timings), *events]
        self._emit(events)


def _rates(stage: str, tokens: int, seconds: float) -> Json:
    return {
        f"{stage}_n": tokens,
        f"{stage}_ms": seconds * 1e3,
        f"{stage}_per_token_ms": seconds * 1e3 / tokens if tokens else 0,
        f"{stage}_per_second": tokens / seconds if seconds else 0,
    }
