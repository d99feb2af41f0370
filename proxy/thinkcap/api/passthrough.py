"""The upstream's other routes. Only those that are known to be harmless are open."""

import re
from collections.abc import Collection
from contextlib import AsyncExitStack, suppress
from fnmatch import fnmatchcase
from urllib.parse import urlencode

import orjson
from aiohttp import web

from thinkcap.api.errors import Forbidden
from thinkcap.api.exchange import STREAM_HEADERS, json_response
from thinkcap.api.wire import parse_json, read_bytes
from thinkcap_backends.errors import EngineLost, NotFound, Rejected
from thinkcap_backends.http import Relayed
from thinkcap_backends.pool import Member, Pool
from thinkcap_backends.upstream import Upstream

_USE_A_SLOT = re.compile(r"/(completions?|infill|(v1/)?(embeddings?|rerank|reranking))")
_OTHER_POSTS = re.compile(r"/(tokenize|detokenize|apply-template)")
_WEB_UI = re.compile(r"/(_app/[\w/.-]+|[\w.-]+\.(html|js|css|svg|png|ico|json|webmanifest))?")
_PLAIN_PATH = re.compile(r"/|(/[\w-][\w.:-]*)+", re.ASCII)  # so that `..` cannot lead elsewhere
_REQUEST_HEADERS = ("Content-Type", "Accept", "If-None-Match")
_RESPONSE_HEADERS = (
    *("Content-Type", "Content-Encoding", "Cache-Control", "ETag"),
    *("Cross-Origin-Embedder-Policy", "Cross-Origin-Opener-Policy"),
)


def is_web_ui(http: web.Request) -> bool:
    return http.method == "GET" and _WEB_UI.fullmatch(http.path) is not None


class Passthrough:
    def __init__(self, pool: Pool, opened: Collection[str]) -> None:
        self._pool = pool
        self._opened = opened

    async def handle(self, http: web.Request) -> web.StreamResponse:
        if not isinstance(self._pool.members[0].source, Upstream):
            raise NotFound(f"there is no route {http.path}; the dashboard is at /thinkcap")
        if not self.is_open(http):
            raise Forbidden(
                f"{http.method} {http.path} is not open; to pass it to the upstream, "
                f"pass --allow-route {http.path}"
            )
        return await self.forward(http)

    def is_open(self, http: web.Request) -> bool:
        path = http.path
        if not _PLAIN_PATH.fullmatch(path):
            return False
        if any(fnmatchcase(path, pattern) for pattern in self._opened):
            return True
        if http.method == "POST":
            return bool(_USE_A_SLOT.fullmatch(path) or _OTHER_POSTS.fullmatch(path))
        return is_web_ui(http) or (http.method, path) == ("GET", "/props")

    async def forward(self, http: web.Request) -> web.StreamResponse:
        body = await read_bytes(http)
        member = self._member(http, body)
        upstream = member.source
        assert isinstance(upstream, Upstream)
        headers = {name: http.headers[name] for name in _REQUEST_HEADERS if name in http.headers}
        if is_web_ui(http):  # its files are stored compressed
            headers["Accept-Encoding"] = http.headers.get("Accept-Encoding", "")
        target = f"{http.path}?{urlencode(list(http.query.items()))}".removesuffix("?")
        async with AsyncExitStack() as stack:
            if _USE_A_SLOT.fullmatch(http.path) and (engine := upstream.only_engine):
                (await stack.enter_async_context(engine.slots.take())).set_busy(True)
            relay = upstream.http.relay(http.method, target, headers, body)
            reply = await stack.enter_async_context(relay)
            if (http.method, http.path, reply.status) == ("GET", "/props", 200):
                return await _props(reply)
            return await _copy(reply, http)

    def _member(self, http: web.Request, body: bytes) -> Member:
        members = self._pool.members
        if len(members) == 1:
            return members[0]
        model = http.query.get("model")
        with suppress(Rejected):
            model = parse_json(body).get("model", model)
        # A server for embeddings alone has no engine, yet it answers for its own model.
        offering = [member for member in members if member.offers(model)] or members
        return min(offering, key=lambda member: (member.problem is not None, member.load))


async def _props(reply: Relayed) -> web.Response:
    props = orjson.loads(b"".join([chunk async for chunk in reply.body]))
    props.pop("connect_code", None)  # it would let a client reach the upstream around us
    return json_response(props)


async def _copy(reply: Relayed, http: web.Request) -> web.StreamResponse:
    headers = {name: reply.headers[name] for name in _RESPONSE_HEADERS if name in reply.headers}
    if headers.get("Content-Type", "").startswith(STREAM_HEADERS["Content-Type"]):
        headers |= STREAM_HEADERS
    response = web.StreamResponse(status=reply.status, headers=headers)
    await response.prepare(http)
    try:
        async for chunk in reply.body:
            await response.write(chunk)
    except EngineLost:
        if http.transport:  # a body that breaks off must not look whole
            http.transport.close()
    return response
