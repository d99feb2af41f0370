"""Stored and background Responses, with their routes."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import orjson
import structlog
from aiohttp import web

from thinkcap.core.values import Integer
from thinkcap.dialects.dialect import Order
from thinkcap.dialects.errors import Interrupted, NoPreviousResponse
from thinkcap.dialects.limits import too_long
from thinkcap.dialects.responses import reader
from thinkcap.dialects.responses.stored import (
    Page,
    Storage,
    as_sent,
    as_stored,
    encoded,
    output_by_id,
    page_of,
    reference_in,
    response_with,
)
from thinkcap.dialects.responses.writer import ResponseWriter
from thinkcap.dialects.wire import MOST_BYTES, Wire, invalid, validate
from thinkcap.server.access import Access
from thinkcap.server.bodies import Bodies
from thinkcap.server.exchange import Exchange, json_response
from thinkcap.server.recording import Recording
from thinkcap.server.state import State
from thinkcap.store.responses import Stored
from thinkcap.store.store import Keepsake
from thinkcap_backends.errors import NotFound
from thinkcap_backends.leg import Json

_SWITCHED_OFF = "this proxy stores nothing (--keep-seconds 0)"

log = structlog.get_logger()


class _Retrieval(Wire):
    stream: bool = False
    starting_after: Integer = -1


@dataclass
class _Background(Keepsake):
    recording: Recording
    writer: ResponseWriter | None
    """Until it has ended."""

    @property
    def size(self) -> int:
        return self.recording.size

    @property
    def running(self) -> bool:
        return self.recording.running

    def trim(self) -> None:
        self.recording.trim()


class StoredResponses:
    """Reads a Responses request with the history that it refers to, and stores what comes of it."""

    def __init__(self, state: State, access: Access, bodies: Bodies) -> None:
        self._streams, self._store = state.streams, state.responses
        self._access, self._bodies = access, bodies

    @property
    def routes(self) -> list[web.RouteDef]:
        return [
            route
            for path in ("/v1/responses/{id}", "/responses/{id}")
            for route in (
                web.get(path, self._retrieve),
                web.delete(path, self._delete),
                web.post(path + "/cancel", self._cancel),
                web.get(path + "/input_items", self._list_input),
            )
        ]

    async def read(self, http: web.Request, data: bytes) -> tuple[Order, Sequence[bytes] | None]:
        """The order, and also its input if it is to run in the background."""
        holder, raw = self._access.holder(http), await self._bodies.parse(data, lambda raw: raw)
        asked = validate(Storage, raw)
        stores = asked.store and self._streams.enabled
        if asked.background and not stores:
            why = "it needs store: true" if self._streams.enabled else _SWITCHED_OFF
            raise invalid("background", why)
        earlier = await self._history(holder, asked.previous_response_id)
        given = [{"content": own}] if isinstance(own := raw.get("input") or [], str) else own
        if not isinstance(given, list):
            raise invalid("input", "it should be a text or a list of items")
        found = await self._referred_to(holder, given)
        raw |= {"store": stores, "background": asked.background}
        items: Sequence[bytes] = ()
        if stores or earlier or found:
            items = [*earlier, *(found.get(n) or encoded(item) for n, item in enumerate(given))]
        if earlier or found:  # The whole has to be within the same limits as any body.
            self._bodies.grow(http, _within_limits(sum(map(len, [*earlier, *found.values()]))))
            whole = orjson.dumps(raw | {"input": list(map(orjson.Fragment, items))})
            order = await self._bodies.parse(whole, reader.read)
        else:
            order = await self._bodies.work(len(data), partial(reader.read, raw))
        if stores:
            _writer_of(order).store = partial(self._keep, holder, items)
        return order, items if asked.background else None

    async def begin_in_background(
        self, http: web.Request, exchange: Exchange, given: Sequence[bytes]
    ) -> web.StreamResponse:
        holder, writer = exchange.holder, _writer_of(exchange.order)
        unfinished = as_stored(writer.failed(Interrupted()), given)
        if unfinished.size > self._store.capacity:
            raise invalid(
                "background", "the input is larger than --keep-mb, so it cannot be stored"
            )
        storing = self._store.add(holder, writer.id, unfinished, running=True)
        exchange.runs[0].in_background = True
        recording = Recording(exchange, waits_for_a_token=False)
        background = _Background(recording, writer)
        recording.on_growth = partial(self._streams.update, holder, writer.id, background)
        recording.on_end += [self._bodies.detach(http), partial(self._settle, holder, background)]
        self._streams.put(holder, writer.id, background)
        try:
            await storing
        except BaseException:  # No client has its id.
            await recording.cancel()
            raise
        if exchange.order.stream:
            return await recording.play(http, 0)
        return json_response(writer.without_output("queued"))

    def _settle(self, holder: str, background: _Background) -> None:
        writer, background.writer = background.writer, None
        assert writer
        self._streams.update(holder, writer.id, background)

    def _keep(
        self, holder: str, given: Sequence[bytes], response: Json
    ) -> "asyncio.Future[None] | None":
        stored = as_stored(response, given)
        if response["background"]:
            storing = self._store.finish(holder, response["id"], stored)
        elif stored.size <= self._store.capacity:
            storing = self._store.add(holder, response["id"], stored)
        else:
            response["store"] = False
            return None
        storing.add_done_callback(_log_failure)
        return storing

    async def _history(self, holder: str, previous: str | None) -> list[bytes]:
        if not previous:
            return []
        stored = await self._store.find(holder, previous, with_history=True)
        if self._running(holder, previous) or (stored and stored.runs_elsewhere):
            raise invalid("previous_response_id", "that response has not ended yet")
        if stored:
            return [*stored.given, *stored.made]
        why = "it was not stored, or has expired" if self._streams.enabled else _SWITCHED_OFF
        raise NoPreviousResponse(
            f"previous response with id {previous[:80]!r} not found: {why}; "
            "send the whole conversation as input",
            param="previous_response_id",
        )

    async def _referred_to(self, holder: str, given: list[Any]) -> dict[int, bytes]:
        """The stored items that references stand for, by their places."""
        wanted = {n: name for n, item in enumerate(given) if (name := reference_in(item))}
        names, known = set(wanted.values()), dict[str, bytes]()
        for response in dict.fromkeys(map(response_with, wanted.values())):
            if (stored := await self._store.find(holder, response)) is None:
                break  # The reader names what is missing.
            known |= {name: item for name, item in output_by_id(stored).items() if name in names}
            _within_limits(sum(map(len, known.values())))
        return {n: known[name] for n, name in wanted.items() if name in known}

    def _running(self, holder: str, name: str) -> ResponseWriter | None:
        background = self._streams.get(holder, name, _Background)
        return background.writer if background else None

    def _address(self, http: web.Request) -> tuple[str, str]:
        return self._access.holder(http), http.match_info["id"]

    async def _stored(self, http: web.Request, *, with_history: bool = False) -> Stored:
        holder, name = self._address(http)
        if stored := await self._store.find(holder, name, with_history=with_history):
            return stored
        raise NotFound(f"there is no response {name[:80]!r}: it was not stored, or has expired")

    async def _response(self, http: web.Request) -> Json:
        if writer := self._running(*self._address(http)):
            return writer.without_output("queued" if writer.run.waiting else "in_progress")
        return as_sent(await self._stored(http))

    async def _retrieve(self, http: web.Request) -> web.StreamResponse:
        query, response = validate(_Retrieval, dict(http.query)), await self._response(http)
        if not query.stream:
            return json_response(response)
        if (background := self._streams.get(*self._address(http), _Background)) is None:
            raise invalid(
                "stream", "only a background response's events are kept, and not for ever"
            )
        tape, last = background.recording.tape, query.starting_after
        offset = 0 if last < 0 else tape.after(ResponseWriter.ending_of(last))
        if offset is None or offset < tape.start:
            raise invalid(
                "starting_after", "there is no such event, or --keep-mb had no room for it"
            )
        return await background.recording.play(http, offset)

    async def _cancel(self, http: web.Request) -> web.Response:
        if background := self._streams.get(*self._address(http), _Background):
            await background.recording.cancel()
        if (stored := await self._stored(http)).runs_elsewhere:
            raise invalid("", "another thinkcap is running that response, so cancel it there")
        if not (response := as_sent(stored))["background"]:
            raise invalid("", "only a background response can be cancelled")
        return json_response(response)

    async def _delete(self, http: web.Request) -> web.Response:
        holder, name = self._address(http)
        await self._response(http)
        if background := self._streams.take(holder, name, _Background):
            await background.recording.cancel()
        await self._store.delete(holder, name)
        return json_response({"id": name, "object": "response.deleted", "deleted": True})

    async def _list_input(self, http: web.Request) -> web.Response:
        given = (await self._stored(http, with_history=True)).given
        page = validate(Page, dict(http.query))
        return json_response(await asyncio.to_thread(page_of, given, http.match_info["id"], page))


def _writer_of(order: Order) -> ResponseWriter:
    assert isinstance(order.writer, ResponseWriter)
    return order.writer


def _within_limits(drawn: int) -> int:
    if drawn > MOST_BYTES:
        raise too_long(f"the stored history is larger than {MOST_BYTES >> 20} MiB")
    return drawn


def _log_failure(storing: "asyncio.Future[None]") -> None:
    if not storing.cancelled() and (error := storing.exception()):
        log.error("a response could not be stored", cause=str(error))
