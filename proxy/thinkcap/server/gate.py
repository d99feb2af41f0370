"""What every request passes: an id, the access checks, and one way to answer a failure."""

import re
import secrets

import structlog
from aiohttp import web
from aiohttp.typedefs import Handler

from thinkcap.dialects.errors import (
    TooSlow,
    WrongMethod,
    anthropic_error,
    ollama_error,
    openai_error,
)
from thinkcap.observe.activity import Activity
from thinkcap.observe.metrics import Metrics
from thinkcap.server.access import Access
from thinkcap.server.exchange import json_response
from thinkcap.server.passthrough import is_web_ui
from thinkcap_backends.errors import Bug, Failure

BECAME_A_TURN = web.RequestKey("became_a_turn", bool)
"""From then on, a failure is listed with the turns and not with the refusals."""
_LONGEST_ROUTE = 100
_PROBES = ("/health", "/v1/health", "/ready")
_PUBLIC = (*_PROBES, "/thinkcap", "/thinkcap/")  # The page holds no data, and asks for a key.
_USABLE_ID = re.compile(r"[\w.:-]{1,64}", re.ASCII)
_RETRY_AFTER_SECONDS = "5"
_HUNG_UP = 499
_ERROR_SHAPES = {"/v1/messages": anthropic_error, "/api/": ollama_error}

log = structlog.get_logger()


class Gate:
    """The middleware around every route."""

    def __init__(self, access: Access, metrics: Metrics, activity: Activity) -> None:
        self._access = access
        self._activity = activity
        self._metrics = metrics

    @web.middleware
    async def middleware(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        given = request.headers.get("X-Request-Id", "")
        request_id = given if _USABLE_ID.fullmatch(given) else secrets.token_hex(8)
        status = _HUNG_UP
        with structlog.contextvars.bound_contextvars(request_id=request_id):
            try:
                response = await self._answer(request, handler)
                status = response.status
            except ConnectionError:
                response = web.Response(status=_HUNG_UP)
            finally:
                resource = request.match_info.route.resource
                self._metrics.count_request(resource.canonical if resource else "other", status)
        response.headers["X-Request-Id"] = request_id
        return response

    async def add_headers(self, http: web.Request, response: web.StreamResponse) -> None:
        """Runs just before any response's headers go out, which for a stream is early."""
        if request_id := structlog.contextvars.get_contextvars().get("request_id"):
            response.headers["X-Request-Id"] = request_id
        response.headers["Request-Id"] = response.headers.get("X-Request-Id", "")  # for Anthropic
        response.headers["X-Content-Type-Options"] = "nosniff"
        if origin := self._access.allowed_origin(http):
            response.headers["Access-Control-Allow-Origin"] = origin
            response.headers["Access-Control-Expose-Headers"] = "X-Request-Id, Retry-After"
            response.headers["Vary"] = "Origin"

    async def _answer(self, http: web.Request, handler: Handler) -> web.StreamResponse:
        owner = ""
        try:
            if http.path not in _PROBES:
                self._access.check_browser(http)
            if http.method == "OPTIONS":
                return _preflight(http)
            if http.path not in _PUBLIC and not is_web_ui(http):
                owner = self._access.owner(http)
            return await handler(http)
        except Failure as failure:
            return self._refuse(http, owner, failure)
        except ConnectionError:
            raise
        except Exception:
            log.exception("a request failed")
            return self._refuse(http, owner, Bug())

    def _refuse(self, http: web.Request, owner: str, failure: Failure) -> web.Response:
        route = f"{http.method} {http.rel_url.raw_path}"[:_LONGEST_ROUTE]
        route = route.encode(errors="replace").decode()
        # The message may quote the request, so only the code is logged.
        log.info(
            "refused", route=route, status=failure.status, code=failure.code, param=failure.param
        )
        # The dashboard itself asks twice a second while it waits for a key.
        if not (http.get(BECAME_A_TURN) or http.path.startswith("/thinkcap/")):
            self._activity.note_refusal(owner, route, failure)
        return _refusal(http, failure)


def _preflight(http: web.Request) -> web.Response:
    headers = {
        "Access-Control-Allow-Methods": "GET, POST, DELETE",
        "Access-Control-Allow-Headers": http.headers.get("Access-Control-Request-Headers", ""),
        "Access-Control-Max-Age": "600",
    }
    return web.Response(status=204, headers=headers)


def _refusal(http: web.Request, failure: Failure) -> web.Response:
    shapes = (its for prefix, its in _ERROR_SHAPES.items() if http.path.startswith(prefix))
    shape = next(shapes, openai_error)
    response = json_response(shape(failure), failure.status)
    if failure.status in (429, 503):
        response.headers["Retry-After"] = _RETRY_AFTER_SECONDS
    elif isinstance(failure, WrongMethod):
        response.headers["Allow"] = "POST"
    elif isinstance(failure, TooSlow):
        response.force_close()
    return response
