"""One upstream or embedded process in the pool, and its health."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import structlog

from thinkcap_backends.errors import (
    Failure,
    Rejected,
)
from thinkcap_backends.listing import named
from thinkcap_backends.net.http import Http
from thinkcap_backends.pool.residents import Residents
from thinkcap_backends.protocol import Engine, Source

NOT_REACHED = "not reached yet"
RETRY_SECONDS = 0.1
"""Between two tries to reach a member."""

log = structlog.get_logger()


@dataclass(eq=False)
class Member:
    """One source in the pool, with its health and the turns that are using it."""

    source: Source
    problem: str | None = NOT_REACHED
    engine: Engine | None = None
    """The one last seen."""
    turns: int = 0
    failures: int = 0
    """Of the latest turns, how many in a row it has failed."""
    contexts: dict[str, int] = field(default_factory=dict)
    """Of each model that it has opened. A router tells one only once the model is loaded."""
    residents: Residents = field(default_factory=Residents)

    @property
    def load(self) -> float:
        return self.turns / (self.engine.slots.count if self.engine else 1)

    @property
    def doubt(self) -> str | None:
        """Why it may not be well, though it passes its health check."""
        if getattr(self.source, "is_silent", False):
            return "it shows no sign of life, and is restarted after --stall-timeout"
        if self.failures > 1:
            return f"it has failed the last {self.failures} turns"
        return None

    @property
    def kind(self) -> str | None:
        """Such as llama-server or vLLM, once that is known."""
        return getattr(self.source, "kind", None)

    @property
    def capacity(self) -> int | None:
        """How many models it keeps loaded, if it is a router."""
        return getattr(self.source, "capacity", None)

    @property
    def loaded(self) -> frozenset[str]:
        """The models that it has in memory beyond that number."""
        return getattr(self.source, "loaded", frozenset())

    @property
    def http(self) -> Http | None:
        """Where to send requests that are passed through, if it takes any."""
        return getattr(self.source, "http", None)

    @property
    def only_engine(self) -> Engine | None:
        return self.engine if self.capacity is None else None

    def offers(self, model: str | None) -> bool:
        return named(self.source.models, model) is not None

    def set_problem(self, problem: str | None) -> None:
        if problem and problem != self.problem:
            log.warning("backend is out", backend=self.source.name, cause=problem)
        elif self.problem and not problem:
            log.info("backend is in", backend=self.source.name)
        self.problem = problem

    async def open(self, model: str | None) -> Engine:
        try:
            self.engine = await self.source.engine(model)
        except Failure as failure:
            if not isinstance(failure, Rejected):
                self.set_problem(str(failure))
            raise
        self.set_problem(None)
        self.contexts[self.engine.card.name] = self.engine.card.context
        return self.engine


def healthy(members: Sequence[Member]) -> list[Member]:
    return [member for member in members if member.problem is None]
