"""A model on a server that takes token ids, and that does its own scheduling."""

import asyncio
from abc import abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, replace
from typing import Any

from thinkcap_backends.chat_route import HandedOn
from thinkcap_backends.conversation import Conversation
from thinkcap_backends.engines.paged import sampling
from thinkcap_backends.engines.paged.model import ModelFacts
from thinkcap_backends.engines.paged.routes import Route, Routes
from thinkcap_backends.errors import EngineError
from thinkcap_backends.grammar.gbnf.compiler import compile_gbnf
from thinkcap_backends.grammar.gbnf.xgrammar import for_xgrammar
from thinkcap_backends.grammar.kinds import Compiled, Constraint, Trial
from thinkcap_backends.leg import Json, Leg, LegReport, Tokens
from thinkcap_backends.media import Medium, between
from thinkcap_backends.net.http import SLOWEST_READING, Http
from thinkcap_backends.protocol import Chat, Engine, ModelCard, Seat
from thinkcap_backends.sampling import beyond

USUAL_LARGEST_BLOCK = 128
MOST_SEQUENCES = 1024
"""For a server that does not tell its limit. It is the largest of vLLM's defaults."""
_QUICK_CHARACTERS = 2048  # Handing less than this to a thread takes longer than the work.
_OPENING_TOKENS = 1024


@dataclass(frozen=True)
class Layout:
    """How a server has been set up."""

    context: int
    slots: int
    """For all ranks together."""
    ranks: int = 1
    block: int = USUAL_LARGEST_BLOCK
    """The cache keeps only whole blocks of this many tokens."""
    forgetfulness: str | None = None
    """A setting under which the cache does not keep a thought, and its cure."""
    suspicion: str | None = None
    """The same, for a setting that does harm only on some versions. A re-read has to show it."""
    notes: tuple[str, ...] = ()


class PagedEngine(Engine):
    """What is the same on vLLM and SGLang. A subclass runs the legs."""

    refuses_bad_grammars = True
    swaps_conversations = False
    takes_a_cache_salt = True
    honoured = sampling.HONOURED
    most_stop_texts: int
    own_fields: tuple[str, ...]
    """Request fields that only this server knows, and that go to it as they are."""

    def __init__(self, http: Http, name: str, model: ModelFacts, layout: Layout) -> None:
        card = ModelCard(
            name=name,
            fingerprint=model.fingerprint,
            vocabulary=model.vocabulary,
            template=model.source,
            context=layout.context,
            device=http.url,
            senses=model.senses,
        )
        super().__init__(card, layout.slots)
        self.http, self.model, self.layout = http, model, layout
        self.block = layout.block
        self.routes = Routes(layout.ranks)
        self.adapter: str | None = None
        self.placeholder = model.files.encode(model.template.placeholder)
        """Stands for an image among a leg's ids, until the server expands it."""
        self.why_no_probes = None
        forgets = layout.forgetfulness or layout.suspicion or model.is_recurrent
        if forgets or layout.block > USUAL_LARGEST_BLOCK:
            self.why_no_probes = "this server would read too much again after a probe"

    @property
    def advice(self) -> Sequence[str]:
        return [*filter(None, [self.layout.forgetfulness]), *self.layout.notes]

    async def render(self, chat: Chat) -> str:
        return await asyncio.to_thread(self.model.render, chat)

    async def tokenize_each(self, texts: Sequence[str]) -> list[list[int]]:
        def encode() -> list[list[int]]:
            return list(map(self.model.files.encode, texts))

        quick = sum(map(len, texts)) + len(texts) < _QUICK_CHARACTERS
        return encode() if quick else await asyncio.to_thread(encode)

    async def measure(self, medium: Medium) -> int | None:
        if medium.is_a_sound or not self.placeholder:
            return None
        try:
            return await self.measure_image(medium)
        except EngineError:  # The image need not be at fault, so the chat route gets to try it.
            return None

    @abstractmethod
    async def measure_image(self, image: Medium) -> int | None: ...

    def ids_of(self, leg: Leg) -> list[int]:
        first, *rest = between(leg.ids, leg.media)
        return [*first, *(token for text in rest for token in (*self.placeholder, *text))]

    def compile(self, constraint: Constraint) -> Compiled | None:
        if isinstance(constraint, Trial):  # The server keeps it compiled for the answer.
            return constraint.compiled if constraint.compiled.grammar else None
        compiled = compile_gbnf(constraint)
        special = self.card.vocabulary.special_ids
        return compiled and replace(compiled, grammar=for_xgrammar(compiled.grammar, special))

    def unhonoured(self, fields: Mapping[str, Any]) -> list[str]:
        return beyond(fields, [*self.honoured, *self.own_fields])

    def seat(self, prompt: Sequence[int]) -> AbstractAsyncContextManager[Seat]:
        return self.seat_in(None, prompt)

    @asynccontextmanager
    async def seat_in(
        self, conversation: Conversation | None, prompt: Sequence[int]
    ) -> AsyncIterator[Seat]:
        opening = {"role": "user", "content": prompt[:_OPENING_TOKENS]}
        async with self.slots.take():
            with self.routes.take(conversation or Conversation.of("", [opening])) as route:
                yield PagedSeat(self, route)

    @abstractmethod
    def run(self, leg: Leg, seat: "PagedSeat") -> AsyncGenerator[Tokens, None]:
        """Run a leg, fill in the seat's report, and end early once the seat is stopping."""

    @abstractmethod
    def chat_fields(self, request: HandedOn) -> Json:
        """The model, the budget and the grammar, as this server's chat route spells them."""

    def sampling_of(self, leg: Leg) -> Json:
        return sampling.translated(leg, self.model.files.encode)

    def fields_of(self, leg: Leg) -> Json:
        """The sampling fields and the stops, under the names that both servers use."""
        special = self.card.vocabulary.special_ids
        texts = [text for text in leg.stop if text not in special]
        # With their own `ignore_eos`, these servers make an end token and go on, but the turn
        # ends when it sees one. SGLang would also ignore the stops.
        if leg.sampling.get("ignore_eos"):
            leg = replace(leg, banned=(*leg.banned, *self.card.vocabulary.ends))
        return {
            **self.sampling_of(leg),
            # The markers come first. The turn finds a client's stop string by itself, too.
            "stop": texts[: self.most_stop_texts],
            "stop_token_ids": [special[text] for text in leg.stop if text in special],
            "skip_special_tokens": False,
            "spaces_between_special_tokens": False,
        }

    def own_fields_of(self, fields: Mapping[str, Any]) -> Json:
        return {name: fields[name] for name in self.own_fields if name in fields}

    def events(
        self, path: str, body: Json, route: Route, prompt_tokens: int
    ) -> AsyncGenerator[list[Json], None]:
        return self.http.events(
            path,
            body | {"stream": True},
            patience=prompt_tokens / SLOWEST_READING,  # These servers report no progress.
            headers=route.headers,
            queued=True,
        )

    def logprob(self, token: int, value: float, others: Iterable[tuple[int, float]]) -> Json:
        """An entry in OpenAI's form, with the id beside it as llama-server has it."""

        def entry(token: int, value: float) -> Json:
            piece = self.card.vocabulary.pieces[token]
            text = piece.decode(errors="replace")
            return {"id": token, "token": text, "bytes": list(piece), "logprob": value}

        return entry(token, value) | {"top_logprobs": [entry(*other) for other in others]}


class PagedSeat:
    """One turn's route to its cache."""

    def __init__(self, engine: PagedEngine, route: Route) -> None:
        self.report = LegReport()
        self.route = route
        self.stopping = False
        self._engine = engine

    def stop(self) -> None:
        self.stopping = True

    def generate(self, leg: Leg) -> AsyncGenerator[Tokens, None]:
        layout, self.stopping = self._engine.layout, False
        self.report = LegReport(block=layout.block, advice=layout.forgetfulness or layout.suspicion)
        # The turn's list grows while the leg runs.
        return self._engine.run(replace(leg, ids=list(leg.ids)), self)

    def note_usage(self, usage: Json) -> None:
        """`usage` is in OpenAI's form. Servers tell what was cached only if started with a flag."""
        if details := usage.get("prompt_tokens_details"):
            self.report.reused = cached = details["cached_tokens"]
            self.report.read = usage["prompt_tokens"] - cached
