"""Lets a client that timed out and tries again go on from the thought that it abandoned."""

import asyncio
import hashlib
from dataclasses import dataclass

from aiohttp import web

from thinkcap.runtime.suspended import Suspended
from thinkcap.server.exchange import Exchange
from thinkcap.store.store import Keepsake, Store
from thinkcap_backends.errors import EngineLost, Overloaded

_Attempt = list[Suspended | None]
"""One for each choice."""


@dataclass(frozen=True)
class _Abandoned(Keepsake):
    """Several samples of one question are the same request, and each retry takes one of them."""

    attempts: list[_Attempt]
    body_size: int

    @property
    def size(self) -> int:
        turns = (turn for attempt in self.attempts for turn in attempt if turn)
        # A turn keeps its tools' schemas, parsed.
        return sum(t.size + 4 * self.body_size * bool(t.turn.brief.tools) for t in turns)


@dataclass(frozen=True)
class Sameness:
    """What a retry has in common with its first attempt."""

    digest: bytes
    size: int

    @classmethod
    def of(cls, http: web.Request, body: bytes) -> "Sameness":
        digest = hashlib.sha256(ascii([http.path, http.headers.get("Idempotency-Key")]).encode())
        digest.update(body)
        return cls(digest.digest(), len(body))


class Retries:
    """Answers a request on its own connection, and keeps its turns if the client hangs up."""

    def __init__(self, store: Store) -> None:
        self._store = store

    async def respond(
        self, http: web.Request, exchange: Exchange, same: Sameness
    ) -> web.StreamResponse:
        holder = exchange.holder
        if _is_a_retry(http) and (kept := self._store.take(holder, same, _Abandoned)):
            *others, latest = kept.attempts
            self._keep(holder, same, others)
            for run, suspended in zip(exchange.runs, latest, strict=True):
                run.resumes = suspended
        for run in exchange.runs:
            run.retryable = self._store.enabled
        try:
            return await exchange.respond(http)
        except (asyncio.CancelledError, ConnectionError, EngineLost, Overloaded):
            # The client has hung up, or gets an error after which it will try again.
            attempt = [run.suspend() if run.suspend else run.resumes for run in exchange.runs]
            if any(attempt):
                kept = self._store.take(holder, same, _Abandoned)
                self._keep(holder, same, [*(kept.attempts if kept else ()), attempt])
            raise
        finally:
            for run in exchange.runs:
                run.suspend = None  # It refers to its run, and a cycle would keep the ids alive.

    def _keep(self, holder: str, same: Sameness, attempts: list[_Attempt]) -> None:
        if attempts:
            self._store.put(holder, same, _Abandoned(attempts, same.size))


def _is_a_retry(http: web.Request) -> bool:
    count = http.headers.get("X-Stainless-Retry-Count", "")
    return bool(http.headers.get("Idempotency-Key")) or count not in ("", "0")
