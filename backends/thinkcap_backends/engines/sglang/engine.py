"""A model on SGLang."""

import asyncio
import secrets
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from functools import partial

from thinkcap_backends.chat_route import HandedOn
from thinkcap_backends.engines.paged.engine import Layout, PagedEngine, PagedSeat
from thinkcap_backends.engines.paged.model import ModelFacts, sampling_in
from thinkcap_backends.errors import BrokenStream, EngineError, Failure, Loading, Rejected
from thinkcap_backends.grammar.kinds import ClientGrammar
from thinkcap_backends.leg import Json, Leg, Tokens
from thinkcap_backends.media import Medium, image_url
from thinkcap_backends.net.http import Http
from thinkcap_backends.sampling import alternatives

_FAILURES = {400: Rejected, 503: Loading}

Reading = Callable[[Json, Tokens], str | None]
"""Adds an event's tokens to those of its batch, and returns why the leg has ended, if it has."""


class SglangEngine(PagedEngine):
    """Runs legs on `/generate`, or on `/v1/completions` where that streams more cheaply."""

    most_stop_texts = 32
    retokenizes_media = True
    own_fields = ("priority", "cache_salt", "extra_key", "lora_path")

    def __init__(
        self, http: Http, name: str, model: ModelFacts, layout: Layout, info: Json
    ) -> None:
        """`info` is what `/server_info` says."""
        super().__init__(http, name, model, layout)
        # SGLang applies the model's default sampling only on its chat route.
        own = model.files.generation if info.get("sampling_defaults") == "model" else {}
        self._defaults = sampling_in(own)
        self._cumulative = not info.get("incremental_streaming_output")
        self._aborts: set[asyncio.Task[None]] = set()

    async def measure_image(self, image: Medium) -> int:
        """Only a generation expands a placeholder. Some models need text to follow it."""
        after = self.model.files.encode("a")
        body: Json = {"input_ids": self.placeholder + after, "image_data": [image_url(image.data)]}
        body["sampling_params"] = {"max_new_tokens": 1}
        reply = await self.http.json("/generate", body, pooled=False, queued=True)
        return int(reply["meta_info"]["prompt_tokens"]) - len(after)

    def chat_fields(self, request: HandedOn) -> Json:
        grammar = request.grammar and self.compile(ClientGrammar(request.grammar))
        return {
            "model": self.card.name,
            "custom_params": {"thinking_budget": request.budget},
            **({"ebnf": grammar.grammar} if grammar else {}),
            **({"lora_path": self.adapter} if self.adapter else {}),
        }

    async def run(self, leg: Leg, seat: PagedSeat) -> AsyncGenerator[Tokens, None]:
        """To stop, it aborts and reads on. After a hang-up, nothing of the leg is cached yet."""
        request_id, ended, aborted = secrets.token_hex(16), False, False
        path, body, read = self._request(leg, seat)
        body |= {"rid": request_id, **self.own_fields_of(leg.sampling)}
        if self.adapter:
            body["lora_path"] = self.adapter
        if seat.route.rank is not None:
            body["routed_dp_rank"] = seat.route.rank
        try:
            async with aclosing(self.events(path, body, seat.route, len(leg.ids))) as stream:
                async for events in stream:
                    tokens = Tokens([])
                    for event in events:
                        if reason := read(event, tokens):
                            ended = aborted or reason != "abort"
                    if tokens.ids:
                        yield tokens
                    if seat.stopping and not (ended or aborted):
                        aborted = True
                        await self._abort(request_id)
        finally:
            if not (ended or aborted):  # By itself, it would notice a hang-up after two seconds.
                task = asyncio.create_task(self._abort(request_id))
                self._aborts.add(task)
                task.add_done_callback(self._aborts.discard)
        if not ended:
            raise BrokenStream(self.http.url)

    def _request(self, leg: Leg, seat: PagedSeat) -> tuple[str, Json, Reading]:
        # Each event of `/generate` repeats the whole leg, which a long thought cannot afford.
        # But only that route has images and the ids of alternatives, and tells what was cached.
        if self._cumulative and leg.stoppable and not (alternatives(leg.sampling) or leg.media):
            body = {"model": self.card.name, "prompt": leg.ids, "max_tokens": leg.limit}
            body |= {"return_token_ids": True, "stream_options": {"include_usage": True}}
            return "/v1/completions", self.fields_of(leg) | body, partial(_read_completion, seat)
        return "/generate", self.generation(leg), Generation(self, seat).read

    def fields_of(self, leg: Leg) -> Json:
        grammar = {"ebnf": leg.grammar} if leg.grammar else {}
        return self._defaults | super().fields_of(leg) | grammar

    def generation(self, leg: Leg) -> Json:
        """The body for `/generate`."""
        fields = self.fields_of(leg)
        fields |= {"max_new_tokens": leg.limit, "sampling_seed": fields.pop("seed", None)}
        body: Json = {"input_ids": self.ids_of(leg), "sampling_params": fields}
        if leg.media:
            body["image_data"] = [image_url(each.data) for each in leg.media]
        if count := alternatives(leg.sampling):
            body |= {"return_logprob": True, "top_logprobs_num": count}
        return body

    async def _abort(self, request_id: str) -> None:
        with suppress(Failure):  # The reply has no body, and a server that is gone needs none.
            await self.http.json("/abort_request", {"rid": request_id}, pooled=False)


def _read_completion(seat: PagedSeat, event: Json, tokens: Tokens) -> str | None:
    for choice in event["choices"]:
        tokens.ids += choice["token_ids"] or ()
        reason: str | None = choice["finish_reason"]
        return reason
    seat.note_usage(event.get("usage") or {})
    return None


class Generation:
    """Reads the events of one request to `/generate`."""

    def __init__(self, engine: PagedEngine, seat: PagedSeat) -> None:
        self._engine, self._report = engine, seat.report
        self._seen = 0

    def read(self, event: Json, tokens: Tokens) -> str | None:
        meta = event["meta_info"]
        repeats = len(event["output_ids"]) > meta["completion_tokens"] - self._seen
        new = slice(self._seen if repeats else 0, None)
        finish = meta["finish_reason"]
        if status := finish and finish.get("status_code"):
            raise _FAILURES.get(status, EngineError)(f"SGLang: {finish['message']}")
        if meta["completion_tokens"] == self._seen:  # An abort may repeat the last id.
            new = slice(0)
        ids = event["output_ids"][new]
        tokens.ids += ids
        self._seen += len(ids)
        if chosen := meta.get("output_token_logprobs"):
            for (value, token, _), top in zip(
                chosen[new], meta["output_top_logprobs"][new], strict=True
            ):
                others = ((other, its_value) for its_value, other, _ in top)
                tokens.logprobs.append(self._engine.logprob(token, value, others))
        if "cached_tokens" in meta:
            self._report.reused = meta["cached_tokens"]
            self._report.read = meta["prompt_tokens"] - meta["cached_tokens"]
        return str(finish["type"]) if finish else None
