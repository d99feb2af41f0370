"""A model on vLLM, and the three routes that may run a leg."""

import re
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing, suppress
from dataclasses import replace
from heapq import nlargest
from operator import itemgetter

from thinkcap_backends.chat_route import HandedOn
from thinkcap_backends.engines.paged.engine import PagedEngine, PagedSeat
from thinkcap_backends.engines.paged.model import sampling_in
from thinkcap_backends.engines.paged.routes import Route
from thinkcap_backends.errors import BrokenStream, Failure, Rejected, SetupError
from thinkcap_backends.grammar.kinds import ClientGrammar, Trial
from thinkcap_backends.leg import Json, Leg, Tokens
from thinkcap_backends.media import Medium, image_url
from thinkcap_backends.sampling import alternatives, placing

_MOST_BIASES = 1000  # With over 1,024 its GPU worker dies, and our own bans need the rest.
_NOT_WITH_DRAFTS = frozenset(["min_p", "logit_bias"])
_BESIDE_SAMPLING = ("model", "stream_options", "priority", "cache_salt")
_PLACES_KEPT = 256
_HELLO = [{"role": "user", "content": "Hello"}]
_NO_COUNTS = (
    "vLLM does not say what it had cached, so reading again would go unnoticed: "
    "start it with --enable-prompt-tokens-details"
)
_NO_IMAGES = (
    "turns with images go to vLLM's own chat route, with no exact budget: "
    "start it with --enable-scale-out"
)
_NO_GRAMMAR = (
    "the reasoning parser of {} keeps a grammar from holding in this model's answer: "
    "start vLLM with --enable-scale-out, or without --reasoning-parser"
)

_Odds = tuple[int, float, list[tuple[int, float]]]
"""A token, its log probability, and its alternatives with theirs."""


class VllmEngine(PagedEngine):
    """A model on vLLM."""

    most_stop_texts = 4
    own_fields = ("priority", "cache_salt", "bad_words", "allowed_token_ids")
    _has_budget = False
    _places_that_hold: set[tuple[int, ...]] | None = None
    """The last ids after which a grammar is known to hold. None if one holds everywhere."""
    _holds_no_grammar = False
    _scale_out_defaults: Json | None = None
    """The sampling that the server would apply. None unless it has the scale-out routes."""

    async def learn_habits(self) -> None:
        """Requests for one token show whether the server has a reasoning parser, or drafts."""
        seat, ids = PagedSeat(self, Route()), self.model.files.encode("a")
        if not await self._holds_a_grammar(Leg(ids, 1), seat):
            self._places_that_hold = set()
        if seat.report.reused is None:
            self.layout = replace(self.layout, notes=(_NO_COUNTS,))
        body = {"model": self.card.name, "prompt": ids, "max_tokens": 1}
        self._has_budget = await self._takes(body | {"thinking_token_budget": 1})
        if not await self._takes(body | {"logit_bias": {"0": 1}}):
            self.honoured -= _NOT_WITH_DRAFTS
        await self._learn_of_scale_out(Leg(ids, 1), seat)
        self.card = replace(
            self.card, ceiling=await self._ceiling(body), thinking_field="reasoning"
        )

    async def _learn_of_scale_out(self, leg: Leg, seat: PagedSeat) -> None:
        """A router may pass on only one of its two routes."""
        with suppress(Failure):
            hello: Json = {"model": self.card.name, "messages": _HELLO}
            rendered = await self.http.json("/v1/chat/completions/render", hello)
            if [tokens async for tokens in self._generate(leg, seat)]:
                self._scale_out_defaults = sampling_in(rendered["sampling_params"])
        if "vision" in self.card.senses and self._scale_out_defaults is None:
            self.layout = replace(self.layout, notes=(*self.layout.notes, _NO_IMAGES))

    async def _ceiling(self, body: Json) -> int | None:
        """vLLM lowers `max_tokens` without a word, but names it when `min_tokens` is higher."""
        most = self.card.context - len(body["prompt"])
        try:
            await self.http.json(
                "/v1/completions", body | {"max_tokens": most, "min_tokens": most + 1}
            )
        except Failure as refusal:
            if (named := re.search(r"max_tokens=(\d+)", str(refusal))) and int(named[1]) < most:
                return int(named[1])
        return None

    async def _takes(self, body: Json) -> bool:
        try:
            await self.http.json("/v1/completions", body)
        except Rejected:
            return False
        return True

    async def measure_image(self, image: Medium) -> int | None:
        if self._scale_out_defaults is None:
            return None
        text = {"type": "text", "text": "a"}
        chats = ([{"role": "user", "content": parts}] for parts in ([text], [image.as_part, text]))
        bodies = ({"model": self.card.name, "messages": chat} for chat in chats)
        plain, seen = [int((await self.http.json("/tokenize", body))["count"]) for body in bodies]
        return seen - plain

    def sampling_of(self, leg: Leg) -> Json:
        if "logit_bias" not in self.honoured:
            leg = self._without_biases(leg)
        fields = super().sampling_of(leg) | self.own_fields_of(leg.sampling)
        for name, ours in (("logit_bias", len(leg.banned)), ("allowed_token_ids", 0)):
            tokens = fields.get(name)
            if isinstance(tokens, list | dict) and len(tokens) - ours > _MOST_BIASES:
                raise Rejected(f"{name}: vLLM takes at most {_MOST_BIASES} tokens", param=name)
        return fields

    def _without_biases(self, leg: Leg) -> Leg:
        """Under speculative decoding, vLLM takes a ban only as a word."""
        kept = {name: its for name, its in leg.sampling.items() if name not in _NOT_WITH_DRAFTS}
        words = kept.get("bad_words") or []
        if leg.banned and isinstance(words, list):
            kept["bad_words"] = [*words, *(self.card.vocabulary.text([t]) for t in leg.banned)]
        return replace(leg, banned=(), sampling=kept)

    def chat_fields(self, request: HandedOn) -> Json:
        grammar = request.grammar and self.compile(ClientGrammar(request.grammar))
        return {
            "model": self.card.name,
            **({"thinking_token_budget": request.budget} if self._has_budget else {}),
            **({"structured_outputs": {"grammar": grammar.grammar}} if grammar else {}),
        }

    async def run(self, leg: Leg, seat: PagedSeat) -> AsyncGenerator[Tokens, None]:
        aside, route = PagedSeat(self, seat.route), self._complete
        if leg.media or (leg.grammar and self._scale_out_defaults is not None):
            route = self._generate
        elif leg.grammar and self._holds_no_grammar:
            raise SetupError(_NO_GRAMMAR.format(self.http.url))
        # One token under a grammar is only a trial of that grammar.
        elif leg.grammar and leg.limit > 1 and await self._would_skip_a_grammar(leg, aside):
            route = self._chat
        async with aclosing(route(leg, seat)) as stream:
            async for tokens in stream:
                yield tokens
        seat.report.include(aside.report)

    def _body(self, leg: Leg) -> Json:
        body = self.fields_of(leg)
        if leg.grammar:
            body["structured_outputs"] = {"grammar": leg.grammar}
        usage = {"include_usage": True}
        return body | {"model": self.card.name, "max_tokens": leg.limit, "stream_options": usage}

    def _complete(self, leg: Leg, seat: PagedSeat) -> AsyncGenerator[Tokens, None]:
        body = self._body(leg) | {"prompt": leg.ids, "return_token_ids": True}
        if count := alternatives(leg.sampling):
            body |= {"logprobs": count, "return_tokens_as_token_ids": True}
        return self._stream("/v1/completions", body, leg, seat, _completion_odds)

    def _generate(self, leg: Leg, seat: PagedSeat) -> AsyncGenerator[Tokens, None]:
        """This route takes images, and can be told that a grammar is to hold at once."""
        fields = {**(self._scale_out_defaults or {}), **self._body(leg)}
        if count := alternatives(leg.sampling):
            fields["logprobs"] = count
        body = {name: fields.pop(name) for name in _BESIDE_SAMPLING if name in fields}
        body |= {"token_ids": self.ids_of(leg), "sampling_params": fields, "reasoning_ended": True}
        if leg.media:
            urls = (image_url(each.data) for each in leg.media)
            body["content_parts"] = [{"type": "image_url", "url": url} for url in urls]
        return self._stream("/inference/v1/generate", body, leg, seat, _generation_odds)

    async def _stream(
        self,
        path: str,
        body: Json,
        leg: Leg,
        seat: PagedSeat,
        odds_in: Callable[[Json], Iterator[_Odds]],
    ) -> AsyncGenerator[Tokens, None]:
        """To stop, it hangs up. The server stops at once, and keeps the blocks."""
        ended, count = False, alternatives(leg.sampling) or 0
        async with aclosing(self.events(path, body, seat.route, len(leg.ids))) as own:
            async for events in own:
                tokens = Tokens([])
                for event in events:
                    for choice in event["choices"]:
                        tokens.ids += choice["token_ids"]
                        ended = choice.get("finish_reason") not in (None, "abort")
                        if choice.get("logprobs"):
                            tokens.logprobs += (
                                self.logprob(token, value, nlargest(count, others, itemgetter(1)))
                                for token, value, others in odds_in(choice)
                            )
                    if usage := event.get("usage"):
                        seat.note_usage(usage)
                if tokens.ids:
                    yield tokens
                if seat.stopping and not ended:
                    return
        if not ended:
            raise BrokenStream(self.http.url)

    async def _would_skip_a_grammar(self, leg: Leg, seat: PagedSeat) -> bool:
        """A reasoning parser silently suspends a grammar until it has seen the thinking end.

        Some never see that before an answer, as Muse-Glimmer's does not.
        """
        known, place = self._places_that_hold, tuple(leg.ids[-3:])
        if known is None or place in known:
            return False
        if not await self._holds_a_grammar(leg, seat):
            return True
        if len(known) < _PLACES_KEPT:
            known.add(place)
        return False

    async def _holds_a_grammar(self, leg: Leg, seat: PagedSeat) -> bool:
        proof = Leg(leg.ids, 1, grammar=f'root ::= "{Trial.text}"', sampling=placing(leg.sampling))
        made = [token async for tokens in self._complete(proof, seat) for token in tokens.ids]
        return self.card.vocabulary.text(made) == Trial.text

    async def _chat(self, leg: Leg, seat: PagedSeat) -> AsyncGenerator[Tokens, None]:
        """The chat route takes ids too, and can be told that no thinking is to come.

        It then gives only text, which will do because a leg with a grammar is the last. Its parser
        would hide a stream that has no header, so the text comes all at once.
        """
        body = self._body(leg) | {
            "messages": [{"role": "user", "content": ""}],
            "kv_transfer_params": {"prompt_token_ids": leg.ids},
            "include_reasoning": False,
            "chat_template_kwargs": {"enable_thinking": False},
            "stream_options": None,
        }
        reply = await self.http.json(
            "/v1/chat/completions",
            body,
            patience=len(leg.ids) + leg.limit,
            pooled=False,
            headers=seat.route.headers,
        )
        choice, usage = reply["choices"][0], reply["usage"]
        # Most versions ignore the ids, and answer the empty message.
        self._holds_no_grammar = usage["prompt_tokens"] != len(leg.ids)
        if self._holds_no_grammar or not choice["message"]["content"]:
            raise SetupError(_NO_GRAMMAR.format(self.http.url))
        if choice["finish_reason"] == "abort":
            raise BrokenStream(self.http.url)
        seat.note_usage(usage)
        ids = await self.tokenize([choice["message"]["content"]], continues=True)
        ending = [min(self.card.vocabulary.ends)] if choice["finish_reason"] == "stop" else []
        yield Tokens(ids + ending)


def _completion_odds(choice: Json) -> Iterator[_Odds]:
    given = choice["logprobs"]
    rows = choice["token_ids"], given["token_logprobs"], given["top_logprobs"]
    for token, value, top in zip(*rows, strict=True):
        others = [(int(name.removeprefix("token_id:")), its) for name, its in top.items()]
        yield token, value, others


def _generation_odds(choice: Json) -> Iterator[_Odds]:
    for entry in choice["logprobs"]["content"]:
        others = [(other["token_id"], other["logprob"]) for other in entry["top_logprobs"]]
        yield entry["token_id"], entry["logprob"], others
