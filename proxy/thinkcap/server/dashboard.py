"""The page at `/thinkcap`, and the data that it polls."""

import base64
import hashlib
import time
from collections import Counter
from collections.abc import Iterable
from functools import cache
from heapq import nlargest
from importlib.resources import files
from itertools import islice

from aiohttp import web

from thinkcap.observe.activity import Activity
from thinkcap.observe.history import LENGTHS, MINUTES, Ended, History, Trouble
from thinkcap.runtime.run import Run
from thinkcap_backends.leg import Json
from thinkcap_backends.pool.member import Member
from thinkcap_backends.pool.pool import Pool

_ROWS, _REFUSALS = 20, 10
_LENGTH_LABELS = ("0", *(f"≤{edge}" for edge in LENGTHS[1:]), "more")


async def page(_: web.Request) -> web.Response:
    html, policy = _page()
    headers = {"Content-Security-Policy": policy}
    return web.Response(text=html, content_type="text/html", headers=headers)


@cache
def _page() -> tuple[str, str]:
    """The style and the script go inside the page, so it works under any prefix with no key."""
    folder = files(__package__) / "page"
    html = (folder / "index.html").read_text(encoding="utf-8")
    rules = ["default-src 'none'", "connect-src 'self'", "img-src data:", "frame-ancestors 'none'"]
    for tag, name in (("style", "style.css"), ("script", "script.js")):
        code = (folder / name).read_text(encoding="utf-8")
        html = html.replace(f"<{tag}></{tag}>", f"<{tag}>{code}</{tag}>")
        digest = base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()
        rules.append(f"{tag}-src 'sha256-{digest}'")
    return html, "; ".join(rules)


def state(activity: Activity, pool: Pool, owner: str | None, *, viewer: str) -> Json:
    """Only the turns of that key, or with None those of all. `viewer` is the key that asks."""
    histories = {name: h for name, h in activity.histories.items() if owner in (None, name)}
    turns = (ended for h in histories.values() for ended in islice(reversed(h.turns), _ROWS))
    refusals = ((name, trouble) for name, h in histories.items() for trouble in h.refusals)
    waits = [time.monotonic() - run.started for run in activity.running if run.waiting]
    return {
        "running": [_running(run) for run in activity.running if owner in (None, run.owner)],
        "queue": {"waiting": len(waits), "longest": max(waits, default=0)},
        "recent": [_ended(e, viewer) for e in nlargest(_ROWS, turns, key=lambda e: e.at)],
        "refused": [
            {"at": trouble.at, "key": name, "status": trouble.status}
            | {"message": _message(trouble, own=name == viewer)}
            for name, trouble in nlargest(_REFUSALS, refusals, key=lambda pair: pair[1].at)
        ],
        **_totals(list(histories.values())),
        "keys": [
            {"name": name, **history.usage} for name, history in sorted(histories.items()) if name
        ],
        "upstreams": list(map(_upstream, pool.members)),
    }


def _running(run: Run) -> Json:
    thinking = run.turn is None or run.turn.may_think
    return {
        "id": run.id,
        "key": run.owner,
        "model": run.model,
        "seconds": time.monotonic() - run.started,
        "state": "waiting" if run.waiting else "thinking" if thinking else "answering",
        "told_to_answer": run.cut_for is not None,
        "thinking": run.thought_tokens,
        "budget": run.budget,
    }


def _ended(ended: Ended, viewer: str) -> Json:
    outcome = ended.outcome
    return {
        "id": ended.id,
        "key": ended.owner,
        "model": ended.model,
        "at": ended.at,
        "seconds": ended.seconds,
        "result": ended.result,
        "ended_by": outcome.ended_by if outcome else ended.problem,
        "message": ended.trouble and _message(ended.trouble, own=ended.owner == viewer),
        "thinking": ended.tokens.thinking,
        "answer": ended.tokens.answer,
        "budget": ended.budget,
        "read": outcome and outcome.read,
        "reread": outcome and outcome.reread,
    }


def _message(trouble: Trouble, *, own: bool) -> str:
    return trouble.message if own or not trouble.may_quote else trouble.code.replace("_", " ")


def _totals(histories: list[History]) -> Json:
    now = int(time.time() // 60)
    minutes = {
        minute: _sum(h.minutes[minute] for h in histories if minute in h.minutes)
        for minute in range(now - MINUTES + 1, now + 1)
    }
    lengths = sum((history.lengths for history in histories), Counter[int]())
    return {
        "totals": _sum(history.usage + history.reading for history in histories),
        "minutes": [
            {"at": minute * 60, "thinking": used["thinking"], "answer": used["answer"]}
            for minute, used in minutes.items()
        ],
        "endings": _sum(history.endings for history in histories).most_common(),
        "lengths": [{"label": name, "turns": lengths[n]} for n, name in enumerate(_LENGTH_LABELS)],
    }


def _sum(counters: Iterable[Counter[str]]) -> Counter[str]:
    return sum(counters, Counter())


def _upstream(member: Member) -> Json:
    return {
        "name": member.source.name,
        "kind": member.kind,
        "problem": member.problem,
        "turns": member.turns,
        "slots": member.engine and member.engine.slots.count,
    }
