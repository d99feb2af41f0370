"""The page at `/thinkcap`, and the data that it polls."""

import base64
import hashlib
import re
import time
from bisect import bisect_left
from collections import Counter
from functools import cache
from importlib.resources import files

from aiohttp import web

from thinkcap.runtime.activity import Activity, Ended
from thinkcap.runtime.run import Run
from thinkcap_backends.leg import Json
from thinkcap_backends.pool import Pool

_ROWS = 20
_EDGES = (0, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16_384)


async def page(_: web.Request) -> web.Response:
    html, policy = _page()
    headers = {"Content-Security-Policy": policy}
    return web.Response(text=html, content_type="text/html", headers=headers)


@cache
def _page() -> tuple[str, str]:
    html = files(__package__).joinpath("dashboard.html").read_text(encoding="utf-8")
    sources = [
        f"{tag}-src 'sha256-{base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()}'"
        for tag, code in re.findall(r"<(style|script)>(.*?)</\1>", html, re.DOTALL)
    ]
    rules = ["default-src 'none'", "connect-src 'self'", "img-src data:", "frame-ancestors 'none'"]
    return html, "; ".join(rules + sources)


def state(activity: Activity, pool: Pool, owner: str | None) -> Json:
    """Only the turns of that key, or with None those of all."""
    recent = [ended for ended in activity.recent if owner in (None, ended.owner)]
    lengths = Counter(bisect_left(_EDGES, e.outcome.reasoning_tokens) for e in recent if e.outcome)
    labels = ["0", *(f"≤{edge}" for edge in _EDGES[1:]), "more"]
    return {
        "running": [_running(run) for run in activity.running if owner in (None, run.owner)],
        "recent": [_ended(ended) for ended in recent[: -_ROWS - 1 : -1]],
        "lengths": [{"label": label, "turns": lengths[n]} for n, label in enumerate(labels)],
        "keys": [
            {"name": name, **used}
            for name, used in sorted(activity.usage.items())
            if name and owner in (None, name)
        ],
        "upstreams": [
            {
                "name": member.source.name,
                "problem": member.problem,
                "turns": member.turns,
                "slots": member.engine and member.engine.slots.count,
            }
            for member in pool.members
        ],
    }


def _running(run: Run) -> Json:
    turn = run.turn
    thinking = turn is None or turn.may_think
    return {
        "id": run.id,
        "key": run.owner,
        "model": run.model,
        "seconds": time.monotonic() - run.started,
        "state": "waiting" if run.waiting else "thinking" if thinking else "answering",
        "thinking": turn.thought_tokens if turn else 0,
        "budget": turn.limits.thinking if turn and turn.limits else None,
    }


def _ended(ended: Ended) -> Json:
    outcome = ended.outcome
    return {
        "id": ended.id,
        "key": ended.owner,
        "model": ended.model,
        "seconds": ended.seconds,
        "ended_by": outcome.ended_by if outcome else ended.problem,
        "thinking": outcome and outcome.reasoning_tokens,
        "budget": outcome and outcome.budget,
        "read": outcome and outcome.read,
        "reread": outcome and outcome.reread,
    }
