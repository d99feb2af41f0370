"""Runs an order's turns, and sends the client what comes of them."""

import asyncio
from contextlib import suppress
from functools import partial

import orjson
import structlog
from aiohttp import web

from thinkcap.core.events import Emit
from thinkcap.dialects.dialect import Order
from thinkcap.dialects.errors import ShuttingDown
from thinkcap.observe.activity import Activity
from thinkcap.runtime.run import Run
from thinkcap.runtime.service import Service
from thinkcap.server.outlet import Outlet, StreamOutlet
from thinkcap_backends.errors import Bug, Failure

PING_SECONDS = 8.0
UNBUFFERED = {"Cache-Control": "no-cache, no-transform", "X-Accel-Buffering": "no"}

log = structlog.get_logger()


def json_response(body: object, status: int = 200) -> web.Response:
    return web.Response(body=orjson.dumps(body), status=status, content_type="application/json")


def stream_response(content_type: str) -> web.StreamResponse:
    return web.StreamResponse(headers={"Content-Type": content_type, **UNBUFFERED})


class Exchange:
    """The runs of one order, and the one subscription that keeps them going."""

    def __init__(self, order: Order, holder: str, service: Service, activity: Activity) -> None:
        self.order = order
        self.holder = holder
        self._service = service
        self._activity = activity
        first = order.requests[0]
        self.runs = [
            Run(order.writer.id, first.owner, first.model or "", preset=first.preset, holder=holder)
            for _ in order.requests
        ]
        order.writer.run = self.runs[0]
        self._subscriptions: list[tuple[Run, Emit]] = []
        self._ended: asyncio.Future[Failure | None] = asyncio.Future()
        """The first failure, or None once all turns have ended."""

    async def respond(self, http: web.Request) -> web.StreamResponse:
        order = self.order
        choices, hidden = len(self.runs), order.requests[0].thinking.hidden
        try:
            if order.stream:
                outlet = StreamOutlet(choices, order.writer, hide_thinking=hidden)
                return await self._stream(http, outlet)
            return await self._whole(Outlet(choices, hide_thinking=hidden))
        finally:  # also when the client hangs up
            self.leave()

    def start(self, outlet: Outlet) -> None:
        def note_end(task: asyncio.Task[None]) -> None:
            running.remove(task)
            failure = _failure_of(task)
            if not self._ended.done() and (failure or not running):
                self._ended.set_result(failure)

        running: set[asyncio.Task[None]] = set()
        for choice, (run, request) in enumerate(zip(self.runs, self.order.requests, strict=True)):
            run.subscribe(subscriber := partial(outlet.put, choice))
            self._subscriptions.append((run, subscriber))
            task = run.start(partial(self._service.respond, request, run))
            self._activity.enter(run, task)
            task.add_done_callback(note_end)
            running.add(task)

    def leave(self) -> None:
        for run, subscriber in self._subscriptions:
            run.unsubscribe(subscriber)

    async def opening(self, outlet: StreamOutlet) -> bytes:
        """A stream's status waits for the first token, so that an error before it can be one."""
        ended, writer = self._ended, self.order.writer
        ended.add_done_callback(lambda _: outlet.first_token.set())
        with suppress(TimeoutError):
            async with asyncio.timeout(PING_SECONDS):
                await outlet.first_token.wait()
        if ended.done() and (failure := ended.result()) and not any(outlet.waiting):
            raise failure
        return writer.begin() + (outlet.take() if outlet.first_token.is_set() else writer.ping())

    async def closing(self, outlet: StreamOutlet) -> bytes:
        """Keep a stream alive until its turns have ended, and give its last bytes."""
        writer = self.order.writer
        while not (await asyncio.wait([self._ended], timeout=PING_SECONDS / 8))[0]:
            outlet.catch_up()
            if outlet.is_silent_for(PING_SECONDS):
                outlet.send(writer.ping())
        if failure := self._ended.result():
            return outlet.take() + writer.fail(failure)
        outlet.send(outlet.take())
        try:
            await writer.settle()
        except Failure as failure:
            return writer.fail(failure)
        return writer.end()

    async def _whole(self, outlet: Outlet) -> web.Response:
        self.start(outlet)
        if failure := await self._ended:
            raise failure
        response = self.order.writer.whole(outlet.waiting)
        await self.order.writer.settle()
        return json_response(response)

    async def _stream(self, http: web.Request, outlet: StreamOutlet) -> web.StreamResponse:
        self.start(outlet)
        opening = await self.opening(outlet)
        response = stream_response(self.order.writer.stream_type)
        await response.prepare(http)
        await response.write(opening)
        outlet.connect(http.transport, response)
        closing = await self.closing(outlet)
        outlet.connect(None, response)
        await response.write_eof(closing)
        return response


def _failure_of(task: asyncio.Task[None]) -> Failure | None:
    if task.cancelled():
        return ShuttingDown("the proxy shut down before the turn ended")
    error = task.exception()
    if error is None or isinstance(error, Failure):
        return error
    log.error("a turn failed", exc_info=error)
    return Bug()
