"""Keeps a conversation on the data-parallel rank, or the router's worker, that has its cache."""

import secrets
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from thinkcap_backends.conversation import Conversation, Homes


@dataclass(frozen=True)
class Route:
    """Where every request of one turn goes."""

    rank: int | None = None
    session: str = "thinkcap"
    """A router sends equal sessions to the same worker."""

    @property
    def headers(self) -> dict[str, str]:
        sessions = dict.fromkeys(("X-Session-ID", "X-SMG-Routing-Key"), self.session)
        return sessions | ({} if self.rank is None else {"X-data-parallel-rank": str(self.rank)})


class Routes:
    """Spreads new conversations over the ranks, and sends each later turn after its first."""

    def __init__(self, ranks: int) -> None:
        self._ranks = ranks
        self._homes: Homes[Route] = Homes()
        self._load: Counter[int | None] = Counter()
        self._running: Counter[bytes] = Counter()

    @contextmanager
    def take(self, conversation: Conversation) -> Iterator[Route]:
        route, turn = self._choose(conversation), conversation.now
        self._homes.note(turn, route)
        self._load[route.rank] += 1
        self._running[turn] += 1
        try:
            yield route
        finally:
            self._load[route.rank] -= 1
            self._running[turn] -= 1
            if not self._running[turn]:
                del self._running[turn]

    def _choose(self, conversation: Conversation) -> Route:
        # Many samples of one question would otherwise all land on one rank.
        twin = conversation.now in self._running
        again = None if twin else self._homes.of(conversation.now)
        if home := self._homes.of(conversation.before) or again:
            return home
        # Another thinkcap, or this one after a restart, arrives at the same session.
        key = secrets.token_bytes() if twin else conversation.first or conversation.now
        if self._ranks == 1:
            return Route(None, key[:16].hex())
        usual = int.from_bytes(key) % self._ranks
        rank = min(range(self._ranks), key=lambda rank: (self._load[rank], rank != usual))
        return Route(rank, key[:16].hex())
