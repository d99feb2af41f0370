"""A turn's claim on a model: it waits for an engine, and finds a stand-in if that is lost."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING

from thinkcap_backends.conversation import Conversation
from thinkcap_backends.errors import (
    EngineLost,
    Failure,
    Loading,
    Unreachable,
)
from thinkcap_backends.listing import meant
from thinkcap_backends.pool.member import RETRY_SECONDS, Member, healthy
from thinkcap_backends.pool.queue import Option, Party, Place
from thinkcap_backends.pool.residents import Resident
from thinkcap_backends.protocol import Engine, LoadOptions, Seat, SharesCells

if TYPE_CHECKING:
    from thinkcap_backends.pool.pool import Pool

COMEBACK_SECONDS = 10
_PAUSES = (0, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 6.4)


class Lease:
    """A turn's claim on a model, which can pass between engines that serve the same weights."""

    engine: Engine

    def __init__(
        self,
        pool: "Pool",
        model: str | None,
        conversation: Conversation | None = None,
        party: Party | None = None,
        load: LoadOptions | None = None,
    ) -> None:
        self.member: Member | None = None
        self.place = Place(party=party or Party())
        self._pool = pool
        self._model = model
        self._conversation = conversation
        self._load = load
        self._resident: Resident | None = None
        self._lost: set[Member | None] = set()
        self._pauses = iter(_PAUSES)
        self._seated_at = 0
        self._seat: SharesCells | None = None

    @property
    def is_crowded_out(self) -> bool:
        """It has a seat, but the engine has no cells for it yet."""
        return self._seat is not None and self._seat.is_crowded_out

    def end(self) -> None:
        self.move_to(None)
        self.place.finish()
        self._pool.queue.wake()

    def should_give_way_to(self, waiting: "Lease") -> bool:
        """Whether it holds what the other could use, with no higher priority."""
        outranks = self.place.party.priority > waiting.place.party.priority
        in_the_way = self.place.running and self.member in self._pool.offering(waiting._model)
        has_no_room = waiting.is_crowded_out or self._pool.queue.has_no_room_for(waiting.place)
        return in_the_way and has_no_room and not (outranks or self.is_crowded_out)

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
        listed, capacity = meant(member.source.models, self._model), member.capacity
        if self._resident or not (listed and capacity):
            return
        residents = member.residents
        model = Resident(listed["id"], self._load.runner if self._load else ())
        if not residents.admits(model, capacity, member.loaded):
            # If it counted as running, it could hold back the very turns that it waits for.
            self.place.finish()
        with residents.awaiting(model):
            await self._pool.queue.wait(
                self.place, lambda: [Option(None, residents.admits(model, capacity, member.loaded))]
            )
        residents.enter(model)
        self._resident = model

    @asynccontextmanager
    async def seat(self, prompt: Sequence[int], spare: int = 0) -> AsyncIterator[Seat]:
        """`spare` is the room that it needs beyond its prompt, if others share the context."""
        if len(prompt) > self._seated_at:  # The turn has got further, so it has new patience.
            self._seated_at, self._pauses = len(prompt), iter(_PAUSES)
        await self.wait_for_room(len(prompt) + spare)
        async with self.engine.seat_in(self._conversation, prompt) as seat:
            self._seat = seat if isinstance(seat, SharesCells) else None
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
        members = healthy(pool.offering(self._model))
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
            await asyncio.sleep(RETRY_SECONDS)

    async def _open(self, member: Member) -> Engine:
        self.move_to(member)  # at once, so that turns that arrive together spread out
        if not member.source.models:
            await member.source.check()  # only then do we know whether it swaps models
        await self.reside()
        engine = await member.open(self._model)
        return await engine.loaded_with(self._load) if self._load else engine
