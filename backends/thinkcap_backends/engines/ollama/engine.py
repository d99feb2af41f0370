"""One model on Ollama, in text mode."""

import asyncio
import re
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager
from copy import copy
from dataclasses import replace
from typing import Any

from thinkcap_backends.engines.ollama.chat_route import OllamaChat
from thinkcap_backends.engines.ollama.client import LEAST_STAY, SAMPLING, OllamaClient
from thinkcap_backends.engines.ollama.counter import Counter, Estimate
from thinkcap_backends.engines.ollama.plans import Plan, compile_plan
from thinkcap_backends.engines.text_mode import (
    BLANK,
    END,
    WORD_JOINER,
    StopWatch,
    TextEngine,
    stand_in,
)
from thinkcap_backends.errors import BrokenStream, ContextExceeded
from thinkcap_backends.grammar.kinds import Compiled, Constraint
from thinkcap_backends.leg import Json, Leg, LegReport, Tokens
from thinkcap_backends.media import Medium, between
from thinkcap_backends.protocol import Chat, Engine, LoadOptions, ModelCard, Seat
from thinkcap_backends.sampling import beyond
from thinkcap_backends.text.vocabulary import Vocabulary

_GLANCE = 8  # An opener has no more tokens than this.
# Ollama itself plans with this. Having it count an image's tokens would empty the slot's cache.
_IMAGE_TOKENS = 768
_NO_OTHERS: Json = {"top_logprobs": []}


class OllamaModel(TextEngine):
    """Ollama renders the prompt with its own template, and we continue that text."""

    def __init__(
        self, client: OllamaClient, card: ModelCard, counter: Counter | Estimate, slots: int
    ) -> None:
        super().__init__(card, slots)
        self.client = client
        self.chat_route = OllamaChat(client, self.visit)
        self._counter = counter
        self._cards = {client.options.get("num_ctx"): card}
        self._short_stay: float | None = None
        longest_first = sorted(counter.special, key=len, reverse=True)
        self._special = re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")

    async def loaded_with(self, options: LoadOptions) -> Engine:
        engine, stay = copy(self), options.keep_alive  # It shares the slots and the cards.
        if stay is not None and 0 <= stay < LEAST_STAY:
            engine._short_stay, stay = stay, LEAST_STAY
        client = engine.client = replace(
            self.client,
            options=self.client.options | dict(options.runner),
            keep_alive=stay or self.client.keep_alive,
        )
        if (asked := client.options.get("num_ctx")) not in self._cards:
            context, _ = await client.context()
            self._cards[asked] = replace(self.card, context=context or client.options["num_ctx"])
        engine.card, engine.chat_route = self._cards[asked], OllamaChat(client, engine.visit)
        return engine

    async def measure(self, medium: Medium) -> int:
        return _IMAGE_TOKENS

    async def render(self, chat: Chat) -> str:
        return await self.client.render(chat)

    async def count(self, text: str) -> int:
        return await asyncio.to_thread(self._counter.count, text)

    def compile(self, constraint: Constraint) -> Compiled | None:
        return compile_plan(constraint)

    def unhonoured(self, fields: Mapping[str, Any]) -> list[str]:
        return beyond(fields, [*SAMPLING, "n_probs"])

    @asynccontextmanager
    async def seat(self, prompt: Sequence[int]) -> AsyncIterator[Seat]:
        async with self.visit():
            yield _Seat(self)

    @asynccontextmanager
    async def visit(self) -> AsyncIterator[None]:
        async with self.slots.take():
            yield
            if self._short_stay is not None:
                await self.client.keep_for(self._short_stay)

    def pieces(self, text: str) -> list[int]:
        """A marker counts only as a piece of its own, and Ollama may send it with other text."""
        return [stand_in(piece.encode()) for piece in self._special.split(text) if piece]


class _Seat:
    def __init__(self, model: OllamaModel) -> None:
        self.report = LegReport()
        self._model = model
        self._stopping = False

    def stop(self) -> None:
        self._stopping = True

    async def generate(self, leg: Leg) -> AsyncGenerator[Tokens, None]:
        model, self._stopping = self._model, False
        prompt, plan = _text_of(leg, model.card.vocabulary), Plan.read(leg.grammar)
        if plan.unless and (opener := await self._opener_wanted(prompt, leg, plan.unless)):
            plan = Plan(opener)
        before, after = model.pieces(plan.before), model.pieces(plan.after)
        if before:
            yield Tokens(before)
        limit = max(leg.limit - len(before) - len(after), 1)
        made, final, stops = 0, None, StopWatch(leg.stop)
        try:
            async with aclosing(self._events(prompt + plan.before, leg, limit, plan.schema)) as own:
                async for event in own:
                    final = event if event["done"] else None
                    if ids := model.pieces(event["response"]):
                        made += len(ids)
                        yield Tokens(ids, [_NO_OTHERS | e for e in event.get("logprobs") or ()])
                        if not final and (self._stopping or stops.sees_one_in(event["response"])):
                            return
        except ContextExceeded:
            if leg.opens:
                raise
            final = {"done_reason": "length", "eval_count": limit}  # Our count was a little low.
        if final is None:
            if made and not leg.grammar:  # Ollama gives up when a token comes 30 times in a row.
                return
            raise BrokenStream(model.card.device)
        # The tokens of one character come as one piece, so only now is the count known.
        uncounted = final.get("eval_count", 0) - made
        if final.get("done_reason") == "length":
            yield Tokens([BLANK] * uncounted)
        else:
            yield Tokens([*[BLANK] * (uncounted - 1), *after, END])

    async def _opener_wanted(self, prompt: str, leg: Leg, openers: Sequence[str]) -> str | None:
        glance = [event["response"] async for event in self._events(prompt, leg, _GLANCE, None)]
        begun = "".join(glance).lstrip()
        # On a channel format the answer's own header begins like a call.
        if begun.startswith(Plan.read(leg.grammar).before.lstrip() or "\0"):
            return None
        return next((opener for opener in openers if begun.startswith(opener.lstrip())), None)

    async def _events(
        self, prompt: str, leg: Leg, limit: int, schema: Any
    ) -> AsyncGenerator[Json, None]:
        # Even in raw mode Ollama would take the markers out, unless `think` is off.
        fields = {"prompt": prompt, "raw": True, "think": False, "options": {"num_predict": limit}}
        if leg.media:
            fields["images"] = [each.data for each in leg.media]
        if schema is not None:
            fields["format"] = schema
        stream = self._model.client.events("/api/generate", fields, leg.sampling, len(leg.ids))
        async with aclosing(stream):
            async for events in stream:
                for event in events:
                    yield event


def _text_of(leg: Leg, vocabulary: Vocabulary) -> str:
    """Ollama puts each image where the prompt names it, so users' text must not name one."""
    first, *rest = map(vocabulary.text, between(leg.ids, leg.media))
    if not rest:
        return first
    first, *rest = (text.replace("[img-", f"[{WORD_JOINER}img-") for text in (first, *rest))
    return first + "".join(f"[img-{number}]{text}" for number, text in enumerate(rest))
