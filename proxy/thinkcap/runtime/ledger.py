"""Adds up what the engine reports of a turn's legs."""

import time
from collections import Counter

from thinkcap_backends.leg import Json, LegReport

_SUMMED = ("prompt_n", "prompt_ms", "predicted_ms", "draft_n", "draft_n_accepted")
_OTHER_CAUSES = (
    "another client took the slot, speculative decoding ran past a marker, "
    "or a leg had no id to add"
)


class Ledger:
    """One turn's account of tokens read, reused and read again, and of its times."""

    def __init__(self) -> None:
        self.legs = 0
        self.cached = 0
        """Of the client's prompt."""
        self.after_cut: LegReport | None = None
        self.reread = 0
        self.probes = self.probe_tokens = 0
        self.reread_cause: str | None = None
        self.advice: str | None = None
        """Names a setting of the engine that has cost this turn a re-read, or its probes."""
        self.seated_at: float | None = None
        self.first_token_at: float | None = None
        self.cut_at: float | None = None
        self.cut_seconds: float | None = None
        """From the cut to the next token."""
        self._sums: Counter[str] = Counter()
        self._held = 0
        self._loss: str | None = None

    def seated(self) -> None:
        self.seated_at = self.seated_at or time.monotonic()

    def moved(self, length: int) -> None:
        self._held = length - 1 if self.first_token_at else 0
        self._loss = "the engine was lost, and another took over"

    def resumed(self, length: int) -> None:
        self._held, self._loss = length - 1, "a retry went on from a turn that had been abandoned"

    def begin(self, *, after_cut: bool) -> None:
        self.legs += 1
        if after_cut and self.cut_at is None:
            self.cut_at = time.monotonic()

    def first_token(self, now: float) -> None:
        self.first_token_at = self.first_token_at or now
        if self.cut_at is not None and self.cut_seconds is None:
            self.cut_seconds = now - self.cut_at

    def end(self, report: LegReport, length: int, made: int) -> None:
        """`length` is that of the turn's ids after the leg."""
        if self.cut_at is not None and self.after_cut is None:
            self.after_cut = report
        if report.reused is not None:
            if self.legs == 1:
                self.cached = report.reused
            if report.reused < (kept := self._held - self._held % report.block):
                self.reread += kept - report.reused
                self.reread_cause = self._loss or report.advice or _OTHER_CAUSES
                self.advice = self.advice or (None if self._loss else report.advice)
        self._held, self._loss = length - 1, report.loss
        timings = report.timings or {"prompt_n": report.read or 0}
        self._sums.update({name: timings[name] for name in _SUMMED if name in timings})
        self._sums["predicted_n"] += made

    def end_probe(self, report: LegReport, length: int, made: int) -> None:
        self.end(report, length, made)
        self.probes += 1
        self.probe_tokens += (report.read or 0) + made

    @property
    def timings(self) -> Json:
        """As llama-server reports them for a single generation."""
        timings: Json = {"cache_n": self.cached, **self._sums}
        for phase in ("prompt", "predicted"):
            count = timings.setdefault(f"{phase}_n", 0)
            milliseconds = timings.setdefault(f"{phase}_ms", 0.0)
            timings[f"{phase}_per_token_ms"] = milliseconds / count if count else 0.0
            timings[f"{phase}_per_second"] = count * 1e3 / milliseconds if milliseconds else 0.0
        return timings
