"""Chooses among sources, watches their health, and finds a stand-in when one dies."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import PurePath

import structlog

from thinkcap_backends.conversation import Conversation, Homes
from thinkcap_backends.errors import (
    EngineLost,
    Failure,
    Loading,
    Rejected,
    UnknownModel,
    Unreachable,
)
from thinkcap_backends.leg import Json
from thinkcap_backends.net.http import Http
from thinkcap_backends.pool.queue import Option, Party, Place, Queue
from thinkcap_backends.pool.residents import Residents
from thinkcap_backends.protocol import Engine, Seat, Source

COMEBACK_SECONDS = 10
NOT_REACHED = "not reached yet"
_CHECK_SECONDS = 1
_RETRY_SECONDS = 0.1
_PAUSES = (0, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 6.4)

log = structlog.get_logger()


@dataclass(eq=False)
class Member:
    """One source in the pool, with its health and the turns that are using it."""

    source: Source
    problem: str | None = NOT_REACHED
    engine: Engine | None = None
    """The one last seen."""
    turns: int = 0
    residents: Residents = field(default_factory=Residents)

    @property
    def load(self) -> float:
        return self.turns / (self.engine.slots.count if self.engine else 1)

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

    def listed_as(self, model: str | None) -> str | None:
        listed = (m for m in self.source.models if model in (m["id"], *m.get("aliases", ())))
        return next((m["id"] for m in listed), None)

    def offers(self, model: str | None) -> bool:
        return self.listed_as(model) is not None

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


class Pool:
    """All sources, and the one queue in front of them."""

    def __init__(self, sources: Sequence[Source], load_seconds: float) -> None:
        self.members = [Member(source) for source in sources]
        self.load_seconds = load_seconds
        self.queue = Queue()
        self._homes: Homes[Member] = Homes()

    @property
    def ready(self) -> bool:
        return any(member.problem is None for member in self.members)

    @property
    def models(self) -> list[Json]:
        listed = (model for member in self.members for model in member.source.models)
        return list({model["id"]: model for model in listed}.values())

    @property
    def has_a_choice(self) -> bool:
        """Whether it matters which model a request names."""
        return len(self.members) > 1 or self.members[0].capacity is not None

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
                self.queue.wake()
                await asyncio.sleep(pause)

        await asyncio.gather(*map(follow, self.members))

    def ranked(self, model: str | None, home: Member | None = None) -> list[Member]:
        """The members that may serve `model`, best first."""
        members = self.offering(model)
        if len(members) > 1 and not members[0].offers(model):
            self._refuse_if_in_doubt(model)
        return sorted(members, key=lambda m: (m.problem is not None, m is not home, m.load))

    def offering(self, model: str | None) -> list[Member]:
        """Those that list the name. A name that nobody lists means whichever model there is."""
        return [member for member in self.members if member.offers(model)] or self.members

    def _refuse_if_in_doubt(self, model: str | None) -> None:
        cards = [m.engine.card for m in self.members if m.engine and m.problem is None]
        names = ", ".join(known["id"] for known in self.models)
        if len({card.identity for card in cards}) > 1:
            raise UnknownModel(f"there is no model {model!r}; choose from: {names}", param="model")
        unseen = next((m for m in self.members if m.problem and not m.source.models), None)
        # Whoever gives servers an alias chooses among them by name.
        if model and unseen and any(PurePath(c.name).name not in c.files for c in cards if c.files):
            raise Unreachable(
                f"there is no model {model!r}, unless {unseen.source.name} has it, which has "
                f"never answered; the others have: {names}"
            )

    @asynccontextmanager
    async def lease(
        self,
        model: str | None = None,
        conversation: Conversation | None = None,
        party: Party | None = None,
    ) -> AsyncIterator["Lease"]:
        home = self._homes.of(conversation.before) if conversation else None
        lease = Lease(self, model, conversation, party)
        try:
            if len(self.members) > 1 and not self.models:
                await self._meet_everyone()
            await lease.acquire(lambda: self.ranked(model, home), patience=0)
            yield lease
        finally:
            if conversation and lease.member:
                self._homes.note(conversation.now, lease.member)
            lease.end()

    async def _meet_everyone(self) -> None:
        """Before any source has listed its models, a name cannot be matched to one."""

        async def meet(member: Member) -> None:
            with suppress(Failure):
                member.engine = await member.source.check()
                member.set_problem(None)

        await asyncio.gather(*map(meet, self.members))

    @asynccontextmanager
    async def visit(
        self, model: str | None, *, needs_slot: bool, party: Party | None = None
    ) -> AsyncIterator[Member]:
        """Choose a member for a request that is passed through, and hold what that needs.

        A server for embeddings alone has no engine, yet it answers for its own model.
        """

        def options() -> Iterator[Option[Member]]:
            offering = self.offering(model)
            for member in sorted(_healthy(offering) or offering, key=lambda m: m.load):
                engine = member.only_engine if needs_slot and not member.problem else None
                yield self.option(member, engine, 0) if engine else Option(member, ready=True)

        lease = Lease(self, model, party=party if needs_slot else None)
        try:
            lease.move_to(member := await self.queue.wait(lease.place, options))
            if member.capacity:
                await lease.reside()
                # Its key may have reached its limit in the meantime.
                await self.queue.wait(lease.place, lambda: [Option(None, ready=True)])
            lease.place.start()
            engine = member.only_engine if needs_slot and not member.problem else None
            async with engine.visit() if engine else nullcontext():
                yield member
        finally:
            lease.end()

    def option(self, member: Member, engine: Engine, tokens: int) -> Option[Member]:
        engine.slots.on_room = self.queue.wake
        return Option(member, engine.admits(tokens), line=engine)


def _healthy(members: Sequence[Member]) -> list[Member]:
    return [member for member in members if member.problem is None]


class Lease:
    """A turn's claim on a model, which can pass between engines that serve the same weights."""

    engine: Engine

    def __init__(
        self,
        pool: Pool,
        model: str | None,
        conversation: Conversation | None = None,
        party: Party | None = None,
    ) -> None:
        self.member: Member | None = None
        self.place = Place(party=party or Party())
        self._pool = pool
        self._model = model
        self._conversation = conversation
        self._resident: str | None = None
        self._lost: set[Member | None] = set()
        self._pauses = iter(_PAUSES)
        self._seated_at = 0

    def end(self) -> None:
        self.move_to(None)
        self.place.finish()
        self._pool.queue.wake()

    def should_give_way_to(self, waiting: "Lease") -> bool:
        """Whether it holds what the other could use, with no higher priority."""
        outranks = self.place.party.priority > waiting.place.party.priority
        in_the_way = self.place.running and self.member in self._pool.offering(waiting._model)
        return in_the_way and not outranks and self._pool.queue.has_no_room_for(waiting.place)

    def move_to(self, member: Member | None) -> None:
        if member is self.member:
            return
        if self.member:
            self.member.turns -= 1
            if self._resident:
                self.member.residents.leave(self._resident)
                self._pool.queue.wake()
        if member:
            member.turns += 1
        self.member, self._resident = member, None

    async def reside(self) -> None:
        """Behind a router, wait until the model may be loaded, and keep it so until we move."""
        member = self.member
        assert member
        name, capacity = member.listed_as(self._model), member.capacity
        if self._resident or not (name and capacity):
            return
        residents = member.residents
        if not residents.admits(name, capacity, member.loaded):
            # If it counted as running, it could hold back the very turns that it waits for.
            self.place.finish()
        with residents.awaiting(name):
            await self._pool.queue.wait(
                self.place, lambda: [Option(None, residents.admits(name, capacity, member.loaded))]
            )
        residents.enter(name)
        self._resident = name

    @asynccontextmanager
    async def seat(self, prompt: Sequence[int], spare: int = 0) -> AsyncIterator[Seat]:
        """`spare` is the room that it needs beyond its prompt, if others share the context."""
        if len(prompt) > self._seated_at:  # The turn has got further, so it has new patience.
            self._seated_at, self._pauses = len(prompt), iter(_PAUSES)
        await self.wait_for_room(len(prompt) + spare)
        async with self.engine.seat_in(self._conversation, prompt) as seat:
            yield seat

    async def wait_for_room(self, tokens: int) -> None:
        """Wait in the queue until `engine`, which may be another by then, can take the turn."""
        member = await self._pool.queue.wait(self.place, lambda: self._options(tokens))
        if member is None:
            assert self.member
            raise Unreachable(self.member.problem or f"{self.member.source.name} has another model")
        self.engine = member.only_engine or self.engine
        self.move_to(member)
        self.place.start()

    def _options(self, tokens: int) -> Sequence[Option[Member | None]]:
        """Its own member comes first, since that may hold its conversation."""
        pool, card = self._pool, self.engine.card
        members = _healthy(pool.offering(self._model))
        options: list[Option[Member | None]] = []
        for member in sorted(members, key=lambda m: (m is not self.member, m.load)):
            own = member is self.member
            engine = member.only_engine or (self.engine if own else None)
            fits = engine and (own or engine.card.context >= card.context)
            if engine and fits and engine.card.identity == card.identity:
                options.append(pool.option(member, engine, tokens))
        return options or [Option(None, ready=True)]

    async def replace(self, loss: EngineLost) -> None:
        """Find an engine that can continue this turn's ids, or raise."""
        lost = self.member
        if not isinstance(loss, Unreachable):  # this turn may be what kills it
            if lost in self._lost:
                raise EngineLost(f"{loss}, for the second time in this turn") from loss
            self._lost.add(lost)
        if lost and not lost.problem:  # or the next turn in the queue would be sent there
            lost.set_problem(str(loss))
        # A server whose queue is full passes its health check, and yet turns each leg away.
        await self.back_off(loss)
        members, card = self._pool.offering(self._model), self.engine.card
        with suppress(Failure):
            return await self.acquire(
                lambda: sorted(members, key=lambda m: (m.problem is not None, m is lost, m.load)),
                patience=COMEBACK_SECONDS,
                identity=card.identity,
            )
        raise EngineLost(
            f"{loss}, and no engine with the same model was there within {COMEBACK_SECONDS} s"
        ) from loss

    async def back_off(self, loss: EngineLost) -> None:
        """Pause for longer each time that the turn has got no further, and in the end raise."""
        if (pause := next(self._pauses, None)) is None:
            raise loss
        await asyncio.sleep(pause)

    async def all_seated(self) -> None:
        """Wait until every turn for which there is room has taken it."""
        await self._pool.queue.settled.wait()

    async def acquire(
        self,
        candidates: Callable[[], list[Member]],
        patience: float,
        identity: object = None,
    ) -> None:
        """Try the candidates until `patience` runs out, or for longer while one is loading."""
        start = time.monotonic()
        while True:
            failures: list[Failure] = []
            for member in candidates():
                try:
                    engine = await self._open(member)
                except Failure as failure:
                    failures.append(failure)
                    continue
                # The member may have come back with another model, or another may now list ours.
                wanted = member in self._pool.offering(self._model)
                if wanted and identity in (None, engine.card.identity):
                    self.engine = engine
                    return
                failures.append(EngineLost(f"{member.source.name} has another model"))
            loading = next((failure for failure in failures if isinstance(failure, Loading)), None)
            allowed = max(patience, self._pool.load_seconds) if loading else patience
            if time.monotonic() - start >= allowed:
                raise loading or failures[0]
            await asyncio.sleep(_RETRY_SECONDS)

    async def _open(self, member: Member) -> Engine:
        self.move_to(member)  # at once, so that turns that arrive together spread out
        if not member.source.models:
            await member.source.check()  # only then do we know whether it swaps models
        await self.reside()
        return await member.open(self._model)
