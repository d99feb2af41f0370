"""Stored and background Responses, with their routes."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import orjson
from aiohttp import web

from thinkcap.core.values import Integer
from thinkcap.dialects.dialect import Order
from thinkcap.dialects.errors import NoPreviousResponse
from thinkcap.dialects.limits import too_long
from thinkcap.dialects.responses import reader
from thinkcap.dialects.responses.stored import (
    Input,
    Output,
    Page,
    Storage,
    encoded,
    reference_in,
    response_with,
)
from thinkcap.dialects.responses.writer import ResponseWriter
from thinkcap.dialects.wire import MOST_BYTES, Wire, invalid, validate
from thinkcap.server.access import Access
from thinkcap.server.bodies import Bodies
from thinkcap.server.exchange import Exchange, json_response
from thinkcap.server.recording import Recording
from thinkcap.store.store import Keepsake, Store
from thinkcap_backends.errors import NotFound
from thinkcap_backends.leg import Json

_SWITCHED_OFF = "this proxy stores nothing (--keep-seconds 0)"


class _Retrieval(Wire):
    stream: bool = False
    starting_after: Integer = -1


@dataclass
class _Background(Keepsake):
    recording: Recording
    writer: ResponseWriter | None
    """Until it has ended."""
    given: Input | None
    """The same."""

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

    def __init__(self, store: Store, access: Access, bodies: Bodies) -> None:
        self._store, self._access, self._bodies = store, access, bodies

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

    async def read(self, http: web.Request, data: bytes) -> tuple[Order, Input | None]:
        """The order, and also its input if it is to run in the background."""
        owner, raw = self._access.owner(http), await self._bodies.parse(data, lambda raw: raw)
        asked = validate(Storage, raw)
        stores = asked.store and self._store.enabled
        if asked.background and not stores:
            why = "it needs store: true" if self._store.enabled else _SWITCHED_OFF
            raise invalid("background", why)
        earlier = self._history(owner, asked.previous_response_id)
        given = [{"content": own}] if isinstance(own := raw.get("input") or [], str) else own
        if not isinstance(given, list):
            raise invalid("input", "it should be a text or a list of items")
        found = {n: stored for n, item in enumerate(given) if (stored := self._item(owner, item))}
        raw |= {"store": stores, "background": asked.background}
        items: Sequence[bytes] = ()
        if stores or earlier or found:
            items = [*earlier, *(found.get(n) or encoded(item) for n, item in enumerate(given))]
        if earlier or found:  # The whole has to be within the same limits as any body.
            if (drawn := sum(map(len, [*earlier, *found.values()]))) > MOST_BYTES:
                raise too_long(f"the stored history is larger than {MOST_BYTES >> 20} MiB")
            self._bodies.grow(http, drawn)
            whole = orjson.dumps(raw | {"input": list(map(orjson.Fragment, items))})
            order = await self._bodies.parse(whole, reader.read)
        else:
            order = await self._bodies.work(len(data), partial(reader.read, raw))
        if stores:
            _writer_of(order).on_end = partial(self._keep, owner, items)
        return order, Input(items) if asked.background else None

    async def begin_in_background(
        self, http: web.Request, exchange: Exchange, given: Input
    ) -> web.StreamResponse:
        owner, writer = exchange.runs[0].owner, _writer_of(exchange.order)
        exchange.runs[0].in_background = True
        recording = Recording(exchange, waits_for_a_token=False)
        background = _Background(recording, writer, given)
        recording.on_growth = partial(self._store.update, owner, writer.id, background)
        recording.on_end += [self._bodies.detach(http), partial(self._settle, owner, background)]
        self._store.put(owner, writer.id, background)
        if exchange.order.stream:
            return await recording.play(http, 0)
        return json_response(writer.without_output("queued"))

    def _settle(self, owner: str, background: _Background) -> None:
        writer, background.writer, background.given = background.writer, None, None
        assert writer
        self._store.update(owner, writer.id, background)

    def _keep(self, owner: str, items: Sequence[bytes], response: Json) -> None:
        self._store.put(owner, response["id"], Input(items))
        self._store.put(owner, response["id"], Output.of(response))

    def _history(self, owner: str, previous: str | None) -> list[bytes]:
        if not previous:
            return []
        given, made = (
            self._store.get(owner, previous, Input),
            self._store.get(owner, previous, Output),
        )
        if given and made:
            return [*given.items, *made.items.values()]
        if self._running(owner, previous):
            raise invalid("previous_response_id", "that response has not ended yet")
        why = "it was not stored, or has expired" if self._store.enabled else _SWITCHED_OFF
        raise NoPreviousResponse(
            f"previous response with id {previous[:80]!r} not found: {why}; "
            "send the whole conversation as input",
            param="previous_response_id",
        )

    def _item(self, owner: str, item: Any) -> bytes | None:
        wanted = reference_in(item)
        output = self._store.get(owner, response_with(wanted), Output) if wanted else None
        return output.items.get(wanted or "") if output else None

    def _running(self, owner: str, name: str) -> ResponseWriter | None:
        background = self._store.get(owner, name, _Background)
        return background.writer if background else None

    def _address(self, http: web.Request) -> tuple[str, str]:
        return self._access.owner(http), http.match_info["id"]

    def _response(self, http: web.Request) -> Json:
        if output := self._store.get(*self._address(http), Output):
            return output.response
        if writer := self._running(*self._address(http)):
            return writer.without_output("queued" if writer.run.waiting else "in_progress")
        raise _unknown(http)

    async def _retrieve(self, http: web.Request) -> web.StreamResponse:
        query, response = validate(_Retrieval, dict(http.query)), self._response(http)
        if not query.stream:
            return json_response(response)
        if (background := self._store.get(*self._address(http), _Background)) is None:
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
        if not self._response(http)["background"]:
            raise invalid("", "only a background response can be cancelled")
        if background := self._store.get(*self._address(http), _Background):
            await background.recording.cancel()
        return json_response(self._response(http))

    async def _delete(self, http: web.Request) -> web.Response:
        owner, name = self._address(http)
        self._response(http)
        if background := self._store.take(owner, name, _Background):
            await background.recording.cancel()
        for kind in (Input, Output):
            self._store.take(owner, name, kind)
        return json_response({"id": name, "object": "response.deleted", "deleted": True})

    async def _list_input(self, http: web.Request) -> web.Response:
        owner, name = self._address(http)
        background = self._store.get(owner, name, _Background)
        given = self._store.get(owner, name, Input) or (background.given if background else None)
        if given is None:
            raise _unknown(http)
        page = validate(Page, dict(http.query))
        return json_response(await asyncio.to_thread(given.page, name, page))


def _writer_of(order: Order) -> ResponseWriter:
    assert isinstance(order.writer, ResponseWriter)
    return order.writer


def _unknown(http: web.Request) -> NotFound:
    name = http.match_info["id"][:80]
    return NotFound(f"there is no response {name!r}: it was not stored, or has expired")
