"""Runs an order's turns, and sends the client what comes of them."""

import asyncio
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial

import orjson
import structlog
from aiohttp import web

from thinkcap.core.events import Emit
from thinkcap.dialects.dialect import Order
from thinkcap.dialects.errors import ShuttingDown
from thinkcap.runtime.activity import Activity
from thinkcap.runtime.run import Run
from thinkcap.runtime.service import Service
from thinkcap.server.outlet import Outlet, StreamOutlet
from thinkcap_backends.errors import Failure

PING_SECONDS = 8.0
STREAM_HEADERS = {
    "Content-Type": "text/event-stream",
    "Cache-Control": "no-cache, no-transform",
    "X-Accel-Buffering": "no",
}

log = structlog.get_logger()


def json_response(body: object, status: int = 200) -> web.Response:
    return web.Response(body=orjson.dumps(body), status=status, content_type="application/json")


class Exchange:
    """One connection's subscription to the runs of its order."""

    def __init__(self, order: Order, owner: str, service: Service, activity: Activity) -> None:
        self._order = order
        self._service = service
        self._activity = activity
        self._writer = order.writer
        model = order.requests[0].model or ""
        self._runs = [
            Run(order.writer.id, owner, model, detached=r.detached) for r in order.requests
        ]
        self._writer.run = self._runs[0]
        self._subscriptions: list[tuple[Run, Emit]] = []

    async def respond(self, http: web.Request) -> web.StreamResponse:
        choices, hidden = len(self._runs), self._order.requests[0].thinking.hidden
        try:
            if self._order.stream:
                outlet = StreamOutlet(choices, self._writer, hide_thinking=hidden)
                return await self._stream(http, outlet)
            return await self._whole(Outlet(choices, hide_thinking=hidden))
        finally:  # also when the client hangs up
            for run, subscriber in self._subscriptions:
                run.unsubscribe(subscriber)

    def _start(self, outlet: Outlet) -> asyncio.Future[Failure | None]:
        """Start the turns. The result is the first failure, or None once all have ended."""

        def note_end(task: asyncio.Task[None]) -> None:
            running.remove(task)
            failure = _failure_of(task)
            if not ended.done() and (failure or not running):
                ended.set_result(failure)

        ended: asyncio.Future[Failure | None] = asyncio.get_running_loop().create_future()
        running: set[asyncio.Task[None]] = set()
        for choice, (run, request) in enumerate(zip(self._runs, self._order.requests, strict=True)):
            run.subscribe(subscriber := partial(outlet.put, choice))
            self._subscriptions.append((run, subscriber))
            task = run.start(partial(self._service.respond, replace(request, owner=run.owner), run))
            self._activity.enter(run, task)
            task.add_done_callback(note_end)
            running.add(task)
        return ended

    async def _whole(self, outlet: Outlet) -> web.Response:
        if failure := await self._start(outlet):
            raise failure
        return json_response(self._writer.whole(outlet.waiting))

    async def _stream(self, http: web.Request, outlet: StreamOutlet) -> web.StreamResponse:
        writer, ended = self._writer, self._start(outlet)
        ended.add_done_callback(lambda _: outlet.first_token.set())
        # The status waits for the first token, so that an error before it can still be one.
        with suppress(TimeoutError):
            async with asyncio.timeout(PING_SECONDS):
                await outlet.first_token.wait()
        if ended.done() and (failure := ended.result()) and not any(outlet.waiting):
            raise failure

        response = web.StreamResponse(headers=STREAM_HEADERS)
        await response.prepare(http)
        overdue = not outlet.first_token.is_set()
        await response.write(writer.begin() + (writer.ping() if overdue else outlet.take()))
        outlet.connect(http.transport, response)
        while not (await asyncio.wait([ended], timeout=PING_SECONDS / 8))[0]:
            outlet.catch_up()
            if time.monotonic() - outlet.last_write >= PING_SECONDS:
                outlet.send(writer.ping())
        rest, failure = outlet.take(), ended.result()
        outlet.connect(None, response)
        await response.write_eof(rest + (writer.fail(failure) if failure else writer.end()))
        return response


def _failure_of(task: asyncio.Task[None]) -> Failure | None:
    if task.cancelled():
        return ShuttingDown("the proxy shut down before the turn ended")
    error = task.exception()
    if error is None or isinstance(error, Failure):
        return error
    log.error("a turn failed", exc_info=error)
    return Failure("thinkcap failed; its log has the details")
