"""Recognizes Ollama, and learns each of its models when a request first names it."""

import asyncio
import hashlib
import re
from dataclasses import replace
from datetime import UTC, datetime

from thinkcap_backends.engines.ollama.client import OllamaClient
from thinkcap_backends.engines.ollama.counter import Counter
from thinkcap_backends.engines.ollama.engine import OllamaModel
from thinkcap_backends.engines.server import Server, UpstreamOptions
from thinkcap_backends.engines.text_mode import vocabulary_of
from thinkcap_backends.errors import EngineError, NotFound, Rejected
from thinkcap_backends.leg import Json
from thinkcap_backends.net.http import Http
from thinkcap_backends.protocol import Engine, ModelCard

_LEAST_STAY = 30  # In seconds. A model has to outlast the pause between two legs.
_FIRST_ON_LLAMA_SERVER = (0, 30)  # Since then it has penalties, and hides control tokens.
# A template is searched for this name, to see whether it takes an effort.
_TAKES_EFFORT = "{{/* reasoning_effort */}}"


class Ollama(Server):
    """The Ollama at one address, with an engine for each model that it has served."""

    kind = "Ollama"

    def __init__(self, http: Http, options: UpstreamOptions) -> None:
        super().__init__(http, options)
        self.capacity = 1  # Whether a second model fits shows only once it has been loaded.
        self._version: tuple[int, ...] = ()
        self._digests: dict[str, str] = {}
        self._engines: dict[tuple[str, str], Engine] = {}
        self._learning = asyncio.Lock()

    async def recognize(self) -> bool:
        try:
            version = (await self.http.json("/api/version"))["version"]
        except (NotFound, EngineError, KeyError, TypeError):
            return False
        self._version = tuple(int(part) for part in version.split(".")[:2] if part.isdecimal())
        listed = (await self.http.json("/api/tags"))["models"]
        self._digests = {model["name"]: model["digest"] for model in listed}
        self.models = list(map(_listing, listed))
        self.loaded = frozenset(await self._running())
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

    async def _running(self) -> dict[str, Json]:
        return {model["name"]: model for model in (await self.http.json("/api/ps"))["models"]}

    async def _runner_of(self, name: str) -> Json | None:
        """Models with the same weights share one, under the name of whichever was loaded first."""
        running = await self._running()
        if name in running:
            return running[name]
        weights = await self._weights_of(name)
        for other, runner in running.items():
            if await self._weights_of(other) == weights:
                return runner
        return None

    async def _weights_of(self, name: str) -> list[str]:
        shown = await self.http.json("/api/show", {"model": name})
        return re.findall("^FROM .+", shown["modelfile"], re.MULTILINE)

    async def _connect(self, name: str, digest: str) -> Engine:
        shown = await self.http.json("/api/show", {"model": name, "verbose": True})
        info, able = shown.get("model_info") or {}, shown.get("capabilities", ())
        if "completion" not in able or not info.get("tokenizer.ggml.tokens"):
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
        counter = await asyncio.to_thread(Counter, info)
        on_llama_server = self._version >= _FIRST_ON_LLAMA_SERVER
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
            shows_control=not on_llama_server,
        )
        return OllamaModel(client, card, counter, options.slots or 1, penalizes=on_llama_server)

    async def _load(self, client: OllamaClient) -> tuple[OllamaClient, int]:
        """Only a loaded model shows its context, and how long Ollama means to keep it."""
        await client.load()
        running = await self._runner_of(client.model)
        if running and (client.keep_alive or _seconds_left(running) > _LEAST_STAY):
            return client, running["context_length"]
        if client.keep_alive:
            raise EngineError(f"{self.http.url} does not keep {client.model} loaded")
        return await self._load(replace(client, keep_alive=_LEAST_STAY))


def _seconds_left(running: Json) -> float:
    return (datetime.fromisoformat(running["expires_at"]) - datetime.now(UTC)).total_seconds()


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
