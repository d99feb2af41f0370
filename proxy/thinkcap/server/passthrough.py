"""The upstream's other routes. Only those that are known to be harmless are open."""

import asyncio
import re
from collections.abc import Collection
from contextlib import AsyncExitStack
from fnmatch import fnmatchcase
from urllib.parse import urlencode

import orjson
from aiohttp import web

from thinkcap.dialects.errors import Forbidden
from thinkcap.server.bodies import Bodies
from thinkcap.server.cache_counts import without_cache_counts, without_progress
from thinkcap.server.exchange import UNBUFFERED, json_response
from thinkcap_backends.engines.embedded.options import FOR_SEVERAL_MODELS
from thinkcap_backends.errors import EngineLost, NotFound, Rejected
from thinkcap_backends.net.http import Relayed
from thinkcap_backends.pool.pool import Pool
from thinkcap_backends.pool.queue import Party

NO_EMBEDDINGS = f"the embedded engine neither embeds nor reranks: {FOR_SEVERAL_MODELS}"
_EMBEDDINGS = re.compile(r"/(v1/)?(embeddings?|rerank|reranking)")
_GENERATE = re.compile(r"/(completions?|infill)")
_USE_A_SLOT = re.compile(f"{_GENERATE.pattern}|{_EMBEDDINGS.pattern}")
# These take a slot too, but are not open: only our own Ollama routes forward them.
_OLLAMAS_WORK = re.compile(r"/api/(generate|embed|embeddings)")
_OTHER_POSTS = re.compile(r"/(tokenize|detokenize|apply-template)")
# Routes of llama-server and Ollama that would work if they were opened.
_CLOSED = re.compile(
    r"/(props|tools|cors-proxy|lora-adapters|slots(/\w+)?|models(/(load|unload|sse))?|tts"
    r"|v1/systemone|(v1/)?audio/(speech|transcriptions)"
    r"|api/(pull|push|create|copy|delete|blobs/.+))"
)
_WEB_UI = re.compile(r"/(_app/[\w/.-]+|[\w.-]+\.(html|js|css|svg|png|ico|json|webmanifest))?")
_PLAIN_PATH = re.compile(r"/|(/[\w-][\w.:-]*)+", re.ASCII)  # This rules out `..` as a part.
_MODEL = re.compile(rb'"model" ?: ?"([^"\\]{1,500})"')
_MOST_BUFFERED_BYTES = 32 << 20
_REQUEST_HEADERS = ("Content-Type", "Accept", "If-None-Match")
_RESPONSE_HEADERS = (
    *("Content-Type", "Content-Encoding", "Cache-Control", "ETag"),
    *("Cross-Origin-Embedder-Policy", "Cross-Origin-Opener-Policy"),
)


def is_web_ui(http: web.Request) -> bool:
    return http.method == "GET" and _WEB_UI.fullmatch(http.path) is not None


class Passthrough:
    """Hands a request to an upstream as it is, in its turn, and copies the reply back."""

    def __init__(self, pool: Pool, opened: Collection[str], bodies: Bodies) -> None:
        self._bodies = bodies
        self.running: set[asyncio.Task[object]] = set()
        self._pool = pool
        self.opened = opened

    async def handle(self, http: web.Request, party: Party, *, apart: bool) -> web.StreamResponse:
        """`apart` says that other keys' prompts have to stay hidden from this one."""
        if not self._pool.members[0].http:
            return _with_no_upstream(http.path)
        if not self.is_open(http):
            raise Forbidden(f"{http.method} {http.path} is not open; {_advice(http.path)}")
        body = await self._bodies.read(http)
        return await self.forward(http, body, party, apart=apart)

    def is_open(self, http: web.Request) -> bool:
        path = http.path
        if not _PLAIN_PATH.fullmatch(path):
            return False
        if any(fnmatchcase(path, pattern) for pattern in self.opened):
            return True
        if http.method == "POST":
            return bool(_USE_A_SLOT.fullmatch(path) or _OTHER_POSTS.fullmatch(path))
        return is_web_ui(http) or (http.method, path) == ("GET", "/props")

    async def forward(
        self, http: web.Request, body: bytes, party: Party, *, apart: bool = False
    ) -> web.StreamResponse:
        if apart := apart and bool(_GENERATE.fullmatch(http.path)):
            body = await self._bodies.parse(body, without_progress)
        task = asyncio.current_task()
        assert task
        self.running.add(task)
        try:
            async with AsyncExitStack() as upstream:
                reply = await self._send(http, body, party, upstream)
                if (http.method, http.path, reply.status) == ("GET", "/props", 200):
                    return await _props(reply)
                response = await _copy(without_cache_counts(reply) if apart else reply, http)
            # The slot is free again, however long the client takes over what is buffered.
            await response.write_eof()
            return response
        finally:
            self.running.remove(task)

    async def _model_in(self, body: bytes) -> str | None:
        try:
            return await self._bodies.parse(body, lambda fields: fields.get("model"))
        except Rejected:  # A batch of embeddings may be past the limits for what we parse.
            found = _MODEL.search(body)
            return found[1].decode(errors="replace") if found else None

    async def _send(
        self, http: web.Request, body: bytes, party: Party, held: AsyncExitStack
    ) -> Relayed:
        model = http.query.get("model")
        if self._pool.has_a_choice:
            model = await self._model_in(body) or model
        needs_slot = bool(_USE_A_SLOT.fullmatch(http.path) or _OLLAMAS_WORK.fullmatch(http.path))
        visit = self._pool.visit(model, needs_slot=needs_slot, party=party)
        upstream = (await held.enter_async_context(visit)).http
        assert upstream
        headers = {name: http.headers[name] for name in _REQUEST_HEADERS if name in http.headers}
        if is_web_ui(http):  # The server keeps these files only in compressed form.
            headers["Accept-Encoding"] = http.headers.get("Accept-Encoding", "")
        target = f"{http.path}?{urlencode(list(http.query.items()))}".removesuffix("?")
        relay = upstream.relay(http.method, target, headers, body)
        return await held.enter_async_context(relay)


def _with_no_upstream(path: str) -> web.Response:
    if path == "/":
        # The address is relative, so that it also holds under a reverse proxy's prefix.
        return web.Response(status=302, headers={"Location": "thinkcap"})
    if _EMBEDDINGS.fullmatch(path):
        raise NotFound(NO_EMBEDDINGS)
    raise NotFound(f"there is no route {path}; the dashboard is at /thinkcap")


def _advice(path: str) -> str:
    if not _PLAIN_PATH.fullmatch(path):
        return "a path with such parts is never passed to the upstream"
    if not _CLOSED.fullmatch(path):
        return "thinkcap has no such route, and knows of none on the upstream that would serve it"
    return f"to pass it to the upstream, pass --allow-route {path}"


async def _props(reply: Relayed) -> web.Response:
    props = orjson.loads(b"".join([chunk async for chunk in reply.body]))
    props.pop("connect_code", None)  # It would let a client reach the upstream directly.
    return json_response(props)


async def _copy(reply: Relayed, http: web.Request) -> web.StreamResponse:
    headers = {name: reply.headers[name] for name in _RESPONSE_HEADERS if name in reply.headers}
    if headers.get("Content-Type", "").startswith(("text/event-stream", "application/x-ndjson")):
        headers |= UNBUFFERED
    response = web.StreamResponse(status=reply.status, headers=headers)
    await response.prepare(http)
    transport = http.transport
    if transport is None:
        return response
    # The engine never waits for a client, so for one that stops reading the reply is buffered.
    transport.set_write_buffer_limits(high=2 * _MOST_BUFFERED_BYTES)
    try:
        async for chunk in reply.body:
            if transport.get_write_buffer_size() > _MOST_BUFFERED_BYTES:
                transport.abort()
                break
            await response.write(chunk)
    except EngineLost:
        transport.close()  # A body that breaks off must not look whole.
    finally:
        if not transport.is_closing():
            transport.set_write_buffer_limits()
    return response
