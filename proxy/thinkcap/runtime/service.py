"""Takes a request to an engine and back. Every dialect and every command goes through here."""

import hashlib
from collections.abc import Sequence

import orjson

from thinkcap.config.settings import Settings
from thinkcap.config.terms import terms_for
from thinkcap.core.events import Emit, Outcome
from thinkcap.core.request import Request
from thinkcap.model.profile import Profile, Profiles
from thinkcap.model.prompt.build import Prompts
from thinkcap.model.prompt.memory import Memory
from thinkcap.runtime.driver import Driver
from thinkcap.runtime.ledger import Ledger
from thinkcap.runtime.native import NativeTurn
from thinkcap.runtime.run import Run
from thinkcap.runtime.setup import Setup
from thinkcap.turn.transitions import Turn
from thinkcap_backends.errors import EngineLost, Rejected
from thinkcap_backends.leg import Json, LegReport
from thinkcap_backends.pool import Conversation, Lease, Pool
from thinkcap_backends.protocol import Engine


class Service:
    """Finds a request its engine, builds its prompt and runs its turn."""

    def __init__(self, settings: Settings, pool: Pool) -> None:
        self.settings = settings
        self.pool = pool
        self._profiles = Profiles()
        self._memory = Memory()

    async def profile(self, engine: Engine) -> Profile:
        return await self._profiles.of(engine, self.settings.family_for(engine.card.name))

    async def setup(self, request: Request, engine: Engine) -> Setup:
        terms = terms_for(request, self.settings, engine.card.name)
        return Setup(request, terms, engine, await self.profile(engine))

    def prompts(self, setup: Setup) -> Prompts:
        return Prompts(setup.engine, setup.profile, self._memory)

    async def count_tokens(self, request: Request) -> int:
        async with self.pool.lease(request.model) as lease:
            setup = await self.setup(request, lease.engine)
            return len(
                (await self.prompts(setup).build(request, setup.variables, must_fit=False)).ids
            )

    async def respond(self, request: Request, run: Run, emit: Emit) -> Outcome:
        conversation = _conversation(request) if len(self.pool.members) > 1 else None
        async with self.pool.lease(request.model, conversation) as lease:
            while True:
                try:
                    return await self._respond_on(lease, request, run, emit)
                except EngineLost as loss:
                    if run.turn:  # from there on, the driver has tried every stand-in
                        raise
                    await lease.replace(loss)

    async def _respond_on(self, lease: Lease, request: Request, run: Run, emit: Emit) -> Outcome:
        setup = await self.setup(request, lease.engine)
        run.model, run.build = lease.engine.card.name, lease.engine.card.build
        if cause := self._why_native(setup):
            return await self._natively(setup, lease, cause, run, emit)
        return await self._over_ids(setup, lease, run, emit)

    def _why_native(self, setup: Setup) -> str | None:
        request = setup.request
        if self.settings.mode == "native" and request.prompt is None:
            return "--mode native"
        if request.tools and request.tool_choice != "none" and not setup.profile.traits.syntax:
            return "this model's tool-call syntax"
        return request.needs_native

    async def _natively(
        self, setup: Setup, lease: Lease, cause: str, run: Run, emit: Emit
    ) -> Outcome:
        if not setup.engine.chat_route:
            raise Rejected(f"{cause} needs llama-server's own chat route: serve with --upstream")
        turn = NativeTurn(setup, setup.engine, emit)
        run.attach(turn)
        return await turn.run(lease)

    async def _over_ids(self, setup: Setup, lease: Lease, run: Run, emit: Emit) -> Outcome:
        request, prompts = setup.request, self.prompts(setup)
        prompt = await prompts.build(request, setup.variables)
        turn = await setup.turn(prompt)
        forks = setup.profile.forks.find(prompt.ids)
        lasting = bool(request.tools) or any("reasoning_content" in m for m in request.messages)
        driver = Driver(turn, lease, request.sampling, emit, forks=forks, lasting=lasting)
        run.prompt_tokens = len(prompt.ids)
        run.attach(turn, driver.ledger)
        await driver.run()
        prompts.remember(prompt, turn.ids[len(prompt.ids) :])
        return _outcome(setup, turn, driver.ledger)


def _outcome(setup: Setup, turn: Turn, ledger: Ledger) -> Outcome:
    assert turn.finish
    after_cut = ledger.after_cut or LegReport()
    return Outcome(
        finish=turn.finish,
        stop_string=turn.reader.stop_string,
        prompt_tokens=turn.prompt_tokens,
        cached_tokens=min(ledger.cached, turn.prompt_tokens),
        completion_tokens=turn.completion_tokens,
        reasoning_tokens=turn.thought_tokens,
        mode=setup.engine.card.mode,
        budget=None if setup.profile.warning else turn.limits.thinking,
        ended_by=turn.ended_by,
        overrun=turn.overrun,
        reused=after_cut.reused,
        read=after_cut.read,
        reread=ledger.reread,
        warning="; ".join(filter(None, [setup.warning, turn.warning, ledger.advice])) or None,
        timings=ledger.timings,
    )


def _conversation(request: Request) -> Conversation:
    def digest(messages: Sequence[Json]) -> bytes:
        return hashlib.sha256(request.owner.encode() + orjson.dumps(messages)).digest()

    replies = [n for n, message in enumerate(request.messages) if message["role"] == "assistant"]
    before = digest(request.messages[: replies[-1]]) if replies else None
    return Conversation(before, digest(request.messages))
