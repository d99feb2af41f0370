"""Where turns leave their events, so that an engine never waits for a client."""

import asyncio
import time

from aiohttp import web

from thinkcap.core import events
from thinkcap.core.events import Event, Thought
from thinkcap.dialects.dialect import Writer
from thinkcap_backends.errors import Failure

_MOST_UNSENT_BYTES = 1 << 16
# Text is joined while it waits, so only log probabilities can come to this many.
_MOST_WAITING_EVENTS = 8192


class ClientTooSlow(Failure):
    """A stream's client has let more events pile up than we will keep."""

    code = "client_too_slow"


class Outlet:
    """Keeps events for a response that is sent whole."""

    def __init__(self, choices: int, *, hide_thinking: bool) -> None:
        self.waiting: list[list[Event]] = [[] for _ in range(choices)]
        self._hide_thinking = hide_thinking

    def put(self, choice: int, arrived: list[Event]) -> None:
        for event in arrived:
            if not (self._hide_thinking and isinstance(event, Thought)):
                events.append(self.waiting[choice], event)


class StreamOutlet(Outlet):
    """Sends events at once while the client keeps up, and joins them while it does not."""

    def __init__(self, choices: int, writer: Writer, *, hide_thinking: bool) -> None:
        super().__init__(choices, hide_thinking=hide_thinking)
        self.first_token = asyncio.Event()
        self.last_write = time.monotonic()
        self._writer = writer
        self._transport: asyncio.Transport | None = None
        self._chunked = True

    def is_silent_for(self, seconds: float) -> bool:
        return time.monotonic() - self.last_write >= seconds

    def connect(self, transport: asyncio.Transport | None, response: web.StreamResponse) -> None:
        """From here on we write to the socket ourselves, which spares each token a task switch."""
        self._transport = transport
        self._chunked = response.headers.get("Transfer-Encoding") == "chunked"
        self.last_write = time.monotonic()

    def put(self, choice: int, arrived: list[Event]) -> None:
        if self._keeps_up() and not self._hide_thinking and not self.waiting[choice]:
            if arrived:
                self.send(self._writer.write(choice, arrived))
            return
        super().put(choice, arrived)
        if len(self.waiting[choice]) > _MOST_WAITING_EVENTS:
            raise ClientTooSlow("the client has stopped reading its stream")
        self.first_token.set()
        self.catch_up()

    def catch_up(self) -> None:
        if self._keeps_up():
            self.send(self.take())

    def take(self) -> bytes:
        waiting, self.waiting = self.waiting, [[] for _ in self.waiting]
        return b"".join(self._writer.write(n, own) for n, own in enumerate(waiting) if own)

    def send(self, data: bytes) -> None:
        if data and self._transport and not self._transport.is_closing():
            self._transport.write(b"%x\r\n%b\r\n" % (len(data), data) if self._chunked else data)
            self.last_write = time.monotonic()

    def _keeps_up(self) -> bool:
        transport = self._transport
        if transport is None or transport.is_closing():
            return False
        return transport.get_write_buffer_size() < _MOST_UNSENT_BYTES
