"""What `thinkcap serve` tells a person at a terminal."""

import asyncio
import sys

from thinkcap.observe.overview import overview
from thinkcap.runtime.service import Service
from thinkcap_backends.pool.member import NOT_REACHED

_POLL_SECONDS = 0.05
_HOW_TO_SET_ONE = "no limit, unless a request names one; set it with --budget"


async def greet(service: Service, url: str) -> None:
    members = service.pool.members
    while any(member.problem == NOT_REACHED for member in members):
        await asyncio.sleep(_POLL_SECONDS)
    served = overview(service.pool, service.settings)
    lines = {
        "Model": served.models,
        "Engine": served.engines,
        "Context": served.contexts,
        "Waiting": [member.problem for member in members if member.problem],
        "Budget": [_HOW_TO_SET_ONE] if served.budgets == ["no limit"] else served.budgets,
        "Presets": served.presets,
        "Base URL": [f"{url}/v1"],
        "Dashboard": [f"{url}/thinkcap"],
    }
    text = "".join(f"  {name:<11}{'; '.join(line)}\n" for name, line in lines.items() if line)
    # An upstream chooses its models' names, and must not steer the terminal with them.
    print("", "".join(c for c in text if c.isprintable() or c == "\n"), sep="\n", file=sys.stderr)
