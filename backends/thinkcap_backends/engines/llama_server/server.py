"""Recognizes llama-server, alone or as a router, and notices when it has been restarted."""

import asyncio

from thinkcap_backends.engines.llama_server.client import Client
from thinkcap_backends.engines.llama_server.connect import connect
from thinkcap_backends.engines.llama_server.engine import LlamaServer
from thinkcap_backends.engines.server import Server, UpstreamOptions
from thinkcap_backends.errors import NotFound
from thinkcap_backends.leg import Json
from thinkcap_backends.net.http import Http
from thinkcap_backends.protocol import Engine

# `media_marker` is random for each process, so even a quick restart shows.
_SIGNATURE = ("media_marker", "model_path", "chat_template", "build_info", "total_slots")


class LlamaCpp(Server):
    """The llama-server at one address, with an engine for each model that it has served."""

    kind = "llama-server"

    def __init__(self, http: Http, options: UpstreamOptions) -> None:
        super().__init__(http, options)
        self._props: Json = {}
        self._engines: dict[str | None, tuple[list[object], LlamaServer]] = {}
        self._learning = asyncio.Lock()

    async def recognize(self) -> bool:
        try:
            props = await self.http.json("/props", pooled=False)
        except NotFound:
            return False
        if not isinstance(props, dict) or "default_generation_settings" not in props:
            return False
        self._props = props
        self.capacity = props.get("max_instances", 0) if props.get("role") == "router" else None
        return True

    async def only_engine(self) -> Engine | None:
        if self.capacity is None:
            return await self._learn(Client(self.http), self._props)
        await self.list_models()
        return None

    async def engine_for(self, model: str | None) -> Engine:
        client = Client(self.http, self.listing_for(model)["id"])
        props = await client.get("/props", patience=self.options.load_seconds)  # this loads it
        return await self._learn(client, props)

    async def _learn(self, client: Client, props: Json) -> LlamaServer:
        signature = [props.get(key) for key in _SIGNATURE]
        known = self._engines.get(client.model)
        if known and known[0] == signature:
            await known[1].learn_its_context(self.options.shared_context)
            return known[1]
        async with self._learning:
            known = self._engines.get(client.model)
            if not known or known[0] != signature:
                known = self._engines[client.model] = signature, await self._connect(client, props)
            return known[1]

    async def _connect(self, client: Client, props: Json) -> LlamaServer:
        await self.list_models()
        listing = next(m for m in self.models if client.model in (None, m["id"]))
        return await connect(client, props, listing, self.options.shared_context)
