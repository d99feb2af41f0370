"""HTTP to one upstream. aiohttp's exceptions end here."""

import asyncio
import errno
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import aiohttp
import orjson

from thinkcap_backends import errors
from thinkcap_backends.leg import Json
from thinkcap_backends.net.sse import EventDecoder

_CONNECT_SECONDS = 4  # less than a health check waits, so that this is the cause that is named
_POOLED_CONNECTIONS = 4  # each idle connection pins one of llama-server's threads
_KEEP_ALIVE_SECONDS = 2  # llama-server closes one after five
SLOWEST_READING = 4
"""The tokens of a prompt that a very slow machine reads in a second."""
_TOO_LONG = (
    *("exceeds the context length", "exceeds the available context size"),
    *("maximum context length is", "longer than the context length"),
)


@dataclass(frozen=True)
class Relayed:
    """An upstream's reply to a request that is passed through."""

    status: int
    headers: Mapping[str, str]
    body: AsyncIterator[bytes]


class Http:
    """The connections to one upstream, with its key and its limit on silence."""

    def __init__(self, url: str, api_key: str | None, stall_seconds: float) -> None:
        self.url = url
        self.stall_seconds = stall_seconds
        self.answering = True
        """While the server fails its health check, its silence is never taken for slow reading."""
        self.chunks = 0
        """Of all streams together, and any other signs that the server is at work."""
        headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}

        def session(connector: aiohttp.TCPConnector) -> aiohttp.ClientSession:
            return aiohttp.ClientSession(
                connector=connector,
                headers=headers,
                timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS),
                cookie_jar=aiohttp.DummyCookieJar(),
                skip_auto_headers=["Accept-Encoding"],
                auto_decompress=False,
            )

        self._pooled = session(
            aiohttp.TCPConnector(limit=_POOLED_CONNECTIONS, keepalive_timeout=_KEEP_ALIVE_SECONDS)
        )
        # llama-server closes a connection after a stream without saying so.
        self._single_use = session(aiohttp.TCPConnector(limit=0, force_close=True))

    async def close(self) -> None:
        await self._pooled.close()
        await self._single_use.close()

    async def json(
        self,
        path: str,
        body: Json | None = None,
        *,
        patience: float = 0,
        pooled: bool = True,
        headers: Mapping[str, str] | None = None,
        queued: bool = False,
    ) -> Any:
        """GET, or POST if there is a body. `patience` and `queued` are as for `events`."""
        with self._translated():
            async with self._deadline(patience, queued):
                try:
                    response = await self._send(path, body, pooled, headers)
                except (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError):
                    if not pooled:
                        raise
                    response = await self._send(path, body, False, headers)  # It had gone stale.
                async with response:
                    return orjson.loads(await response.read())

    async def text(self, path: str) -> str:
        """A page that the server may not have, in which case it is empty."""
        with self._translated():
            async with self._deadline(0), self.relay("GET", path, {}, b"") as reply:
                content = b"".join([chunk async for chunk in reply.body])
        return content.decode(errors="replace") if reply.status == 200 else ""

    async def has(self, path: str) -> bool:
        async with self.relay("GET", path, {}, b"") as reply:
            return reply.status != 404

    async def events(
        self,
        path: str,
        body: Json,
        *,
        patience: float = 0,
        headers: Mapping[str, str] | None = None,
        queued: bool = False,
        field: bytes = b"data:",
    ) -> AsyncGenerator[list[Json], None]:
        """POST, and yield the events that arrive together. Closing the generator hangs up.

        `patience` extends the allowed silence for as long as the prompt is being read. A request
        that may be `queued` in the server has not stalled while any other stream is moving. `field`
        begins each line that holds an event.
        """
        decoder = EventDecoder(field)
        with self._translated():
            async with self._deadline(patience, queued):
                response = await self._send(path, body, False, headers)
            content = response.content
            expire = partial(content.set_exception, TimeoutError())
            watchdog = _Watchdog(self, patience, expire, queued)
            try:
                while chunk := await content.readany():
                    watchdog.silent = 0
                    self.chunks += 1
                    events = [orjson.loads(e) for e in decoder.decode(chunk) if e != b"[DONE]"]
                    failed = events.pop() if events and "error" in events[-1] else None
                    if events:
                        if "prompt_progress" not in events[-1]:
                            watchdog.patience = 0
                        yield events
                    if failed:
                        raise self._failure(None, failed)
            finally:
                watchdog.cancel()
                response.close()

    @asynccontextmanager
    async def relay(
        self, method: str, path: str, headers: Mapping[str, str], body: bytes
    ) -> AsyncIterator[Relayed]:
        async def chunks() -> AsyncIterator[bytes]:
            with self._translated():
                async for chunk in response.content.iter_any():
                    yield chunk

        with self._translated():
            response = await self._single_use.request(
                method, self.url + path, headers=headers, data=body or None, allow_redirects=False
            )
        try:
            yield Relayed(response.status, response.headers, chunks())
        finally:
            response.close()

    @asynccontextmanager
    async def _deadline(self, patience: float, queued: bool = False) -> AsyncIterator[None]:
        async with asyncio.timeout(None) as timeout:
            watchdog = _Watchdog(self, patience, lambda: timeout.reschedule(0), queued)
            try:
                yield
            finally:
                watchdog.cancel()

    async def _send(
        self, path: str, body: Json | None, pooled: bool, headers: Mapping[str, str] | None
    ) -> aiohttp.ClientResponse:
        session = self._pooled if pooled else self._single_use
        if body is None:
            response = await session.get(self.url + path, allow_redirects=False)
        else:
            payload = aiohttp.BytesPayload(orjson.dumps(body), content_type="application/json")
            response = await session.post(
                self.url + path, data=payload, headers=headers, allow_redirects=False
            )
        if response.status == 200:
            return response
        async with response:
            reply = await response.read()
        try:
            raise self._failure(response.status, orjson.loads(reply))
        except orjson.JSONDecodeError:
            raise self._failure(response.status, reply[:200].decode(errors="replace")) from None

    def _failure(self, status: int | None, reply: Any) -> errors.Failure:
        error = reply.get("error", reply) if isinstance(reply, dict) else reply
        if not isinstance(error, dict):
            error = {"message": error}
        message = str(error.get("message", error))
        status = status or error.get("code")
        if {error.get("type"), error.get("code")} & {
            "exceed_context_size_error",
            "context_length_exceeded",
        } or any(words in message for words in _TOO_LONG):
            return errors.ContextExceeded(message)
        if "Context size has been exceeded" in message:
            return errors.ContextFull(f"the slots of {self.url} have overflowed their context")
        if status in (400, 413, 422):
            return errors.Rejected(message)
        if status in (401, 403):
            return errors.SetupError(f"{self.url} refuses the key: check --upstream-api-key")
        if status == 404:
            return errors.NotFound(f"{self.url}: {message}")
        if status == 503:
            return errors.Loading(f"upstream {self.url} is not ready: {message}")
        if status in (502, 504):
            return errors.EngineLost(f"upstream {self.url} is down behind its gateway: {message}")
        return errors.EngineError(f"upstream {self.url} failed: {message}")

    def _not_connected(self, error: OSError) -> errors.Failure:
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            advice = "its certificate is not trusted; SSL_CERT_FILE can name one that is"
        elif error.errno in (errno.EMFILE, errno.ENFILE):
            return errors.Overloaded(
                "thinkcap has no file descriptors left: try again, or raise its limit"
            )
        elif self.url.startswith("https:") and _may_be_the_handshake(error):
            advice = "no TLS handshake came about, so if it speaks plain HTTP, write http://"
        else:
            advice = "start it, or check --upstream"
        return errors.Unreachable(f"cannot connect to upstream {self.url}: {advice}")

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            raise self._not_connected(error) from error
        except TimeoutError as error:
            raise errors.Stalled(
                f"upstream {self.url} has stalled; if it is only slow, raise --stall-timeout"
            ) from error
        except (aiohttp.ClientError, ConnectionError) as error:
            raise errors.EngineLost(f"lost the connection to upstream {self.url}") from error
        except orjson.JSONDecodeError as error:
            raise errors.EngineError(f"upstream {self.url} did not answer with JSON") from error


class _Watchdog:
    """Fails a request that falls silent. A timeout on each read would cost more than the token."""

    def __init__(
        self, http: Http, patience: float, expire: Callable[[], None], queued: bool
    ) -> None:
        self.silent = 0.0
        self.patience = patience
        self._http = http
        self._expire = expire
        self._chunks = http.chunks if queued else None
        self._interval = http.stall_seconds / 8
        self._timer = asyncio.get_running_loop().call_later(self._interval, self._tick)

    def cancel(self) -> None:
        self._timer.cancel()

    def _tick(self) -> None:
        if self._chunks not in (None, self._http.chunks):
            self.silent, self._chunks = 0, self._http.chunks
        if self.silent >= self._http.stall_seconds + self.patience * self._http.answering:
            self._expire()
            return
        self.silent += self._interval
        self._timer = asyncio.get_running_loop().call_later(self._interval, self._tick)


def _may_be_the_handshake(error: OSError) -> bool:
    """A plain HTTP server answers one with nonsense, hangs up, or waits for a line's end."""
    cause = error.os_error if isinstance(error, aiohttp.ClientConnectorError) else error
    return isinstance(cause, ssl.SSLError | ConnectionResetError | TimeoutError)


def reading_patience(prompt_tokens: int) -> float:
    """How long one batch of a prompt may take on a very slow machine."""
    return min(prompt_tokens, 2048) / SLOWEST_READING
