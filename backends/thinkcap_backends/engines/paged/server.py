"""Recognizes vLLM or SGLang by its list of models, and sets up an engine for it."""

import asyncio
from abc import abstractmethod
from copy import copy
from dataclasses import replace

import structlog

from thinkcap_backends.engines.paged.chat_route import PagedChat
from thinkcap_backends.engines.paged.engine import PagedEngine
from thinkcap_backends.engines.paged.model import ModelFacts
from thinkcap_backends.engines.paged.template_defaults import template_defaults
from thinkcap_backends.engines.server import Server, UpstreamOptions
from thinkcap_backends.errors import NotFound
from thinkcap_backends.leg import Json
from thinkcap_backends.net.http import Http
from thinkcap_backends.protocol import Engine

_OTHER_TEMPLATE = (
    "the server renders a chat otherwise than the model's own template, which thinkcap uses: "
    "if the server has a --chat-template, give thinkcap the same"
)

log = structlog.get_logger()


class PagedServer(Server):
    """One such server: a base model, and perhaps adapters that requests choose by name."""

    owner: str
    """What it calls itself in `owned_by`."""

    def __init__(self, http: Http, options: UpstreamOptions) -> None:
        super().__init__(http, options)
        self._engines: dict[str | None, PagedEngine] = {}
        self._signature: list[object] = []
        self._learning = asyncio.Lock()

    async def recognize(self) -> bool:
        try:
            listing = await self.http.json("/v1/models", pooled=False)
        except NotFound:
            return False
        models = listing.get("data") if isinstance(listing, dict) else None
        if not models or models[0].get("owned_by") != self.owner:
            return False
        signature = [models[0].get(key) for key in ("id", "root", "max_model_len")]
        if signature != self._signature:
            self.forget()
        self.models, self._signature = models, signature
        self.capacity = 0 if any(model.get("parent") for model in models) else None
        return True

    def forget(self) -> None:
        self._engines = {}

    async def only_engine(self) -> Engine | None:
        base = await self._base()
        return base if self.capacity is None else None

    async def engine_for(self, model: str | None) -> Engine:
        base = await self._base()
        if model is None or not self.listing_for(model).get("parent"):
            return base
        if model not in self._engines:
            adapted = self._engines[model] = copy(base)  # It shares the base's slots and ranks.
            adapted.adapter, adapted.card = model, replace(base.card, name=model)
            adapted.chat_route = PagedChat(adapted)
        return self._engines[model]

    @abstractmethod
    async def location(self) -> str:
        """Where the server has its tokenizer from: a folder, or a name on the hub."""

    @abstractmethod
    async def connect(self, name: str, model: ModelFacts) -> PagedEngine: ...

    async def ask(self, path: str, body: Json) -> Json:
        reply: Json = await self.http.json(path, body | {"model": self.models[0]["id"]})
        return reply

    async def verify(self, model: ModelFacts) -> None:
        await model.verify(self.http.url, self.ask)

    async def _base(self) -> PagedEngine:
        async with self._learning:
            if (engine := self._engines.get(None)) is None:
                engine = self._engines[None] = await self._learn(self.models[0]["id"])
            return engine

    async def _learn(self, name: str) -> PagedEngine:
        model = await asyncio.to_thread(ModelFacts.load, self.options.files, await self.location())
        await self.verify(model)
        defaults = await template_defaults(model, self.ask)
        engine = await self.connect(name, replace(model, variables=defaults or {}))
        engine.chat_route = PagedChat(engine)
        if defaults is None:
            engine.layout = replace(engine.layout, notes=(*engine.layout.notes, _OTHER_TEMPLATE))
        for advice in engine.advice:
            log.warning(advice, backend=self.http.url)
        return engine
