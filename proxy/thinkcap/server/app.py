"""The routes."""

import asyncio
from collections.abc import AsyncIterator
from functools import partial
from typing import Any, Literal

from aiohttp import web

from thinkcap.config.settings import Settings
from thinkcap.dialects import chat, completions
from thinkcap.dialects.errors import ShuttingDown, WrongMethod
from thinkcap.dialects.messages import reader as messages
from thinkcap.dialects.responses import reader as responses
from thinkcap.dialects.wire import MOST_BYTES, Wire, validate
from thinkcap.observe.activity import Activity
from thinkcap.observe.metrics import Metrics
from thinkcap.runtime.service import Service
from thinkcap.server import ollama_api, page
from thinkcap.server.access import Access
from thinkcap.server.bodies import Bodies
from thinkcap.server.dashboard import Dashboard
from thinkcap.server.exchange import json_response
from thinkcap.server.gate import Gate
from thinkcap.server.models import listing
from thinkcap.server.ollama_api import OllamaApi
from thinkcap.server.orders import Dialect, Orders
from thinkcap.server.passthrough import Passthrough, is_web_ui
from thinkcap.server.state import State
from thinkcap_backends.errors import EngineLost, NotFound, UnknownModel
from thinkcap_backends.leg import Json
from thinkcap_backends.pool.queue import Party

_DIALECTS: dict[str, Dialect] = {
    "/v1/chat/completions": chat.read,
    "/chat/completions": chat.read,
    "/v1/completions": completions.read,
    "/v1/responses": responses.read,
    "/responses": responses.read,
    "/v1/messages": messages.read,
}
_COUNTERS: dict[str, Dialect] = {
    "/v1/messages/count_tokens": messages.read,
    "/v1/responses/input_tokens": responses.read,
    "/responses/input_tokens": responses.read,
    "/v1/chat/completions/input_tokens": chat.read,
    "/chat/completions/input_tokens": chat.read,
}


class _Control(Wire):
    id: str
    action: Literal["reasoning_end"]


class App:
    """The HTTP application: thinkcap's own routes, and the way to the upstream's."""

    def __init__(self, service: Service, state: State) -> None:
        self.closing = False
        self._service, self._state = service, state
        self._pool = service.pool
        self._access = Access(service.settings)
        self._bodies = Bodies(self._sender)
        self._passthrough = Passthrough(service.pool, service.settings.allow_route, self._bodies)
        self._metrics = Metrics(service.pool)
        self.activity = Activity(self._metrics, state.record)
        self._metrics.gauge(
            "kept_bytes", "What the store holds", lambda: state.streams.size + state.responses.size
        )
        self._dashboard = Dashboard(service, self.activity, state.record, self._access)
        self._orders = Orders(
            service, self.activity, self._access, self._bodies, state, self._refuse_if_closing
        )
        self._ollama = OllamaApi(
            service, self._orders, self._bodies, self._passthrough, self._party
        )

    def reload(self, settings: Settings) -> None:
        self._service.reload(settings)
        self._access.reload(settings)
        self._state.reload(settings)
        self._passthrough.opened = settings.allow_route
        self._orders.relief.watch()

    @property
    def work(self) -> list[asyncio.Task[Any]]:
        """The turns and the passed-through requests that are running."""
        return [*self.activity.running.values(), *self._passthrough.running]

    def application(self) -> web.Application:
        gate, orders = Gate(self._access, self._metrics, self.activity), self._orders
        middlewares = [gate.middleware, self._bodies.middleware]
        application = web.Application(middlewares=middlewares, client_max_size=MOST_BYTES)
        application.on_response_prepare.append(gate.add_headers)
        application.cleanup_ctx.append(self._keeping_tidy)
        application.add_routes(
            [
                *(web.post(path, partial(orders.generate, d)) for path, d in _DIALECTS.items()),
                *(web.post(path, partial(orders.count, d)) for path, d in _COUNTERS.items()),
                *orders.routes,
                *self._ollama.routes,
                web.post("/v1/chat/completions/control", self._control),
                *(web.get(path, self._models) for path in ("/v1/models", "/models")),
                web.get("/v1/models/{name:.+}", self._model),
                *(web.get(path, self._health) for path in ("/health", "/v1/health")),
                web.get("/ready", self._ready),
                web.get("/metrics", self._export_metrics),
                *(web.get(path, page.serve) for path in ("/thinkcap", "/thinkcap/")),
                web.get("/thinkcap/state", self._show_state),
                web.get("/thinkcap/history", self._dashboard.history),
                web.route("*", "/{other:.*}", self._other),
            ]
        )
        return application

    async def _keeping_tidy(self, _: web.Application) -> AsyncIterator[None]:
        tidying = asyncio.create_task(self._state.keep_tidy())
        yield
        tidying.cancel()
        self._state.record.flush()

    async def _control(self, http: web.Request) -> web.Response:
        body = await self._bodies.parse(await self._bodies.read(http), partial(validate, _Control))
        runs = self.activity.find(self._access.purview(http), body.id)
        if [run for run in runs if run.answer_now()]:
            return json_response({"success": True})
        cause = "its thinking cannot be ended now" if runs else "no active completion for this id"
        return json_response({"success": False, "message": cause})

    async def _models(self, http: web.Request) -> web.Response:
        (first, *others), settings = self._pool.members, self._service.settings
        reply: Json = {"object": "list", "data": self._pool.models}
        if first.http and not others and not settings.presets:  # It may have more to say.
            reply = await first.http.json(http.rel_url.raw_path_qs, pooled=False)
        elif not self._pool.models:
            raise EngineLost(first.problem or "no upstream lists a model")
        return json_response(reply | {"data": listing(reply["data"] or [], self._pool, settings)})

    async def _model(self, http: web.Request) -> web.Response:
        name, models = http.match_info["name"], self._pool.models
        listed = listing(models, self._pool, self._service.settings)
        found = [model for model in listed if model["id"] == name]
        if len(models) == 1:
            found += listed
        if not found:
            raise UnknownModel(f"there is no model {name!r}", param="model")
        return json_response(found[0])

    async def _health(self, _: web.Request) -> web.Response:
        return json_response({"status": "ok"})

    async def _ready(self, _: web.Request) -> web.Response:
        if self._pool.ready and not self.closing:
            return json_response({"status": "ok"})
        problems = [member.problem for member in self._pool.members if member.problem]
        state = "shutting down" if self.closing else "unavailable"
        # This route needs no key, so a proxy that has keys does not name its upstreams here.
        detail = {} if self._service.settings.needs_a_key else {"problems": problems}
        return json_response({"status": state, **detail}, 503)

    async def _export_metrics(self, http: web.Request) -> web.Response:
        headers = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
        owner = None if self._access.sees_everything(http) else self._access.owner(http)
        return web.Response(body=self._metrics.render(owner), headers=headers)

    async def _show_state(self, http: web.Request) -> web.Response:
        return json_response(self._dashboard.state(http) | {"closing": self.closing})

    async def _other(self, http: web.Request) -> web.StreamResponse:
        if http.path in {*_DIALECTS, *_COUNTERS, *ollama_api.DIALECTS}:
            raise WrongMethod(f"{http.path} takes POST, not {http.method}")
        if not self._passthrough.is_open(http) and (meant := _route_meant_by(http.path)):
            raise NotFound(f"there is no route {http.path}; for {meant}, check the base URL")
        self._refuse_if_closing()
        party, apart = self._party(http), bool(self._access.cache_scope(self._sender(http)))
        return await self._passthrough.handle(self._for_the_real_model(http), party, apart=apart)

    def _for_the_real_model(self, http: web.Request) -> web.Request:
        """llama-server's web UI asks for the properties of whichever name is chosen."""
        settings = self._service.settings
        preset = settings.presets.get(settings.preset_named(http.query.get("model")) or "")
        if preset is None or not preset.model or http.can_read_body:
            return http
        return http.clone(rel_url=http.rel_url.update_query(model=preset.model))

    def _party(self, http: web.Request) -> Party:
        return self._service.party(self._sender(http))

    def _sender(self, http: web.Request) -> str:
        """The web UI's files are asked for without a key."""
        return "" if is_web_ui(http) else self._access.owner(http)

    def _refuse_if_closing(self) -> None:
        if self.closing:
            raise ShuttingDown("the proxy is shutting down: try again in a moment")


def _route_meant_by(path: str) -> str | None:
    """The route that a client means if its base URL has a slash or a `/v1` too many or few."""
    bare = "".join(f"/{part}" for part in path.split("/") if part not in ("", "v1"))
    known = (*_DIALECTS, *_COUNTERS, *ollama_api.DIALECTS, "/v1/models", "/api/tags")
    return next((route for route in (f"/v1{bare}", bare) if route in known), None)
