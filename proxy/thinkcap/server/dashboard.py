"""The data that the dashboard polls."""

import time
from collections import Counter
from functools import partial
from heapq import nlargest
from typing import Literal

from aiohttp import web

from thinkcap.dialects.wire import Wire, validate
from thinkcap.observe.activity import Activity
from thinkcap.observe.ended import Ended, Trouble
from thinkcap.observe.history import REFUSALS, TURNS
from thinkcap.observe.overview import overview
from thinkcap.observe.record import Record
from thinkcap.observe.tallies import tallies
from thinkcap.runtime.run import Run
from thinkcap.runtime.service import Service
from thinkcap.server.access import Access
from thinkcap.server.exchange import json_response
from thinkcap_backends.leg import Json
from thinkcap_backends.pool.member import Member


class _Query(Wire):
    span: Literal["hour", "day", "month"] = "hour"


class Dashboard:
    """Each key sees its own turns. An admin sees all, or chooses one key."""

    def __init__(
        self, service: Service, activity: Activity, record: Record, access: Access
    ) -> None:
        self._service, self._activity = service, activity
        self._record, self._access = record, access

    def state(self, http: web.Request) -> Json:
        activity, access, pool = self._activity, self._access, self._service.pool
        viewer, owner, admin = access.owner(http), self._chosen(http), access.purview(http) is None
        histories = {name: h for name, h in activity.histories.items() if owner in (None, name)}
        turns = (ended for history in histories.values() for ended in history.turns)
        refusals = [(name, trouble) for name, h in histories.items() for trouble in h.refusals]
        if owner and not admin and access.sees_everything(http):  # These had no valid key.
            refusals += [("", trouble) for trouble in activity.histories[""].refusals]
        waits = [time.monotonic() - run.started for run in activity.running if run.waiting]
        running = (run for run in activity.running if owner in (None, run.owner))
        return {
            "running": [_running(run) for run in sorted(running, key=lambda run: run.waiting)],
            "queue": {"waiting": len(waits), "longest": max(waits, default=0)},
            "recent": [_ended(e, viewer) for e in nlargest(TURNS, turns, key=lambda e: e.at)],
            "refused": [
                _refused(name, trouble, viewer)
                for name, trouble in nlargest(REFUSALS, refusals, key=lambda pair: pair[1].at)
            ],
            "totals": sum((history.totals for history in histories.values()), Counter[str]()),
            "keys": sorted(access.holders) if admin else [],
            "upstreams": list(map(_upstream, pool.members)),
            "viewer": viewer,
            "admin": admin,
            "served": overview(pool, self._service.settings, viewer),
        }

    async def history(self, http: web.Request) -> web.Response:
        span, salted = validate(_Query, dict(http.query)).span, self._record.salted
        holders, owner = self._access.holders, self._chosen(http)
        holder = None if owner is None else salted(holders.get(owner, ""))
        names = {salted(own): name for name, own in holders.items()}
        query = partial(tallies, span=span, holder=holder, names=names)
        return json_response(await self._record.read(query))

    def _chosen(self, http: web.Request) -> str | None:
        """The key whose turns are shown. None means all."""
        own = self._access.purview(http)
        return (http.query.get("key") or None) if own is None else own


def _running(run: Run) -> Json:
    ledger, turn = run.ledger, run.turn
    if run.waiting or not (turn and ledger and ledger.seated_at):
        state, since = "waiting", run.started
    elif ledger.first_token_at is None:
        state, since = "reading", ledger.seated_at
    elif turn.is_thinking:
        state, since = "thinking", ledger.first_token_at
    else:
        state, since = "answering", ledger.thought_until or ledger.first_token_at
    return {
        "id": run.id,
        "key": run.owner,
        "model": run.model,
        "state": state,
        "seconds": time.monotonic() - since,
        "can_be_cut": turn is None or turn.may_think,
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
        "wrap_up": ended.tokens.wrap_up,
        "answer": ended.tokens.answer,
        "budget": ended.budget,
        "read": outcome and outcome.read,
        "reread": outcome and outcome.reread,
    }


def _refused(owner: str, trouble: Trouble, viewer: str) -> Json:
    return {
        "at": trouble.at,
        "key": owner,
        "route": trouble.route,
        "status": trouble.status,
        "message": _message(trouble, own=owner == viewer),
    }


def _message(trouble: Trouble, *, own: bool) -> str:
    return trouble.message if own or not trouble.may_quote else trouble.code.replace("_", " ")


def _upstream(member: Member) -> Json:
    return {
        "name": member.source.name,
        "kind": member.kind,
        "problem": member.problem,
        "doubt": member.doubt,
        "turns": member.turns,
        "slots": member.engine and member.engine.slots.count,
    }
