"""A URL, and whichever server is behind it at the moment."""

import asyncio

from thinkcap_backends.engines.llama_server.server import LlamaCpp
from thinkcap_backends.engines.ollama.server import Ollama
from thinkcap_backends.engines.python_server import LlamaCppPython
from thinkcap_backends.engines.server import Server, UpstreamOptions
from thinkcap_backends.engines.sglang.router import SglangRouter
from thinkcap_backends.engines.sglang.server import Sglang
from thinkcap_backends.engines.vllm.server import Vllm
from thinkcap_backends.errors import EngineLost, SetupError
from thinkcap_backends.leg import Json
from thinkcap_backends.net.http import Http
from thinkcap_backends.protocol import Engine

SERVERS: tuple[type[Server], ...] = (LlamaCpp, Vllm, Sglang, SglangRouter, Ollama, LlamaCppPython)
"""Every kind of upstream, in the order in which they are tried until one has been found."""

_ANSWER_SECONDS = 5  # recognizing a server does not wait for its model


class Upstream:
    """The source for one `--upstream`."""

    def __init__(self, url: str, options: UpstreamOptions) -> None:
        self.name = url
        self.kind: str | None = None
        """The kind of server last seen."""
        self.http = Http(url, options.api_key, options.stall_seconds)
        self.models: list[Json] = []
        self.capacity: int | None = None
        self.loaded: frozenset[str] = frozenset()
        self.only_engine: Engine | None = None
        """The engine last seen, unless this is a router."""
        self._servers = [kind(self.http, options) for kind in SERVERS]
        self._looking: asyncio.Task[Server] | None = None

    async def close(self) -> None:
        if self._looking:
            self._looking.cancel()
        await self.http.close()

    async def check(self) -> Engine | None:
        await self._look()
        return self.only_engine

    async def engine(self, model: str | None) -> Engine:
        """Look at the server each time, since it may have come back with another model."""
        server = await self._look()
        return self.only_engine or await server.engine_for(model)

    async def _look(self) -> Server:
        # A burst of requests shares one look, instead of opening a connection each.
        if self._looking is None or self._looking.done():
            self._looking = asyncio.create_task(self._recognize())
        server = await asyncio.shield(self._looking)
        self.only_engine = await server.only_engine()
        self.models, self.capacity, self.loaded = server.models, server.capacity, server.loaded
        return server

    async def _recognize(self) -> Server:
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                for server in self._servers:
                    if await server.recognize():
                        self.kind, self.http.answering = server.kind, True
                        self._servers.sort(key=lambda other: other is not server)
                        return server
        except (EngineLost, TimeoutError) as error:
            self.http.answering = False
            for server in self._servers:
                server.forget()
            if isinstance(error, EngineLost):
                raise
            raise EngineLost(f"upstream {self.name} has stalled") from error
        kinds = " nor ".join(dict.fromkeys(kind.kind for kind in SERVERS))
        raise SetupError(f"{self.name} is neither {kinds}: check --upstream")
