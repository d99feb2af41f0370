"""A request for no tokens, which only has the engine read its prompt into the cache."""

from contextlib import aclosing

from thinkcap.core.events import Outcome
from thinkcap.model.prompt.build import Prompt
from thinkcap.runtime.ledger import Ledger
from thinkcap.runtime.setup import Setup
from thinkcap_backends.leg import Leg
from thinkcap_backends.pool.lease import Lease
from thinkcap_backends.sampling import placing


async def warm_up(setup: Setup, prompt: Prompt, lease: Lease) -> Outcome:
    """An engine has to make one token, which it never commits and which we drop."""
    ids, sampling = prompt.ids, placing(setup.request.sampling)
    ledger = Ledger(setup.explained(prompt))
    ledger.begin(len(ids), after_cut=False)
    leg = Leg(
        ids,
        1,
        sampling=sampling,
        opens=True,
        final=True,
        branch_points=setup.profile.branch_points.find(ids),
        media=prompt.media,
    )
    async with lease.seat(ids) as seat, aclosing(seat.generate(leg)) as stream:
        async for _ in stream:
            pass
    ledger.end(seat.report, len(ids), 0)
    return Outcome(
        finish="length",
        prompt_tokens=len(ids),
        cached_tokens=min(ledger.cached, len(ids)),
        mode=setup.engine.card.mode,
        warnings=setup.warnings,
        timings=ledger.timings,
    )
