"""Resumable streams, with llama-server's header and routes, so that its web UI works."""

from functools import partial

from aiohttp import web
from pydantic import Field

from thinkcap.core.values import Count
from thinkcap.dialects.dialect import Order
from thinkcap.dialects.wire import Wire, invalid, validate
from thinkcap.server.access import Access
from thinkcap.server.bodies import Bodies
from thinkcap.server.exchange import Exchange, json_response
from thinkcap.server.recording import Recording
from thinkcap.store.store import Store
from thinkcap_backends.errors import Failure, NotFound


class _Query(Wire):
    conv_id: str = Field(min_length=1)
    offset: Count = Field(0, alias="from")


class _Lookup(Wire):
    conversation_ids: list[str] = Field(default_factory=list, fail_fast=True)


class Streams:
    """Each key has at most one stream for each conversation id."""

    def __init__(self, store: Store, access: Access, bodies: Bodies) -> None:
        self._store, self._access, self._bodies = store, access, bodies

    @property
    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/v1/stream", self._resume),
            web.delete("/v1/stream", self._stop),
            web.post("/v1/streams/lookup", self._look_up),
        ]

    def is_wanted(self, http: web.Request, order: Order) -> bool:
        return bool(self._store.enabled and order.stream and _conversation(http))

    def turns_replaced_by(self, http: web.Request) -> int:
        recording = self._store.get(self._access.holder(http), _conversation(http), Recording)
        return recording.turns if recording and recording.running else 0

    async def begin(self, http: web.Request, exchange: Exchange) -> web.StreamResponse:
        holder, name = exchange.holder, _conversation(http)
        replaced = self._store.take(holder, name, Recording)
        recording = Recording(exchange, waits_for_a_token=True)
        recording.on_growth = update = partial(self._store.update, holder, name, recording)
        recording.on_end += [update, self._bodies.detach(http)]
        self._store.put(holder, name, recording)
        if replaced:
            await replaced.cancel()
        try:
            await recording.opened()
        except Failure:
            if self._store.get(holder, name, Recording) is recording:
                self._store.take(holder, name, Recording)
            raise
        return await recording.play(http, 0)

    async def _resume(self, http: web.Request) -> web.StreamResponse:
        query = _query(http)
        recording = self._store.get(self._access.holder(http), query.conv_id, Recording)
        if recording is None:
            raise NotFound("there is no such stream, or it has expired", param="conv_id")
        if query.offset < recording.tape.start:
            raise invalid("from", "that part of the stream is gone, to stay within --keep-mb")
        return await recording.play(http, query.offset)

    async def _stop(self, http: web.Request) -> web.Response:
        if recording := self._store.take(
            self._access.holder(http), _query(http).conv_id, Recording
        ):
            await recording.cancel()
        return web.Response(status=204)

    async def _look_up(self, http: web.Request) -> web.Response:
        """Behind a router, the web UI files a stream under its id, `::` and the model's name."""
        body = await self._bodies.parse(await self._bodies.read(http), partial(validate, _Lookup))
        asked, found = set(body.conversation_ids), []
        for name, recording in self._store.all(self._access.holder(http), Recording).items():
            if name in asked or str(name).partition("::")[0] in asked:
                recording.catch_up()
                found.append(
                    {
                        "conversation_id": name,
                        "is_done": not recording.running,
                        "total_bytes": recording.tape.end,
                        "started_at": recording.started_at,
                        "completed_at": recording.completed_at,
                    }
                )
        return json_response(found)


def _conversation(http: web.Request) -> str:
    return http.headers.get("X-Conversation-Id", "").encode(errors="replace").decode()


def _query(http: web.Request) -> _Query:
    return validate(_Query, {name: value for name, value in http.query.items() if value})
