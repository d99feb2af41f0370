"""Takes a request for a turn: reads it, admits it, and chooses how it is answered."""

import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from aiohttp import web

from thinkcap.config.terms import with_preset
from thinkcap.dialects.dialect import Order
from thinkcap.dialects.errors import QueueFull
from thinkcap.dialects.messages import reader as messages
from thinkcap.dialects.responses import reader as responses
from thinkcap.observe.activity import Activity
from thinkcap.runtime.relief import Relief
from thinkcap.runtime.service import Service
from thinkcap.server.access import Access
from thinkcap.server.bodies import Bodies
from thinkcap.server.exchange import Exchange, json_response
from thinkcap.server.gate import BECAME_A_TURN
from thinkcap.server.models import check_preset
from thinkcap.server.retries import Retries, Sameness
from thinkcap.server.state import State
from thinkcap.server.stored_responses import StoredResponses
from thinkcap.server.streams import Streams
from thinkcap_backends.leg import Json

Dialect = Callable[[Json], Order]


class Orders:
    """A turn runs in the background, as a resumable stream, or tied to its connection."""

    def __init__(
        self,
        service: Service,
        activity: Activity,
        access: Access,
        bodies: Bodies,
        state: State,
        refuse_if_closing: Callable[[], None],
    ) -> None:
        self._service, self._activity = service, activity
        self._access, self._bodies = access, bodies
        self._refuse_if_closing = refuse_if_closing
        self._responses = StoredResponses(state, access, bodies)
        self._streams = Streams(state.streams, access, bodies)
        self._retries = Retries(state.streams)
        self.relief = Relief(activity.running, lambda: service.settings.max_wait)
        self.routes = [*self._responses.routes, *self._streams.routes]

    async def generate(self, dialect: Dialect, http: web.Request) -> web.StreamResponse:
        order, in_background, sameness = await self._read(dialect, http)
        resumable = not in_background and self._streams.is_wanted(http, order)
        replaced = self._streams.turns_replaced_by(http) if resumable else 0
        self._admit(self._access.owner(http), len(order.requests) - replaced)
        http[BECAME_A_TURN] = True
        exchange = Exchange(order, self._access.holder(http), self._service, self._activity)
        self.relief.watch()
        if in_background:
            return await self._responses.begin_in_background(http, exchange, in_background)
        if resumable:
            return await self._streams.begin(http, exchange)
        return await self._retries.respond(http, exchange, sameness)

    async def count(self, dialect: Dialect, http: web.Request) -> web.Response:
        order, _, _ = await self._read(dialect, http)
        request = order.requests[0]
        kind = {} if dialect is messages.read else {"object": "response.input_tokens"}
        return json_response({**kind, "input_tokens": await self._service.count_tokens(request)})

    async def _read(
        self, dialect: Dialect, http: web.Request
    ) -> tuple[Order, Sequence[bytes] | None, Sameness]:
        data = await self._bodies.read(http)
        if dialect is responses.read:
            order, in_background = await self._responses.read(http, data)
        else:
            order, in_background = await self._bodies.parse(data, dialect), None
        sameness = await self._bodies.work(len(data), partial(Sameness.of, http, data))
        self._refuse_if_closing()
        owner = self._access.owner(http)
        scope, draw = self._access.cache_scope(owner), random.random()
        sent = partial(
            replace, owner=owner, cache_scope=scope, streamed=order.stream, audit_draw=draw
        )
        requests = [
            with_preset(sent(request), self._service.settings) for request in order.requests
        ]
        check_preset(requests[0], self._service.pool)
        return replace(order, requests=requests), in_background, sameness

    def _admit(self, owner: str, turns: int) -> None:
        """Each key has a queue's worth of its own, so that none can get another's refused."""
        members, most = self._service.pool.members, self._service.settings.max_queue
        slots = sum(member.engine.slots.count if member.engine else 1 for member in members)
        slots = min(slots, self._service.party(owner).most_running or slots)
        own = sum(run.owner == owner for run in self._activity.running)
        if own and own + turns > slots + most:
            raise QueueFull(f"the queue of {most} turns is full: try again, or raise --max-queue")
