"""The stock `python -m llama_cpp.server`, which takes and gives only text.

To fit the protocol, a piece of text stands in for a token: its id is its bytes, read as a number.
"""

import asyncio
import hashlib
import re
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from itertools import pairwise
from typing import Any

from thinkcap_backends.errors import ContextExceeded, EngineError, NotFound, SetupError
from thinkcap_backends.http import Http
from thinkcap_backends.leg import Json, Leg, LegReport, Tokens
from thinkcap_backends.protocol import Chat, Engine, ModelCard, Seat
from thinkcap_backends.server import Server, UpstreamOptions
from thinkcap_backends.template import ChatTemplate
from thinkcap_backends.tokenizer_files import TokenizerFiles
from thinkcap_backends.vocabulary import Vocabulary

_TAG = re.compile(r"<[^<>\s{}%]{2,40}>|\[/?[A-Z_]{3,20}\]")
_SAMPLING = (
    *("temperature", "top_p", "top_k", "min_p", "seed", "mirostat_tau", "mirostat_eta"),
    *("presence_penalty", "frequency_penalty", "repeat_penalty"),
)
_END = 0  # no text has this number
_BLANK = 1  # the empty text, for tokens that are known only by their count
_BEYOND_ANY_CONTEXT = 1_100_000
_WORD_JOINER = "\u2060"


def _id(text: bytes) -> int:
    return int.from_bytes(b"\1" + text)


class _Pieces:
    def __getitem__(self, token: int) -> bytes:
        return token.to_bytes((token.bit_length() + 7) // 8)[1:]


class LlamaCppPython(Server):
    """The stock Python server at one address."""

    kind = "llama_cpp.server"

    def __init__(self, http: Http, options: UpstreamOptions) -> None:
        super().__init__(http, options)
        self._engine: Engine | None = None
        self._learning = asyncio.Lock()

    async def recognize(self) -> bool:
        with suppress(NotFound):
            await self.http.json("/health")  # no such route, but it shows that someone is there
        return self._engine is not None or await PythonServer.is_behind(self.http)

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


class PythonServer(Engine):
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
        special, control = {}, set()
        for tag in set(_TAG.findall(files.template)):
            tokens = await routes.tokenize(tag)
            if len(tokens) == 1:
                special[_id(tag.encode())] = tag
                if not (await routes.post("/extras/detokenize", {"tokens": tokens}))["text"]:
                    control.add(_id(tag.encode()))
        card = ModelCard(
            name=name,
            fingerprint=hashlib.sha256(f"{name}{files.template}".encode()).hexdigest(),
            vocabulary=Vocabulary(_Pieces(), special, frozenset(control), frozenset([_END])),
            template=files.template,
            context=context or await routes.find_context(),
            device=http.url,
            mode="text",
        )
        # The server adds the start token itself.
        return cls(routes, card, ChatTemplate(files.template, eos=files.eos))

    async def render(self, chat: Chat) -> str:
        return await asyncio.to_thread(self._template.render, chat)

    async def tokenize(self, fragments: Sequence[str], *, continues: bool = False) -> list[int]:
        # The server tokenizes again, so only an invisible character can keep fragments apart.
        return (await self.tokenize_each([_WORD_JOINER.join(fragments)]))[0]

    async def tokenize_each(self, texts: Sequence[str]) -> list[list[int]]:
        return [_slices(text.encode(), await self._routes.count(text)) for text in texts]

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
        # It would swallow a stop string and not say which, so we look for them ourselves.
        longest = max(map(len, leg.stop), default=0)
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
                    yield Tokens([_id(piece.encode())])
                    recent = text[-len(piece) - longest :]
                    if self._stopping or any(stop in recent for stop in leg.stop):
                        return
        # An event may hold several tokens. With no finish, another client cut the stream short.
        if finish == "length":
            yield Tokens([_BLANK] * (leg.limit - made))
        elif finish:
            uncounted = min(await self._routes.count(text), leg.limit - 1) - made
            yield Tokens([*[_BLANK] * uncounted, _END])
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
        if _END in leg.banned:
            body["min_tokens"] = leg.limit
        return body | {
            "prompt": self._vocabulary.text(leg.ids),
            "max_tokens": leg.limit,
            "grammar": leg.grammar,
            "stream": True,
        }


def _slices(text: bytes, count: int) -> list[int]:
    """`count` stand-in tokens that together spell `text`."""
    edges = (len(text) * index // max(count, 1) for index in range(count + 1))
    return [_id(text[start:end]) for start, end in pairwise(edges)]
