"""The stock `python -m llama_cpp.server`, which takes and gives only text."""

import asyncio
import hashlib
import re
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager
from typing import Any

from thinkcap_backends.engines.server import Server, UpstreamOptions
from thinkcap_backends.engines.text_mode import (
    BLANK,
    END,
    StopWatch,
    TextEngine,
    stand_in,
    vocabulary_of,
)
from thinkcap_backends.errors import ContextExceeded, EngineError, NotFound, SetupError
from thinkcap_backends.leg import Json, Leg, LegReport, Tokens
from thinkcap_backends.net.http import Http
from thinkcap_backends.protocol import Chat, Engine, ModelCard, Seat
from thinkcap_backends.text.template import ChatTemplate
from thinkcap_backends.text.tokenizer_files import TokenizerFiles
from thinkcap_backends.text.vocabulary import Vocabulary

_TAG = re.compile(r"<[^<>\s{}%]{2,40}>|\[/?[A-Z_]{3,20}\]")
_SAMPLING = (
    *("temperature", "top_p", "top_k", "min_p", "seed", "mirostat_tau", "mirostat_eta"),
    *("presence_penalty", "frequency_penalty", "repeat_penalty"),
)
_BEYOND_ANY_CONTEXT = 1_100_000


class LlamaCppPython(Server):
    """The stock Python server at one address."""

    kind = "llama_cpp.server"

    def __init__(self, http: Http, options: UpstreamOptions) -> None:
        super().__init__(http, options)
        self._engine: Engine | None = None
        self._learning = asyncio.Lock()

    async def recognize(self) -> bool:
        # It has no such route, and would be slow to answer any that it has.
        if self._engine is not None and not await self.http.has("/health"):
            return True
        return await PythonServer.is_behind(self.http)

    async def only_engine(self) -> Engine:
        async with self._learning:
            if self._engine is None:
                await self.list_models()
                name, options = self.models[0]["id"], self.options
                engine = await PythonServer.connect(self.http, name, options.files, options.context)
                self._engine = engine
            return self._engine

    def forget(self) -> None:
        self._engine = None


class PythonServer(TextEngine):
    """A model on the stock Python server, in text mode."""

    def __init__(self, routes: "_Routes", card: ModelCard, template: ChatTemplate) -> None:
        super().__init__(card, slots=1)
        self._routes = routes
        self._template = template

    @staticmethod
    async def is_behind(http: Http) -> bool:
        try:
            return "/extras/tokenize" in (await http.json("/openapi.json")).get("paths", {})
        except (NotFound, EngineError):
            return False

    @classmethod
    async def connect(
        cls,
        http: Http,
        name: str,
        files: TokenizerFiles,
        context: int | None,
    ) -> "PythonServer":
        if files.template is None:
            raise SetupError(
                f"{http.url} is llama_cpp.server, which does not reveal its chat template: "
                "pass --chat-template FILE, or a --tokenizer that has the template beside it"
            )
        routes = _Routes(http, files)
        await routes.calibrate()
        special, control = set(), set()
        for tag in set(_TAG.findall(files.template)):
            tokens = await routes.tokenize(tag)
            if len(tokens) == 1:
                special.add(tag)
                if not (await routes.post("/extras/detokenize", {"tokens": tokens}))["text"]:
                    control.add(tag)
        card = ModelCard(
            name=name,
            fingerprint=hashlib.sha256(f"{name}{files.template}".encode()).hexdigest(),
            vocabulary=vocabulary_of(special, control),
            template=files.template,
            context=context or await routes.find_context(),
            device=http.url,
            mode="text",
        )
        # The server adds the start token itself.
        return cls(routes, card, ChatTemplate(files.template, eos=files.eos))

    async def render(self, chat: Chat) -> str:
        return await asyncio.to_thread(self._template.render, chat)

    async def count(self, text: str) -> int:
        return await self._routes.count(text)

    @asynccontextmanager
    async def seat(self, prompt: Sequence[int]) -> AsyncIterator[Seat]:
        async with self.slots.take():
            yield _TextSeat(self._routes, self.card.vocabulary)


class _Routes:
    """Any request cuts the server's running stream short, so ours go one at a time."""

    def __init__(self, http: Http, files: TokenizerFiles) -> None:
        self.http = http
        self.alone = asyncio.Lock()
        self._files = files
        self._prefix = 0

    async def calibrate(self) -> None:
        self._prefix = len(await self.tokenize(""))

    async def post(self, path: str, body: Json) -> Any:
        async with self.alone:
            return await self.http.json(path, body)

    async def tokenize(self, text: str) -> list[int]:
        tokens: list[int] = (await self.post("/extras/tokenize", {"input": text}))["tokens"]
        return tokens[self._prefix :]

    async def count(self, text: str) -> int:
        if not text:
            return 0
        if self._files.tokenizer:
            return await asyncio.to_thread(self._files.count, text)
        return len(await self.tokenize(text))

    async def find_context(self) -> int:
        """The server names its context size only when it refuses a prompt."""
        try:
            await self.post(
                "/v1/completions", {"prompt": " a" * _BEYOND_ANY_CONTEXT, "max_tokens": 1}
            )
        except ContextExceeded as refusal:
            if size := re.search(r"\d+", str(refusal)):
                return int(size[0])
        raise SetupError(f"cannot tell the context size of {self.http.url}: pass --ctx-size")


class _TextSeat:
    def __init__(self, routes: _Routes, vocabulary: Vocabulary) -> None:
        self.report = LegReport()
        self._routes = routes
        self._vocabulary = vocabulary
        self._stopping = False

    def stop(self) -> None:
        self._stopping = True

    async def generate(self, leg: Leg) -> AsyncGenerator[Tokens, None]:
        self._stopping = False
        stops = StopWatch(leg.stop)
        text, made, finish = "", 0, None
        # It reports no progress, so a slow machine gets time for the whole prompt.
        stream = self._routes.http.events(
            "/v1/completions", self._body(leg), patience=len(leg.ids) / 4
        )
        async with self._routes.alone, aclosing(stream):
            async for choice in (event["choices"][0] async for batch in stream for event in batch):
                finish = choice["finish_reason"]
                if piece := choice["text"]:
                    text, made = text + piece, made + 1
                    yield Tokens([stand_in(piece.encode())])
                    if self._stopping or stops.sees_one_in(piece):
                        return
        # An event may hold several tokens. With no finish, another client cut the stream short.
        if finish == "length":
            yield Tokens([BLANK] * (leg.limit - made))
        elif finish:
            uncounted = min(await self._routes.count(text), leg.limit - 1) - made
            yield Tokens([*[BLANK] * uncounted, END])
        elif leg.grammar is not None:
            raise EngineError(
                f"another client interrupted {self._routes.http.url} inside a constrained answer: "
                "start it with --interrupt_requests false"
            )

    def _body(self, leg: Leg) -> Json:
        body = {name: leg.sampling[name] for name in _SAMPLING if name in leg.sampling}
        if "mirostat" in leg.sampling:
            body["mirostat_mode"] = leg.sampling["mirostat"]
        if isinstance(leg.sampling.get("logit_bias"), dict):
            body["logit_bias"] = leg.sampling["logit_bias"]
        if END in leg.banned:
            body["min_tokens"] = leg.limit
        return body | {
            "prompt": self._vocabulary.text(leg.ids),
            "max_tokens": leg.limit,
            "grammar": leg.grammar,
            "stream": True,
        }
