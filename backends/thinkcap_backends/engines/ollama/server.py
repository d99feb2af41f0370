"""Recognizes Ollama, and learns each of its models when a request first names it."""

import asyncio
import hashlib
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

from thinkcap_backends.engines.ollama.client import LEAST_STAY, OllamaClient, running
from thinkcap_backends.engines.ollama.counter import SAMPLE, Counter, Estimate
from thinkcap_backends.engines.ollama.engine import OllamaModel
from thinkcap_backends.engines.server import Server, UpstreamOptions
from thinkcap_backends.engines.text_mode import vocabulary_of
from thinkcap_backends.errors import EngineError, Failure, NotFound, Rejected
from thinkcap_backends.leg import Json
from thinkcap_backends.net.http import Http
from thinkcap_backends.protocol import Engine, ModelCard

# A template is searched for this name, to see whether it takes an effort.
_TAKES_EFFORT = "{{/* reasoning_effort */}}"


class Ollama(Server):
    """The Ollama at one address, with an engine for each model that it has served."""

    kind = "Ollama"

    def __init__(self, http: Http, options: UpstreamOptions) -> None:
        super().__init__(http, options)
        self.capacity = 1  # Whether a second model fits shows only once it has been loaded.
        self._digests: dict[str, str] = {}
        self._engines: dict[tuple[str, str], Engine] = {}
        self._learning = asyncio.Lock()
        self._asking: asyncio.Task[None] | None = None

    async def recognize(self) -> bool:
        try:
            (await self.http.json("/api/version"))["version"]
        except (NotFound, EngineError, KeyError, TypeError):
            return False
        listed = (await self.http.json("/api/tags"))["models"]
        self._digests = {model["name"]: model["digest"] for model in listed}
        self.models = list(map(_listing, listed))
        # `/api/ps` may hang while a model loads, which says nothing of the server's health.
        if self._asking is None or self._asking.done():
            self._asking = asyncio.create_task(self._ask_what_is_loaded())
        return True

    def forget(self) -> None:
        self._engines = {}

    async def only_engine(self) -> None:
        return None

    async def engine_for(self, model: str | None) -> Engine:
        name = self.listing_for(model)["id"]
        key = name, self._digests[name]
        if (engine := self._engines.get(key)) is None:
            async with self._learning:
                engine = self._engines[key] = self._engines.get(key) or await self._connect(*key)
        return engine

    async def _ask_what_is_loaded(self) -> None:
        with suppress(Failure):
            self.loaded = frozenset(await running(self.http, self.options.load_seconds))

    async def _connect(self, name: str, digest: str) -> Engine:
        shown = await self.http.json("/api/show", {"model": name, "verbose": True})
        info, able = shown.get("model_info") or {}, shown.get("capabilities", ())
        if "completion" not in able or shown.get("remote_host"):
            raise Rejected(f"{name} is no chat model that runs on {self.http.url}", param="model")
        template, options = shown.get("template", ""), self.options
        client = OllamaClient(
            self.http,
            name,
            options.load_seconds,
            {"num_ctx": options.context} if options.context else {},
            thinks="thinking" in able,
            has_levels=".ThinkLevel" in template,
        )
        client, context = await self._load(client)
        counter: Counter | Estimate
        if info.get("tokenizer.ggml.tokens"):
            counter = await asyncio.to_thread(Counter, info)
        else:
            counter = Estimate(sample := await client.render(SAMPLE))
            template += sample
        card = ModelCard(
            name=name,
            fingerprint=hashlib.sha256(digest.encode()).hexdigest(),
            vocabulary=vocabulary_of(counter.special, counter.control),
            template=template + _TAKES_EFFORT * client.has_levels,
            context=context,
            device=self.http.url,
            mode="text",
            senses=frozenset({"vision"}.intersection(able)),
            jinja=False,
            thinking_field="reasoning",
        )
        return OllamaModel(client, card, counter, options.slots or 1)

    async def _load(self, client: OllamaClient) -> tuple[OllamaClient, int]:
        context, seconds_left = await client.context()
        if context and (client.keep_alive or seconds_left > LEAST_STAY):
            return client, context
        if client.keep_alive:
            raise EngineError(f"{self.http.url} does not keep {client.model} loaded")
        return await self._load(replace(client, keep_alive=LEAST_STAY))


def _listing(model: Json) -> Json:
    name, modified = model["name"], datetime.fromisoformat(model["modified_at"])
    spellings = {name.lower(), name.removesuffix(":latest"), name.lower().removesuffix(":latest")}
    return {
        "id": name,
        "object": "model",
        "created": int(modified.timestamp()),
        "owned_by": "ollama",
        "aliases": sorted(spellings - {name}),
    }
