"""A stream that goes on whether or not anybody is connected."""

import asyncio
import time
from collections.abc import Callable
from contextlib import aclosing
from functools import partial

from aiohttp import web

from thinkcap.core.events import Event
from thinkcap.dialects.dialect import Order
from thinkcap.server.exchange import Exchange, stream_response
from thinkcap.server.outlet import StreamOutlet
from thinkcap.store.store import Keepsake
from thinkcap.store.tape import Tape
from thinkcap_backends.errors import Failure

_BYTES_BETWEEN_REPORTS = 64 << 10
_MOST_WAITING_EVENTS = 64


class _TapeOutlet(StreamOutlet):
    """While nobody reads, text waits and is joined, which takes a fraction of the memory."""

    def __init__(self, order: Order, tape: Tape, on_growth: Callable[[], None]) -> None:
        hidden = order.requests[0].thinking.hidden
        super().__init__(len(order.requests), order.writer, hide_thinking=hidden)
        self._tape, self._on_growth = tape, on_growth

    def put(self, choice: int, arrived: list[Event]) -> None:
        super().put(choice, arrived)
        if self._tape.end and len(self.waiting[choice]) > _MOST_WAITING_EVENTS:
            self.send(self.take())

    def send(self, data: bytes) -> None:
        if data:
            before, self.last_write = self._tape.end, time.monotonic()
            self._tape.append(data)
            if before // _BYTES_BETWEEN_REPORTS != self._tape.end // _BYTES_BETWEEN_REPORTS:
                self._on_growth()

    def is_silent_for(self, seconds: float) -> bool:
        """Pings that nobody reads would only fill the store."""
        return self._keeps_up() and super().is_silent_for(seconds)

    def _keeps_up(self) -> bool:
        return self._tape.readers > 0 and self._tape.end > 0


class Recording(Keepsake):
    """Runs an exchange onto a tape. Only `cancel` stops it early."""

    def __init__(self, exchange: Exchange, *, waits_for_a_token: bool) -> None:
        self.tape = Tape()
        self.turns = len(exchange.runs)
        self.started_at, self.completed_at = int(time.time()), 0
        self.on_growth: Callable[[], None] = lambda: None
        self.on_end: list[Callable[[], None]] = []
        self._stream_type = exchange.order.writer.stream_type
        self._refusal: Failure | None = None
        self._opened = asyncio.Event()
        outlet = _TapeOutlet(exchange.order, self.tape, lambda: self.on_growth())
        self._outlet: _TapeOutlet | None = outlet
        exchange.start(outlet)
        if not waits_for_a_token:
            outlet.send(exchange.order.writer.begin())
        task = asyncio.create_task(self._record(exchange, outlet))
        task.add_done_callback(partial(self._end, exchange))
        self._task: asyncio.Task[None] | None = task

    @property
    def size(self) -> int:
        return self.tape.size

    @property
    def running(self) -> bool:
        return not self.tape.done

    def trim(self) -> None:
        self.tape.trim()

    async def cancel(self) -> None:
        if task := self._task:
            task.cancel()
            await asyncio.wait([task])

    async def opened(self) -> None:
        """Raise what made the turn fail before its first token, if anything did."""
        await self._opened.wait()
        if self._refusal:
            raise self._refusal

    def catch_up(self) -> None:
        """Put on the tape what has been waiting for a reader."""
        if self._outlet and self.tape.end:
            self._outlet.send(self._outlet.take())

    async def play(self, http: web.Request, offset: int) -> web.StreamResponse:
        response = stream_response(self._stream_type)
        await response.prepare(http)
        self.catch_up()
        try:
            async with aclosing(self.tape.follow(offset)) as stream:
                async for data in stream:
                    await response.write(data)
        except LookupError:
            if http.transport:
                http.transport.close()  # A stream with a gap must not look whole.
        return response

    async def _record(self, exchange: Exchange, outlet: _TapeOutlet) -> None:
        try:
            if not self.tape.end:
                outlet.send(await exchange.opening(outlet))
            self._opened.set()
            outlet.send(await exchange.closing(outlet))
        except Failure as failure:
            self._refusal = failure.with_traceback(None)
            outlet.send(exchange.order.writer.fail(failure))

    def _end(self, exchange: Exchange, task: asyncio.Task[None]) -> None:
        exchange.leave()
        self.catch_up()
        if task.cancelled() and self.tape.end:
            self.tape.append(exchange.order.writer.cancel())
        self.tape.close()
        self._opened.set()
        self.completed_at = int(time.time())
        # These lead to the request, or back to this object, and the store counts only the tape.
        self._outlet, self._task, self.on_growth = None, None, lambda: None
        while self.on_end:
            self.on_end.pop()()
