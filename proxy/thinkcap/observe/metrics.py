"""Prometheus metrics. No label takes its values from a request."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    Metric,
    ProcessCollector,
    generate_latest,
)

from thinkcap.core.events import Outcome
from thinkcap.runtime.ledger import Ledger
from thinkcap.runtime.usage import Spent
from thinkcap_backends.pool.pool import Pool

_TOKENS = (0, 64, 256, 1024, 4096, 16_384, 65_536)
_SECONDS = (0.01, 0.05, 0.25, 1, 5, 30, 120, 600)
_FOR_EVERY_KEY = ("thinkcap_upstream_up", "thinkcap_running_turns", "thinkcap_queued_turns")


class Metrics:
    """The counters and histograms that `/metrics` shows."""

    def __init__(self, pool: Pool) -> None:
        registry = self._registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"thinkcap_{name}", text, labels, registry=registry)

        def histogram(name: str, text: str, buckets: tuple[float, ...]) -> Histogram:
            return Histogram(f"thinkcap_{name}", text, buckets=buckets, registry=registry)

        self._requests = counter("requests", "HTTP requests", "route", "status")
        self._turns = counter("turns", "Finished turns, by why thinking ended", "mode", "ended_by")
        self._tokens = counter("tokens", "Tokens of turns, by the key's name", "key", "kind")
        self._overrun = counter("overrun_tokens", "Thinking tokens made after a live cut")
        self._reread = counter("reread_tokens", "Tokens that an engine read again within a turn")
        self._probes = counter("probes", "Side branches that tested whether a thought was done")
        self._probe_tokens = counter("probe_tokens", "Tokens read and made for probes")
        self._thinking = histogram("thinking_tokens", "Thinking tokens of a turn", _TOKENS)
        self._cut = histogram("cut_seconds", "From a cut to the answer's first token", _SECONDS)
        self._queued = histogram("queue_seconds", "From a request to its slot", _SECONDS)
        up = Gauge("thinkcap_upstream_up", "1 if it is ready", ["upstream"], registry=registry)
        for member in pool.members:
            up.labels(member.source.name).set_function(
                lambda member=member: member.problem is None  # type: ignore[misc]
            )

    def gauge(self, name: str, text: str, read: Callable[[], float]) -> None:
        Gauge(f"thinkcap_{name}", text, registry=self._registry).set_function(read)

    def count_request(self, route: str, status: int) -> None:
        self._requests.labels(route, status).inc()

    def count_tokens(self, owner: str, tokens: Spent) -> None:
        for kind, count in tokens._asdict().items():
            self._tokens.labels(owner, kind).inc(count)

    def count_turn(self, outcome: Outcome, ledger: Ledger, queued: float | None) -> None:
        self._turns.labels(outcome.mode, outcome.ended_by or "none").inc()
        self._overrun.inc(outcome.overrun)
        self._reread.inc(ledger.reread)
        self._probes.inc(outcome.probes)
        self._probe_tokens.inc(outcome.probe_tokens)
        self._thinking.observe(outcome.reasoning_tokens)
        for histogram, seconds in ((self._cut, ledger.cut_seconds), (self._queued, queued)):
            if seconds is not None:
                histogram.observe(seconds)

    def render(self, owner: str | None) -> bytes:
        """One key's view, or with None everything."""
        return generate_latest(self._registry if owner is None else _View(self._registry, owner))


@dataclass(frozen=True)
class _View:
    """A key's own series, and those that say nothing of what any key has sent."""

    registry: CollectorRegistry
    owner: str

    def collect(self) -> Iterator[Metric]:
        for metric in self.registry.collect():
            if metric.name not in _FOR_EVERY_KEY:
                metric.samples = [s for s in metric.samples if s.labels.get("key") == self.owner]
            if metric.samples:
                yield metric
