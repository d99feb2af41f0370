"""Chooses among the sources of engines, and watches their health."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, nullcontext, suppress
from pathlib import PurePath

from thinkcap_backends.conversation import Conversation, Homes
from thinkcap_backends.errors import (
    EngineError,
    EngineLost,
    Failure,
    SetupError,
    UnknownModel,
    Unreachable,
)
from thinkcap_backends.leg import Json
from thinkcap_backends.pool.lease import Lease
from thinkcap_backends.pool.member import RETRY_SECONDS, Member, healthy
from thinkcap_backends.pool.queue import Option, Party, Queue
from thinkcap_backends.protocol import Engine, LoadOptions, Source

_CHECK_SECONDS = 1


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

    async def watch(
        self,
        on_engine: Callable[[Engine], Awaitable[object]],
        on_new_kind: Callable[[Member], None],
    ) -> None:
        """Keep every member's health up to date, until cancelled."""

        async def follow(member: Member) -> None:
            kind = None
            while True:
                pause: float = _CHECK_SECONDS
                try:
                    if engine := await member.source.check():
                        member.engine = engine
                        await on_engine(engine)
                    member.set_problem(None)
                except Failure as failure:
                    member.set_problem(str(failure))
                    pause = RETRY_SECONDS if isinstance(failure, EngineLost) else 5 * pause
                except Exception as error:  # whatever a server sends, keep watching it
                    member.set_problem(f"{member.source.name} answers strangely: {error!r}")
                if member.kind != kind:
                    kind = member.kind
                    on_new_kind(member)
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
        load: LoadOptions | None = None,
    ) -> AsyncIterator[Lease]:
        home = self._homes.of(conversation.before) if conversation else None
        lease = Lease(self, model, conversation, party, load)
        try:
            if len(self.members) > 1:
                await self.meet_everyone()
            await lease.acquire(lambda: self.ranked(model, home), patience=0)
            yield lease
        except (EngineError, EngineLost, SetupError):
            if lease.member:
                lease.member.failures += 1
            raise
        else:
            if lease.member and lease.place.running:
                lease.member.failures = 0
        finally:
            if conversation and lease.member:
                self._homes.note(conversation.now, lease.member)
            lease.end()

    async def meet_everyone(self) -> None:
        """Before any source has listed its models, a name cannot be matched to one."""

        async def meet(member: Member) -> None:
            with suppress(Failure):
                member.engine = await member.source.check()
                member.set_problem(None)

        if not self.models:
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
            for member in sorted(healthy(offering) or offering, key=lambda m: m.load):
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
        return Option(member, engine.admits(tokens), line=engine.slots)
