"""Reads and parses request bodies, within a limit on the bytes that are held at once."""

import asyncio
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from aiohttp import web
from aiohttp.typedefs import Handler

from thinkcap.dialects.limits import MOST_TEXT_BYTES
from thinkcap.dialects.wire import parse_json, read_bytes
from thinkcap_backends.errors import Overloaded
from thinkcap_backends.leg import Json

MOST_HELD_BYTES = 96 << 20
_SURE_SHARE = 1 / 12
_NO_CLAIM = "", 0
_SMALL = 64 << 10
_LARGE = 1 << 20
_EMOJI_STARTS = (b"\xf0", b"\\ud8", b"\\uD8")

T = TypeVar("T")


class Bodies:
    """Counts each body from its first byte until its request has been answered."""

    def __init__(self, owner_of: Callable[[web.Request], str]) -> None:
        self._owner_of = owner_of
        self._claims: dict[int, tuple[str, int]] = {}
        self._held: Counter[str] = Counter()
        # Parsing takes several times a body's size, and each busy thread slows the event loop.
        # So one body is parsed at a time, in a lane of its own if it would keep the others waiting.
        self._usual_lane, self._slow_lane = asyncio.Lock(), asyncio.Lock()

    @web.middleware
    async def middleware(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            return await handler(request)
        finally:
            self.detach(request)()

    async def read(self, http: web.Request) -> bytes:
        data = await read_bytes(http, partial(self._claim, http))
        # One emoji makes Python keep every character of its string in four bytes.
        if len(data) > _LARGE:
            async with self._slow_lane:
                if await asyncio.to_thread(lambda: any(start in data for start in _EMOJI_STARTS)):
                    self._claim(http, len(data) + 3 * min(len(data), MOST_TEXT_BYTES))
        return data

    async def parse(self, data: bytes, interpret: Callable[[Json], T]) -> T:
        return await self.work(len(data), lambda: interpret(parse_json(data)))

    async def work(self, size: int, job: Callable[[], T]) -> T:
        """Do something whose time grows with a body's size."""
        if size <= _SMALL:
            return job()
        async with self._slow_lane if size > _LARGE else self._usual_lane:
            return await asyncio.to_thread(job)

    def grow(self, http: web.Request, size: int) -> None:
        """Count what a body has drawn from the store."""
        self._claim(http, self._claims.get(id(http), _NO_CLAIM)[1] + size)

    def detach(self, http: web.Request) -> Callable[[], None]:
        """Go on counting a body whose turn outlives its request, until the result is called."""
        return partial(self._release, *self._claims.pop(id(http), _NO_CLAIM))

    def _claim(self, http: web.Request, size: int) -> None:
        """A small body is always taken, and so is a key's modest share, so nobody is shut out."""
        owner, before = self._claims.get(id(http)) or (self._owner_of(http), 0)
        self._claims[id(http)] = owner, size
        self._held[owner] += size - before
        modest = size <= _SMALL or self._held[owner] <= _SURE_SHARE * MOST_HELD_BYTES
        if not modest and self._held.total() > MOST_HELD_BYTES:
            self.detach(http)()
            raise Overloaded(
                f"the proxy already holds {MOST_HELD_BYTES >> 20} MiB of requests: try again"
            )

    def _release(self, owner: str, size: int) -> None:
        self._held[owner] -= size
