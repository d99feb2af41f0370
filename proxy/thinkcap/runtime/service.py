"""Takes a request to an engine and back. Every dialect and every command goes through here."""

import asyncio
import hashlib
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from thinkcap.config.sections import PRIORITIES
from thinkcap.config.settings import Settings
from thinkcap.config.terms import terms_for
from thinkcap.core.events import Emit, Finding, Outcome
from thinkcap.core.request import Request
from thinkcap.model.profile import Profile, Profiles
from thinkcap.model.prompt.build import Prompt, Prompts
from thinkcap.model.prompt.history import MEDIA, fitted
from thinkcap.model.prompt.media import with_usable_media
from thinkcap.model.prompt.memory import Memory
from thinkcap.model.prompt.once import awaited_once
from thinkcap.model.prompt.truncation import truncated
from thinkcap.policies.exits.audit import Audit
from thinkcap.runtime.driver import Driver
from thinkcap.runtime.joiners import JoinerFilter
from thinkcap.runtime.ledger import Ledger
from thinkcap.runtime.native import NativeTurn
from thinkcap.runtime.run import Run
from thinkcap.runtime.setup import Setup
from thinkcap.runtime.siblings import Siblings
from thinkcap.runtime.suspended import Suspended
from thinkcap.runtime.telemetry import Telemetry
from thinkcap.runtime.usage import Spent
from thinkcap.runtime.validation import Validation
from thinkcap.runtime.warm_up import warm_up
from thinkcap.turn.transitions import Turn
from thinkcap_backends.conversation import Conversation
from thinkcap_backends.errors import EngineLost, Rejected
from thinkcap_backends.leg import LegReport
from thinkcap_backends.pool.lease import Lease
from thinkcap_backends.pool.pool import Pool
from thinkcap_backends.pool.queue import Party
from thinkcap_backends.protocol import Engine

_MOST_REMAKES = 2
_FOR_MEDIA = ". With a projector (--mmproj), it takes those that are sent as data and not as a URL"


class Service:
    """Finds a request its engine, builds its prompt and runs its turn."""

    def __init__(self, settings: Settings, pool: Pool) -> None:
        self.settings = settings
        self.pool = pool
        self._profiles = Profiles()
        self._memory = Memory()
        self._large_prompts = asyncio.Lock()
        self._parties: dict[str, Party] = {}

    def reload(self, settings: Settings) -> None:
        self.settings = settings
        for owner in self._parties:
            self.party(owner)
        self.pool.queue.wake()

    def party(self, owner: str) -> Party:
        """A key's standing in the queue, as the settings last had it."""
        party = self._parties.setdefault(owner, Party())
        if own := self.settings.keys.get(owner):
            party.priority, party.most_running = PRIORITIES[own.priority], own.max_running
        return party

    async def profile(self, engine: Engine) -> Profile:
        return await self._profiles.of(engine, self.settings.family_for(engine.card.name))

    async def setup(self, request: Request, engine: Engine) -> Setup:
        terms = terms_for(request, self.settings, engine.card.name)
        profile = await self.profile(engine)

        async def history() -> Request:
            fit = fitted(request, engine.card, profile.traits.appended_roles)
            return await with_usable_media(fit, engine)

        # Only the conversation is shared, because each choice has a seed of its own.
        shared = await awaited_once(request, ("history", engine), history)
        sampling = request.sampling
        if request.cache_scope and engine.takes_a_cache_salt:  # A client's own salt still counts.
            salted = ascii([request.cache_scope, sampling.get("cache_salt")]).encode()
            sampling = {**sampling, "cache_salt": hashlib.sha256(salted).hexdigest()}
        return Setup(replace(shared, sampling=sampling), terms, engine, profile)

    def prompts(self, setup: Setup) -> Prompts:
        return Prompts(setup.engine, setup.profile, self._memory, self._large_prompts)

    async def count_tokens(self, request: Request) -> int:
        async with self.pool.lease(request.model) as lease:
            setup = await self.setup(request, lease.engine)
            prompt = await self.prompts(setup).build(setup.request, setup.variables, must_fit=False)
            return len(prompt.ids)

    async def respond(self, request: Request, run: Run, emit: Emit) -> Outcome:
        run.kind, validation = request.kind, Validation(request, emit)
        outcome = await self._respond(request, run, validation)
        if why := outcome.why_no_probes:
            outcome.warn(f"the thinking cannot end early, because {why}")
        return await validation.passed(outcome)

    async def _respond(self, request: Request, run: Run, validation: Validation) -> Outcome:
        of = partial(Conversation.of, request.owner, request.messages)
        conversation = request.once("conversation", of) if request.messages else None
        party = self.party(request.owner)
        async with self.pool.lease(request.model, conversation, party, request.load) as lease:
            run.lease = lease
            while True:
                try:
                    return await self._respond_on(lease, request, run, validation)
                except EngineLost as loss:
                    if run.turn:  # from there on, the driver has tried every stand-in
                        raise
                    await lease.replace(loss)

    async def _respond_on(
        self, lease: Lease, request: Request, run: Run, validation: Validation
    ) -> Outcome:
        with ExitStack() as preparing:
            preparing.enter_context(request.once("siblings", Siblings).preparing())
            setup, card = await self.setup(request, lease.engine), lease.engine.card
            run.model, run.build, run.thinking_field = card.name, card.build, card.thinking_field
            run.terms = setup.terms
            if not (cause := self._why_native(setup)):
                return await self._over_ids(setup, lease, run, validation, preparing)
        return await self._natively(setup, lease, cause, run, validation.emit)

    def _why_native(self, setup: Setup) -> str | None:
        request = setup.request
        if self.settings.mode == "native" and request.prompt is None:
            return "--mode native"
        if setup.profile.hides_markers and setup.engine.chat_route and request.prompt is None:
            return "a model whose markers the server hides"
        if request.tools and request.tool_choice != "none" and not setup.profile.traits.syntax:
            return "this model's tool-call syntax"
        return request.needs_native

    async def _natively(
        self, setup: Setup, lease: Lease, cause: str, run: Run, emit: Emit
    ) -> Outcome:
        if not setup.engine.chat_route:
            problem = f"{cause} needs the chat route of an --upstream, and this engine has none"
            raise Rejected(problem + _FOR_MEDIA * (cause == MEDIA))
        if setup.request.max_tokens == 0:  # The chat route has to make a token, which we drop.
            one_token = replace(setup, request=replace(setup.request, max_tokens=1))
            outcome = await self._natively(one_token, lease, cause, run, lambda _: None)
            return replace(outcome, finish="length", completion_tokens=0, reasoning_tokens=0)
        turn = NativeTurn(setup, setup.engine, emit)
        run.attach(turn, turn.ledger)
        return await turn.run(lease)

    async def _over_ids(
        self, setup: Setup, lease: Lease, run: Run, validation: Validation, preparing: ExitStack
    ) -> Outcome:
        """The request's other choices do not start until `preparing` has been left."""
        request, prompts = setup.request, self.prompts(setup)
        earlier = run.resumes if run.resumes and run.resumes.fits(setup.engine.card) else None
        with preparing:
            prompt = earlier.prompt if earlier else await _prompt(setup, prompts)
            run.prompt_tokens = len(prompt.ids)
            if prompt.warning:
                warnings = (*request.warnings, prompt.warning)
                setup = replace(setup, request=replace(request, warnings=warnings))
            turn = None
            if request.max_tokens != 0:
                await setup.compile()
                turn = earlier.turn if earlier else await setup.turn(prompt)
        if turn is None:
            outcome = await warm_up(setup, prompt, lease)
            prompts.remember(prompt, ())
            return outcome
        driver = _driver(setup, prompt, turn, lease, validation.emit, earlier)
        run.attach(turn, driver.ledger)
        run.resumes = None
        # Log probabilities are too large to keep.
        if run.retryable and not request.sampling.get("n_probs"):
            run.suspend = partial(_suspended, run, validation, driver, turn, prompt, setup.engine)
        if earlier:
            run.inherited = Spent.of(turn)
            validation.emit(earlier.events)
        await driver.run()
        remakes = 0
        while remakes < _MOST_REMAKES and turn.can_make_again:
            if not await validation.calls_for_a_remake(turn.finish or "stop"):
                break
            brief, remakes = await setup.brief_for_a_remake(turn.brief), remakes + 1
            validation.start_again()
            await driver.run_again(brief)
        prompts.remember(prompt, turn.ids[len(prompt.ids) :])
        return replace(_outcome(setup, turn, driver.ledger), remakes=remakes)


async def _prompt(setup: Setup, prompts: Prompts) -> Prompt:
    build = partial(prompts.build, variables=setup.variables)
    if setup.request.truncates:
        return await truncated(setup.request, setup.engine.card.context, build)
    return await build(setup.request)


def _driver(
    setup: Setup, prompt: Prompt, turn: Turn, lease: Lease, emit: Emit, earlier: Suspended | None
) -> Driver:
    request, explained, on_progress = setup.request, setup.explained(prompt), None
    if prompt.joiner:
        emit = JoinerFilter(prompt.joiner, emit, lambda: bool(turn.finish)).emit
    if request.reports:
        watch = Telemetry(
            emit, request.reports, len(prompt.ids), lambda: turn.completion_tokens, explained or 0
        )
        emit, on_progress = watch.emit, watch.note_reading if explained is None else None
    # Choices that share a request cannot be stopped one by one, as a deadline would need.
    together = request.shared is not None and setup.terms.deadline is None and not earlier
    return Driver(
        turn,
        lease,
        request.sampling,
        emit,
        Ledger(explained),
        branch_points=request.once(
            ("branch_points", setup.profile), partial(setup.profile.branch_points.find, prompt.ids)
        ),
        lasting=bool(request.tools) or any("reasoning_content" in m for m in request.messages),
        media=prompt.media,
        on_progress=on_progress,
        clock=earlier.clock if earlier else None,
        siblings=request.once("siblings", Siblings) if together else None,
    )


def _suspended(
    run: Run, validation: Validation, driver: Driver, turn: Turn, prompt: Prompt, engine: Engine
) -> Suspended | None:
    if not turn.completion_tokens or not (driver.resumable or turn.finish):
        return None
    said = [*run.said, *validation.held]
    return Suspended(turn, prompt, said, engine.card.identity, driver.clock)


def _outcome(setup: Setup, turn: Turn, ledger: Ledger) -> Outcome:
    assert turn.finish
    after_cut = ledger.after_cut or LegReport()
    card = setup.engine.card
    shows_prompt = card.verbose or "prompt" in setup.request.reports
    return Outcome(
        finish=turn.finish,
        stop_string=turn.reader.stop_string,
        prompt_tokens=turn.prompt_tokens,
        cached_tokens=min(ledger.cached, turn.prompt_tokens),
        completion_tokens=turn.completion_tokens,
        reasoning_tokens=turn.thought_tokens,
        wrap_up_tokens=turn.transcript.wrap_up_tokens,
        mode=card.mode,
        budget=None if setup.profile.warning else turn.limits.thinking,
        ended_by=turn.ended_by,
        overrun=turn.overrun,
        reused=after_cut.reused,
        read=after_cut.read,
        reread=0 if setup.hides_cache_counts else ledger.reread,
        warnings=(*setup.warnings, *filter(None, [turn.warning, ledger.advice])),
        timings=ledger.timings,
        why_no_probes=setup.why_no_probes or ledger.why_no_probes,
        probes=ledger.probes,
        probe_tokens=ledger.probe_tokens,
        audit=_finding(turn, ledger),
        prompt=card.vocabulary.text(turn.ids[: turn.prompt_tokens]) if shows_prompt else None,
    )


def _finding(turn: Turn, ledger: Ledger) -> Finding | None:
    audit = next((policy for policy in turn.brief.policies if isinstance(policy, Audit)), None)
    if audit is None or not turn.thought_tokens:
        return None
    finding = audit.finding(turn.reader, ledger.probe_tokens, ledger.probe_seconds)
    return replace(finding, same=None) if turn.finish == "length" else finding
