"""A request for no tokens, which only has the engine read its prompt into the cache."""

from contextlib import aclosing

from thinkcap.core.events import Outcome
from thinkcap.runtime.setup import Setup
from thinkcap_backends.leg import Leg
from thinkcap_backends.pool import Lease
from thinkcap_backends.sampling import placing


async def warm_up(setup: Setup, ids: list[int], lease: Lease) -> Outcome:
    """An engine has to make one token, which it never commits and which we drop."""
    sampling = placing(setup.request.sampling)
    leg = Leg(ids, 1, sampling=sampling, opens=True, forks=setup.profile.forks.find(ids))
    async with lease.seat(ids) as seat, aclosing(seat.generate(leg)) as stream:
        async for _ in stream:
            pass
    return Outcome(
        finish="length",
        prompt_tokens=len(ids),
        cached_tokens=min(seat.report.reused or 0, len(ids)),
        mode=setup.engine.card.mode,
        warning=setup.warning,
        timings=seat.report.timings,
    )
