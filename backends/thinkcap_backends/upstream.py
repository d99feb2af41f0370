"""A URL, and whichever server is behind it at the moment."""

import asyncio
from dataclasses import dataclass

from thinkcap_backends.errors import EngineLost, NotFound, SetupError, UnknownModel
from thinkcap_backends.http import Http
from thinkcap_backends.leg import Json
from thinkcap_backends.llama_server.client import Client
from thinkcap_backends.llama_server.engine import LlamaServer
from thinkcap_backends.protocol import Engine, Router
from thinkcap_backends.python_server import PythonServer
from thinkcap_backends.tokenizer_files import TokenizerFiles

# `media_marker` is random for each process, so even a quick restart shows.
_IDENTITY = ("media_marker", "model_path", "chat_template", "build_info", "total_slots")
_ANSWER_SECONDS = 5  # `/props` does not wait for the model


@dataclass(frozen=True)
class UpstreamOptions:
    files: TokenizerFiles
    """Only the stock Python server needs these, and `context`."""
    api_key: str | None = None
    stall_seconds: float = 120
    load_seconds: float = 120
    context: int | None = None
    shared_context: bool = False


class Upstream(Router):
    """A server that thinkcap stands in front of."""

    def __init__(self, url: str, options: UpstreamOptions) -> None:
        self.name = url
        self.models: list[Json] = []
        self.http = Http(url, options.api_key, options.stall_seconds)
        self._options = options
        self._engines: dict[str | None, tuple[object, Engine]] = {}
        self._learning = asyncio.Lock()
        self._asking: asyncio.Task[Json | None] | None = None

    @property
    def only_engine(self) -> Engine | None:
        """The engine last seen, unless this is a router."""
        known = self._engines.get(None)
        return known[1] if known else None

    async def close(self) -> None:
        if self._asking:
            self._asking.cancel()
        await self.http.close()

    async def check(self) -> Engine | None:
        # A burst of requests shares one look, instead of opening a connection each.
        if self._asking is None or self._asking.done():
            self._asking = asyncio.create_task(self._props())
        props = await asyncio.shield(self._asking)
        routes = props is not None and props.get("role") == "router"
        self.capacity = props.get("max_instances", 0) if props and routes else None
        if props is None:
            return await self._learn(Client(self.http), None)
        if routes:
            await self._list_models()
            return None
        if "default_generation_settings" not in props:
            raise self._stranger()
        return await self._learn(Client(self.http), props)

    async def engine(self, model: str | None) -> Engine:
        """Look at the server each time, since it may have come back with another model."""
        return await self.check() or await self._routed(model)

    async def _props(self) -> Json | None:
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                props = await self.http.json("/props", pooled=False)
        except NotFound:
            self.http.answering = True
            return None
        except (EngineLost, TimeoutError) as error:
            self.http.answering = False
            self._engines = {key: known for key, known in self._engines.items() if known[0]}
            if isinstance(error, EngineLost):
                raise
            raise EngineLost(f"upstream {self.name} has stalled") from error
        self.http.answering = True
        return props if isinstance(props, dict) else {}

    async def _routed(self, model: str | None) -> Engine:
        listing = next((m for m in self.models if model in (m["id"], *m.get("aliases", ()))), None)
        if listing is None and len(self.models) != 1:
            names = ", ".join(known["id"] for known in self.models)
            raise UnknownModel(f"there is no model {model!r}; choose from: {names}", param="model")
        client = Client(self.http, (listing or self.models[0])["id"])
        props = await client.get("/props", patience=self._options.load_seconds)  # this loads it
        return await self._learn(client, props)

    async def _learn(self, client: Client, props: Json | None) -> Engine:
        identity = props and [props.get(key) for key in _IDENTITY]
        known = self._engines.get(client.model)
        if known and known[0] == identity:
            return known[1]
        async with self._learning:
            known = self._engines.get(client.model)
            if not known or known[0] != identity:
                known = self._engines[client.model] = identity, await self._connect(client, props)
            return known[1]

    async def _connect(self, client: Client, props: Json | None) -> Engine:
        if props is None and not await PythonServer.is_behind(self.http):
            raise self._stranger()
        await self._list_models()
        listing = next(m for m in self.models if client.model in (None, m["id"]))
        options = self._options
        if props is not None:
            return await LlamaServer.connect(client, props, listing, options.shared_context)
        return await PythonServer.connect(self.http, listing["id"], options.files, options.context)

    async def _list_models(self) -> None:
        self.models = (await self.http.json("/v1/models"))["data"]

    def _stranger(self) -> SetupError:
        return SetupError(
            f"{self.name} is neither llama-server nor llama_cpp.server: check --upstream"
        )
