"""Adds up what the engine reports of a turn's legs."""

import time
from collections import Counter
from dataclasses import replace

from thinkcap_backends.leg import Fork, Json, LegReport

_SUMMED = ("prompt_n", "prompt_ms", "predicted_ms", "draft_n", "draft_n_accepted")
_OTHER_CAUSES = (
    "another client took the slot, speculative decoding ran past a marker, "
    "or a leg had no id to add"
)


class Ledger:
    """One turn's account of tokens read, reused and read again, and of its times."""

    def __init__(self, explained: int | None = None) -> None:
        """Where keys share the engine's cache, its counts would show what other keys have sent.

        `explained` is then how much of the prompt this key's own requests account for, and all
        counts but `reread` follow from that alone.
        """
        self.explained = explained
        self.legs = 0
        self.cached = 0
        """Of the client's prompt."""
        self.after_cut: LegReport | None = None
        self.reread = 0
        self.probes = self.probe_tokens = 0
        self.probe_seconds = 0.0
        """For which the thought has stood still."""
        self.reread_cause: str | None = None
        self.advice: str | None = None
        """Names a setting of the engine that has cost this turn a re-read."""
        self.why_no_probes: str | None = None
        self.seated_at: float | None = None
        self.first_token_at: float | None = None
        self.thought_until: float | None = None
        self.cut_at: float | None = None
        self.cut_seconds: float | None = None
        """From the cut to the next token."""
        self._sums: Counter[str] = Counter()
        self._held = self._given = 0
        self._loss: str | None = None

    def seated(self) -> None:
        self.seated_at = self.seated_at or time.monotonic()

    def resumed(self, length: int, cause: str) -> None:
        """An engine has held a turn of this length, and may have lost it for this cause."""
        self._held, self._loss = max(length - 1, 0), cause

    def begin(self, length: int, *, after_cut: bool) -> None:
        """`length` is that of the leg's ids."""
        self.legs, self._given = self.legs + 1, length
        if after_cut and self.cut_at is None:
            self.cut_at = time.monotonic()

    def cut_in_mid_leg(self, length: int, at: float) -> None:
        """The engine has ended the thought by itself, so it holds all ids and reads none."""
        self.cut_at, self.after_cut = at, LegReport(reused=length, read=0)

    def note_tokens(self, now: float, *, thought: bool) -> None:
        self.first_token_at = self.first_token_at or now
        if thought:
            self.thought_until = now
        if self.cut_at is not None and self.cut_seconds is None:
            self.cut_seconds = now - self.cut_at

    def end(self, report: LegReport, length: int, made: int) -> LegReport:
        """`length` is that of the turn's ids after the leg. Return what the client may know."""
        kept = self._held - self._held % report.block
        lost = 0 if report.reused is None else max(kept - report.reused, 0)
        if lost or report.read_again:
            self.reread += lost + report.read_again
            self.reread_cause = self._loss or report.advice or _OTHER_CAUSES
            if not self._loss and self.explained is None:
                self.advice = self.advice or report.advice
        if self.explained is not None:
            report = _as_if_alone(report, self._given, max(self.explained, self._held))
        if self.cut_at is not None and self.after_cut is None:
            self.after_cut = report
        if self.legs == 1:
            self.cached = report.reused or 0
        self._held, self._loss = length - 1, report.loss
        timings = report.timings or {"prompt_n": report.read or 0}
        self._sums.update({name: timings[name] for name in _SUMMED if name in timings})
        self._sums["predicted_n"] += made
        return report

    def end_probe(self, report: LegReport, length: int, made: int, seconds: float) -> None:
        self.probes += 1
        self.probe_seconds += seconds
        self.probe_tokens += (self.end(report, length, made).read or 0) + made

    def add_fork(self, fork: Fork, *, kept: bool) -> None:
        """The thinking past a fork that is kept was in vain, so it counts as the probe's."""
        read, made = fork.report.read or 0, len(fork.tokens.ids)
        self.probes += read > 0
        self.probe_tokens += read + made + len(fork.ahead.ids) * kept
        self._sums.update(prompt_n=read, predicted_n=made)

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


def _as_if_alone(report: LegReport, length: int, held: int) -> LegReport:
    """The report on a leg of `length` ids, had the engine held just the first `held` of them."""
    if report.reused is None:
        return report
    reused = min(held, length - 1)
    times = {name: report.timings.get(name, 0) for name in ("prompt_ms", "predicted_ms")}
    timings = {"prompt_n": length - reused, **times}
    return replace(report, reused=reused, read=length - reused, timings=timings)
