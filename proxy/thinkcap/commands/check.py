"""`thinkcap check`: makes a planned cut and a live cut on the user's own model."""

from collections.abc import Iterator
from dataclasses import replace

from thinkcap.core.events import Answer, Event, Outcome
from thinkcap.core.request import Request, Wishes
from thinkcap.model.profile import Profile
from thinkcap.runtime.run import Run
from thinkcap.runtime.service import Service
from thinkcap.turn.handover import MOST_TOKENS_TO_SETTLE
from thinkcap_backends.protocol import ModelCard

_BUDGET = 48
_LIVE_CUT_AFTER = 24
_QUESTION = "How many primes are there between 1000 and 1200? Think it through with care."
_TEXT_SLACK = 8


async def check(service: Service, model: str | None) -> bool:
    async with service.pool.lease(model) as lease:
        engine, profile = lease.engine, await service.profile(lease.engine)
    card = engine.card
    for name, value in _facts(card, profile):
        print(f"{name:<13}{value}")
    why = engine.why_no_probes
    print(f"{'early exit':<13}{f'none, because {why}' if why else 'possible, with --budget auto'}")
    if profile.warning:
        print(f"\nFAILED: {profile.warning}")
        return False

    request = Request(
        [{"role": "user", "content": _QUESTION}],
        model=model,
        thinking=Wishes(_BUDGET, effort="high", grace=0, loop=False, confidence=False),
        max_tokens=4096,
        stop=(".", "\n"),  # one sentence of the answer is proof enough
        sampling={"temperature": 0},
    )
    problems: list[str] = []
    for name, live in (("planned cut", False), ("live cut", True)):
        asked = (
            replace(request, thinking=replace(request.thinking, budget=2048)) if live else request
        )
        outcome, answered, cause = await _try(service, asked, live)
        counted = outcome.reused is not None
        reading = f", reused {outcome.reused}, read {outcome.read}, read again {outcome.reread}"
        print(
            f"{name:<13}thought {outcome.reasoning_tokens}, overrun {outcome.overrun}"
            + reading * counted
        )
        problems += (f"{name}: {text}" for text in _problems(outcome, answered, cause, live))
    in_doubt = counted and engine.swaps_conversations
    forgetfulness = await _forgetfulness(service, request, card) if in_doubt else []
    for note in (*engine.advice, *forgetfulness, *engine.caveats):
        print(f"\nNote: {note}.")
    if not counted:
        print("\nThis server does not say what it reads, so re-reading was not checked.")
    print("", *(f"FAILED: {problem}" for problem in problems), sep="\n", end="")
    print("" if problems else "\nOK: the budget holds and an answer follows each cut.")
    return not problems


def _facts(card: ModelCard, profile: Profile) -> Iterator[tuple[str, object]]:
    yield "model", card.name
    yield "engine", f"{card.device}, {card.mode} mode, context {card.context}"
    if family := profile.family:
        yield "family", family.name
        yield "start", repr(family.start_marker)
        yield "natural end", repr(family.end_marker)
        yield "forced end", repr(family.forced_end)
    syntax = profile.traits.syntax
    yield "tool calls", syntax.name if syntax else "left to the upstream's own chat route"


async def _try(service: Service, request: Request, live: bool) -> tuple[Outcome, bool, str | None]:
    run = Run("check")
    answer: list[str] = []

    def watch(events: list[Event]) -> None:
        answer.extend(event.text for event in events if isinstance(event, Answer))
        if live and run.turn and run.turn.thought_tokens >= _LIVE_CUT_AFTER:
            run.answer_now()

    outcome = await service.respond(request, run, watch)
    return outcome, bool("".join(answer).strip()), run.ledger.reread_cause if run.ledger else None


async def _forgetfulness(service: Service, request: Request, card: ModelCard) -> list[str]:
    """See whether the engine still has one conversation after it has served another."""
    short = replace(request, thinking=Wishes(0), max_tokens=2)
    first, other = (
        replace(short, messages=[{"role": "user", "content": word * min(card.context // 32, 100)}])
        for word in ("one two ", "red blue ")
    )
    *_, again = [(await _try(service, asked, False))[0] for asked in (first, other, first)]
    if again.prompt_tokens - again.cached_tokens < 100:
        return []
    return [
        f"after another request, {again.prompt_tokens - again.cached_tokens} tokens of a prompt "
        "were read again, and a turn that is moved out of its slot would be too: raise the "
        "engine's --cache-ram"
    ]


def _problems(outcome: Outcome, answered: bool, cause: str | None, live: bool) -> Iterator[str]:
    thought = outcome.reasoning_tokens
    slack = _TEXT_SLACK if outcome.mode == "text" else 0
    if outcome.ended_by is None:
        yield (
            "the model did not think, so nothing was cut. Switch thinking on in its template, or "
            "name its markers with --family"
        )
    elif outcome.ended_by in ("model", "eos"):
        yield f"the model stopped thinking after {thought} tokens, before the cut could be tried"
    elif not live and not -slack <= thought - (outcome.budget or 0) <= MOST_TOKENS_TO_SETTLE:
        yield f"it thought {thought} tokens under a budget of {outcome.budget}; check --family"
    if not answered:
        yield "no answer followed; check that the forced end above is what the model expects"
    if outcome.reread:
        yield f"the engine read {outcome.reread} tokens again, because {cause}"
