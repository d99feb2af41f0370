"""The routes of Ollama's API. An Ollama behind us answers for its own models where it can."""

import time
from collections.abc import Callable
from functools import partial
from typing import Annotated

import orjson
from aiohttp import web

from thinkcap.dialects.ollama import catalogue
from thinkcap.dialects.ollama.reader import NoTurn, read_chat, read_generate
from thinkcap.dialects.wire import FAIL_FAST, Wire, invalid, validate
from thinkcap.runtime.service import Service
from thinkcap.server.bodies import Bodies
from thinkcap.server.exchange import json_response
from thinkcap.server.models import context_of, with_presets
from thinkcap.server.orders import Dialect, Orders
from thinkcap.server.passthrough import NO_EMBEDDINGS, Passthrough
from thinkcap_backends.engines.ollama.server import Ollama
from thinkcap_backends.errors import EngineLost, NotFound
from thinkcap_backends.leg import Json
from thinkcap_backends.net.http import Http
from thinkcap_backends.pool.member import Member, healthy
from thinkcap_backends.pool.queue import Party

DIALECTS: dict[str, Dialect] = {"/api/chat": read_chat, "/api/generate": read_generate}


class _Named(Wire):
    model: str | None = None
    name: str | None = None


class _Embed(Wire):
    input: str | Annotated[list[str], FAIL_FAST] = ""
    prompt: str = ""
    dimensions: int | None = None


class OllamaApi:
    """Serves apps that were written for Ollama, whichever engine is behind us."""

    def __init__(
        self,
        service: Service,
        orders: Orders,
        bodies: Bodies,
        passthrough: Passthrough,
        party_of: Callable[[web.Request], Party],
    ) -> None:
        self._service, self._pool = service, service.pool
        self._orders, self._bodies, self._passthrough = orders, bodies, passthrough
        self._party_of = party_of
        self.routes = [
            *(web.post(path, partial(self._turn, dialect)) for path, dialect in DIALECTS.items()),
            *(web.post(path, self._embed) for path in ("/api/embed", "/api/embeddings")),
            web.post("/api/show", self._show),
            web.get("/api/tags", self._tags),
            web.get("/api/ps", self._ps),
            web.get("/api/version", self._version),
            web.head("/", self._heartbeat),
        ]

    async def _turn(self, dialect: Dialect, http: web.Request) -> web.StreamResponse:
        try:
            return await self._orders.generate(dialect, http)
        except NoTurn as other:
            body = self._for_the_real_model(other.body)
            if await self._is_on_ollama(body):
                return await self._relay(http, body)
            if other.needs:
                raise invalid(other.needs, "here, only an Ollama upstream can apply it") from None
            async with self._pool.lease(body["model"]):
                return json_response(other.reply)

    async def _show(self, http: web.Request) -> web.StreamResponse:
        body = await self._read(http)
        if await self._is_on_ollama(body):
            return await self._relay(http, body)
        async with self._pool.lease(body["model"]) as lease:
            profile = await self._service.profile(lease.engine)
            return json_response(catalogue.shown(lease.engine.card, profile))

    async def _embed(self, http: web.Request) -> web.StreamResponse:
        body, began = await self._read(http), time.monotonic_ns()
        if await self._is_on_ollama(body):
            return await self._relay(http, body)
        wanted, model = validate(_Embed, body), body["model"]
        sent = {"model": model, "input": wanted.input or wanted.prompt}
        reply: Json = {"data": []}
        async with self._pool.visit(model, needs_slot=True, party=self._party_of(http)) as member:
            if member.http is None:
                raise NotFound(NO_EMBEDDINGS)
            if sent["input"]:
                sent |= {"dimensions": wanted.dimensions} if wanted.dimensions else {}
                reply = await member.http.json("/v1/embeddings", sent, pooled=False, queued=True)
        vectors = [entry["embedding"] for entry in reply["data"]]
        if http.path == "/api/embeddings":
            return json_response({"embedding": next(iter(vectors), [])})
        times = {"total_duration": time.monotonic_ns() - began, "load_duration": 0}
        count = {"prompt_eval_count": reply.get("usage", {}).get("prompt_tokens", 0)}
        return json_response({"model": model, "embeddings": vectors, **times, **count})

    async def _tags(self, http: web.Request) -> web.Response:
        entries = await self._entries(
            http.path, lambda member: list(map(catalogue.tag, member.source.models))
        )
        models = (m | {"entry": entries[m["id"]]} for m in self._pool.models if m["id"] in entries)
        named = with_presets(list(models), self._service.settings)
        listed = [m["entry"] | {"name": m["id"], "model": m["id"]} for m in named]
        return json_response({"models": listed})

    async def _ps(self, http: web.Request) -> web.Response:
        def loaded(member: Member) -> list[Json]:
            contexts = ((m, context_of(m["id"], self._pool)) for m in member.source.models)
            return [catalogue.running(model, context) for model, context in contexts if context]

        return json_response({"models": list((await self._entries(http.path, loaded)).values())})

    async def _version(self, http: web.Request) -> web.Response:
        await self._pool.meet_everyone()
        for member in healthy(self._pool.members):
            if ollama := _ollama_of(member):
                return json_response(await ollama.json(http.path))
        return json_response({"version": catalogue.VERSION})

    async def _heartbeat(self, _: web.Request) -> web.Response:
        return web.Response()

    async def _entries(self, path: str, made_up: Callable[[Member], list[Json]]) -> Json:
        """By name. An Ollama lists its own, and those of other engines are `made_up`."""
        await self._pool.meet_everyone()
        if not (members := healthy(self._pool.members)):
            raise EngineLost(self._pool.members[0].problem or "no upstream lists a model")
        entries: list[Json] = []
        for member in members:
            if ollama := _ollama_of(member):
                patience = self._pool.load_seconds
                entries += (await ollama.json(path, patience=patience, pooled=False))["models"]
            else:
                entries += made_up(member)
        return {entry["name"]: entry for entry in entries}

    async def _read(self, http: web.Request) -> Json:
        return await self._bodies.parse(await self._bodies.read(http), self._for_the_real_model)

    def _for_the_real_model(self, body: Json) -> Json:
        named, settings = validate(_Named, body), self._service.settings
        model = named.model or named.name
        if preset := settings.preset_named(model):
            model = settings.presets[preset].model or next(
                (m["id"] for m in self._pool.models), None
            )
        return body | {"model": model}

    async def _is_on_ollama(self, body: Json) -> bool:
        await self._pool.meet_everyone()
        return all(map(_ollama_of, self._pool.offering(body["model"])))

    async def _relay(self, http: web.Request, body: Json) -> web.StreamResponse:
        return await self._passthrough.forward(http, orjson.dumps(body), self._party_of(http))


def _ollama_of(member: Member) -> Http | None:
    return member.http if member.kind == Ollama.kind else None
