"""Runs an order's turns, and sends the client what comes of them."""

import asyncio
import time
from dataclasses import replace
from functools import partial

import orjson
import structlog
from aiohttp import web

from thinkcap.api.dialect import Order
from thinkcap.api.errors import ShuttingDown
from thinkcap.api.mailbox import Mailbox
from thinkcap.observe.activity import Activity, Run
from thinkcap.service import Service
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
    def __init__(self, order: Order, owner: str, service: Service, activity: Activity) -> None:
        self._order = order
        self._service = service
        self._activity = activity
        self._writer = order.writer
        first = order.requests[0]
        self._runs = [Run(order.writer.id, owner, first.model or "") for _ in order.requests]
        self._writer.run = self._runs[0]
        self._mailbox = Mailbox(
            len(self._runs), hide_thinking=first.thinking.hidden, streamed=order.stream
        )
        self._running = len(self._runs)
        self._failure: Failure | None = None

    async def respond(self, http: web.Request) -> web.StreamResponse:
        tasks = [asyncio.create_task(self._run(index)) for index in range(len(self._runs))]
        for run, task in zip(self._runs, tasks, strict=True):
            self._activity.enter(run, task)
            task.add_done_callback(self._note_end)
        try:
            return await (self._stream(http) if self._order.stream else self._whole())
        finally:  # when the client hangs up, this is what stops the engine
            for task in tasks:
                task.cancel()

    async def _run(self, index: int) -> None:
        run = self._runs[index]
        request = replace(self._order.requests[index], owner=run.owner)
        run.outcome = await self._service.respond(request, run, partial(self._mailbox.put, index))
        self._mailbox.put(index, [run.outcome])

    def _note_end(self, task: asyncio.Task[None]) -> None:
        self._running -= 1
        self._mailbox.ring()
        if task.cancelled():
            error: BaseException | None = ShuttingDown("the proxy shut down before the turn ended")
        elif (error := task.exception()) and not isinstance(error, Failure):
            log.error("a turn failed", exc_info=error)
            error = Failure("thinkcap failed; its log has the details")
        if isinstance(error, Failure):
            self._failure = self._failure or error

    async def _whole(self) -> web.Response:
        while self._running and not self._failure:
            await self._mailbox.wait()
        if self._failure:
            raise self._failure
        return json_response(self._writer.whole(self._mailbox.take()))

    async def _stream(self, http: web.Request) -> web.StreamResponse:
        ticker = asyncio.create_task(self._tick())
        try:
            # The status waits for the first token, so that an error before it can still be one.
            overdue = time.monotonic() + PING_SECONDS
            while not self._mailbox.opened and time.monotonic() < overdue:
                await self._mailbox.wait()
                if self._failure and not self._mailbox.opened:
                    raise self._failure
            response = web.StreamResponse(headers=STREAM_HEADERS)
            await response.prepare(http)
            await self._relay(response)
            return response
        finally:
            ticker.cancel()

    async def _relay(self, response: web.StreamResponse) -> None:
        writer, mailbox = self._writer, self._mailbox
        output, last_write = writer.begin() + (b"" if mailbox.opened else writer.ping()), 0.0
        while True:
            for choice, events in enumerate(mailbox.take()):
                if events:
                    output += writer.write(choice, events)
            if self._failure or not self._running:
                ending = writer.fail(self._failure) if self._failure else writer.end()
                return await response.write_eof(output + ending)
            now = time.monotonic()
            if output or now - last_write >= PING_SECONDS:
                await response.write(output or writer.ping())
                output, last_write = b"", now
            await mailbox.wait()

    async def _tick(self) -> None:
        while True:
            await asyncio.sleep(PING_SECONDS / 8)
            self._mailbox.ring()
