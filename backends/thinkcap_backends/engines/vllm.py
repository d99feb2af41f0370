"""vLLM, driven over token ids."""

from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from dataclasses import replace

from prometheus_client.parser import text_string_to_metric_families

from thinkcap_backends.chat_route import HandedOn
from thinkcap_backends.engines.paged.engine import (
    USUAL_LARGEST_BLOCK,
    Layout,
    PagedEngine,
    PagedSeat,
)
from thinkcap_backends.engines.paged.model import ModelFacts
from thinkcap_backends.engines.paged.routes import Route
from thinkcap_backends.engines.paged.server import PagedServer
from thinkcap_backends.errors import BrokenStream, EngineError, Rejected
from thinkcap_backends.grammar.kinds import ClientGrammar, Trial
from thinkcap_backends.leg import Json, Leg, Tokens
from thinkcap_backends.sampling import alternatives, placing

_MOST_SEQUENCES = 1024  # vLLM does not tell its limit, and this is the largest of its defaults.
_CACHE_METRIC = "vllm:cache_config_info"
_MOST_BIASES = 1000  # With over 1,024 its GPU worker dies, and our own bans need the rest.
_NOT_WITH_DRAFTS = frozenset(["min_p", "logit_bias"])
_PLACES_KEPT = 256
_NO_CACHE = (
    "vLLM keeps no cache, so every cut reads the whole turn again: "
    "start it with --enable-prefix-caching"
)
_NO_CHECKPOINTS = (
    "for this model vLLM keeps no state of generated tokens, so every cut reads the whole thought "
    "again: start it with --prefix-cache-retention-interval {}"
)
_NO_COUNTS = (
    "vLLM does not say what it had cached, so reading again would go unnoticed: "
    "start it with --enable-prompt-tokens-details"
)


class Vllm(PagedServer):
    """The vLLM server at one address, or a router in front of several."""

    kind = "vLLM"
    owner = "vllm"

    async def location(self) -> str:
        return str(self.models[0]["root"])

    async def connect(self, name: str, model: ModelFacts) -> PagedEngine:
        metrics, context = await self.http.text("/metrics"), self.models[0]["max_model_len"]
        layout = layout_from(metrics, model, context, self.options.slots)
        engine = VllmEngine(self.http, name, model, layout)
        await engine.learn_habits()
        return engine


class VllmEngine(PagedEngine):
    """A model on vLLM."""

    most_stop_texts = 4
    own_fields = ("priority", "cache_salt", "bad_words", "allowed_token_ids")
    _has_budget = False
    _places_that_hold: set[tuple[int, ...]] | None = None
    """The last ids after which a grammar is known to hold. None if one holds everywhere."""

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

    async def _takes(self, body: Json) -> bool:
        try:
            await self.http.json("/v1/completions", body)
        except Rejected:
            return False
        return True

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
        aside = PagedSeat(self, seat.route)
        # One token under a grammar is only a trial of that grammar.
        skipped = leg.grammar and leg.limit > 1 and await self._would_skip_a_grammar(leg, aside)
        async with aclosing((self._chat if skipped else self._complete)(leg, seat)) as stream:
            async for tokens in stream:
                yield tokens
        seat.report.include(aside.report)

    def _body(self, leg: Leg) -> Json:
        body = self.fields_of(leg)
        if leg.grammar:
            body["structured_outputs"] = {"grammar": leg.grammar}
        usage = {"include_usage": True}
        return body | {"model": self.card.name, "max_tokens": leg.limit, "stream_options": usage}

    async def _complete(self, leg: Leg, seat: PagedSeat) -> AsyncGenerator[Tokens, None]:
        """To stop, it hangs up. The server stops at once, and keeps the blocks."""
        body = self._body(leg) | {"prompt": leg.ids, "return_token_ids": True}
        if count := alternatives(leg.sampling):
            body |= {"logprobs": count, "return_tokens_as_token_ids": True}
        ended = False
        async with aclosing(self.events("/v1/completions", body, seat.route, len(leg.ids))) as own:
            async for events in own:
                tokens = Tokens([])
                for event in events:
                    for choice in event["choices"]:
                        tokens.ids += choice["token_ids"]
                        ended = choice.get("finish_reason") not in (None, "abort")
                        if count:
                            tokens.logprobs += self._logprobs(choice, count)
                    if usage := event.get("usage"):
                        seat.note_usage(usage)
                if tokens.ids:
                    yield tokens
                if seat.stopping and not ended:
                    return
        if not ended:
            raise BrokenStream(self.http.url)

    def _logprobs(self, choice: Json, count: int) -> Iterator[Json]:
        given = choice["logprobs"]
        rows = choice["token_ids"], given["token_logprobs"], given["top_logprobs"]
        for token, value, top in zip(*rows, strict=True):
            others = ((int(name.removeprefix("token_id:")), its) for name, its in top.items())
            yield self.logprob(token, value, sorted(others, key=lambda other: -other[1])[:count])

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
        # An older server ignores the ids, and answers the empty message.
        if usage["prompt_tokens"] != len(leg.ids) or not choice["message"]["content"]:
            raise EngineError(
                f"the reasoning parser of {self.http.url} keeps a grammar from holding here: "
                "start vLLM without --reasoning-parser, which thinkcap does not need"
            )
        if choice["finish_reason"] == "abort":
            raise BrokenStream(self.http.url)
        seat.note_usage(usage)
        ids = await self.tokenize([choice["message"]["content"]], continues=True)
        ending = [min(self.card.vocabulary.ends)] if choice["finish_reason"] == "stop" else []
        yield Tokens(ids + ending)


def layout_from(metrics: str, model: ModelFacts, context: int, slots: int | None) -> Layout:
    caches = list(_cache_settings(metrics))
    cache, ranks = next(iter(caches), {}), len({c.get("engine") for c in caches}) or 1
    block = _block_size(cache)
    return Layout(
        context=context,
        slots=slots or ranks * _MOST_SEQUENCES,
        ranks=ranks,
        block=block,
        forgetfulness=_forgetfulness(cache, model, block),
    )


def _cache_settings(metrics: str) -> Iterator[dict[str, str]]:
    """Those of each rank. A router, or a server that keeps no statistics, shows none."""
    for line in metrics.splitlines():
        if line.startswith(_CACHE_METRIC):
            yield next(iter(text_string_to_metric_families(line))).samples[0].labels


def _block_size(cache: dict[str, str]) -> int:
    sizes = (cache.get(key, "") for key in ("cache_hit_alignment_tokens", "block_size"))
    return next((int(size) for size in sizes if size.isdecimal()), USUAL_LARGEST_BLOCK)


def _forgetfulness(cache: dict[str, str], model: ModelFacts, block: int) -> str | None:
    if cache.get("enable_prefix_caching") == "False":
        return _NO_CACHE
    needs_checkpoints = model.is_recurrent or model.has_a_window
    interval = cache.get("prefix_cache_retention_interval", "")
    if needs_checkpoints and interval.isdecimal() and not 0 < int(interval) <= block:
        return _NO_CHECKPOINTS.format(block)
    return None
