"""Chooses among sources, watches their health, and finds a stand-in when one dies."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

import structlog

from thinkcap_backends.errors import (
    EngineLost,
    Failure,
    Loading,
    Rejected,
    UnknownModel,
    Unreachable,
)
from thinkcap_backends.leg import Json
from thinkcap_backends.protocol import Engine, Source

COMEBACK_SECONDS = 10
_CHECK_SECONDS = 1
_RETRY_SECONDS = 0.1
_CONVERSATIONS = 10_000

log = structlog.get_logger()


@dataclass(eq=False)
class Member:
    source: Source
    problem: str | None = "not reached yet"
    engine: Engine | None = None
    """The one last seen."""
    turns: int = 0

    @property
    def load(self) -> float:
        return self.turns / (self.engine.slots.count if self.engine else 1)

    def offers(self, model: str | None) -> bool:
        return any(model in (m["id"], *m.get("aliases", ())) for m in self.source.models)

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
        return self.engine


@dataclass(frozen=True)
class Conversation:
    """Digests of the messages that the last turn was given, and of those that this one is."""

    before: bytes | None
    now: bytes


class Pool:
    def __init__(self, sources: Sequence[Source], load_seconds: float) -> None:
        self.members = [Member(source) for source in sources]
        self.load_seconds = load_seconds
        self._homes: OrderedDict[bytes, Member] = OrderedDict()

    @property
    def ready(self) -> bool:
        return any(member.problem is None for member in self.members)

    @property
    def models(self) -> list[Json]:
        listed = (model for member in self.members for model in member.source.models)
        return list({model["id"]: model for model in listed}.values())

    async def close(self) -> None:
        for member in self.members:
            await member.source.close()

    async def watch(self, on_engine: Callable[[Engine], Awaitable[object]]) -> None:
        """Keep every member's health up to date, until cancelled."""

        async def follow(member: Member) -> None:
            while True:
                pause: float = _CHECK_SECONDS
                try:
                    if engine := await member.source.check():
                        member.engine = engine
                        await on_engine(engine)
                    member.set_problem(None)
                except Failure as failure:
                    member.set_problem(str(failure))
                    pause = _RETRY_SECONDS if isinstance(failure, EngineLost) else 5 * pause
                except Exception as error:  # whatever a server sends, keep watching it
                    member.set_problem(f"{member.source.name} answers strangely: {error!r}")
                await asyncio.sleep(pause)

        await asyncio.gather(*map(follow, self.members))

    def ranked(self, model: str | None, home: Member | None = None) -> list[Member]:
        """The members that may serve `model`, best first."""
        members = [member for member in self.members if member.offers(model)]
        # Servers may list one model under different names, such as its path on each machine.
        same = {member.engine.card.fingerprint for member in members if member.engine}
        if members:
            members += [
                other
                for other in self.members
                if other not in members and other.engine and other.engine.card.fingerprint in same
            ]
        else:
            members = self.members
            healthy = (m.engine for m in members if m.engine and m.problem is None)
            if len({engine.card.fingerprint for engine in healthy}) > 1:
                names = ", ".join(known["id"] for known in self.models)
                raise UnknownModel(
                    f"there is no model {model!r}; choose from: {names}", param="model"
                )
        return sorted(members, key=lambda m: (m.problem is not None, m is not home, m.load))

    @asynccontextmanager
    async def lease(
        self, model: str | None = None, conversation: Conversation | None = None
    ) -> AsyncIterator["Lease"]:
        home = self._homes.get(conversation.before or b"") if conversation else None
        lease = Lease(self, model)
        try:
            await lease.acquire(lambda: self.ranked(model, home), patience=0)
            yield lease
        finally:
            if conversation and lease.member:
                self._homes[conversation.now] = lease.member
                self._homes.move_to_end(conversation.now)
                if len(self._homes) > _CONVERSATIONS:
                    self._homes.popitem(last=False)
            lease.move_to(None)


class Lease:
    """A turn's claim on an engine, which can pass to another with the same model."""

    engine: Engine

    def __init__(self, pool: Pool, model: str | None) -> None:
        self.member: Member | None = None
        self._pool = pool
        self._model = model
        self._lost: set[Member | None] = set()

    def move_to(self, member: Member | None) -> None:
        if self.member:
            self.member.turns -= 1
        if member:
            member.turns += 1
        self.member = member

    async def replace(self, loss: EngineLost) -> None:
        """Find an engine that can continue this turn's ids, or raise."""
        lost = self.member
        if not isinstance(loss, Unreachable):  # this turn may be what kills it
            if lost in self._lost:
                raise EngineLost(f"{loss}, for the second time in this turn") from loss
            self._lost.add(lost)
        members = self._pool.members
        with suppress(Failure):
            return await self.acquire(
                lambda: sorted(members, key=lambda m: (m.problem is not None, m is lost, m.load)),
                patience=COMEBACK_SECONDS,
                fingerprint=self.engine.card.fingerprint,
            )
        raise EngineLost(
            f"{loss}, and no engine with the same model was there within {COMEBACK_SECONDS} s"
        ) from loss

    async def acquire(
        self, candidates: Callable[[], list[Member]], patience: float, fingerprint: str = ""
    ) -> None:
        """Try the candidates until `patience` runs out, or for longer while one is loading."""
        start = time.monotonic()
        while True:
            failures: list[Failure] = []
            for member in candidates():
                self.move_to(member)  # at once, so that turns that arrive together spread out
                try:
                    engine = await member.open(self._model)
                except Failure as failure:
                    failures.append(failure)
                    continue
                if fingerprint in ("", engine.card.fingerprint):
                    self.engine = engine
                    return
                failures.append(EngineLost(f"{member.source.name} now has another model"))
            loading = next((failure for failure in failures if isinstance(failure, Loading)), None)
            allowed = max(patience, self._pool.load_seconds) if loading else patience
            if time.monotonic() - start >= allowed:
                raise loading or failures[0]
            await asyncio.sleep(_RETRY_SECONDS)
