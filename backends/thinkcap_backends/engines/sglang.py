"""SGLang, driven over token ids."""

import asyncio
import secrets
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from functools import partial

from thinkcap_backends.chat_route import HandedOn
from thinkcap_backends.engines.paged.engine import Layout, PagedEngine, PagedSeat
from thinkcap_backends.engines.paged.model import ModelFacts
from thinkcap_backends.engines.paged.server import PagedServer
from thinkcap_backends.errors import BrokenStream, EngineError, Failure, Loading, Rejected
from thinkcap_backends.grammar.kinds import ClientGrammar
from thinkcap_backends.leg import Json, Leg, Tokens
from thinkcap_backends.net.http import Http
from thinkcap_backends.sampling import alternatives

_DEFAULTS = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty")
_NO_CACHE = (
    "SGLang keeps no cache, so every cut reads the whole turn again: "
    "start it without --disable-radix-cache"
)

_FAILURES = {400: Rejected, 503: Loading}

Reading = Callable[[Json, Tokens], str | None]
"""Adds an event's tokens to those of its batch, and returns why the leg has ended, if it has."""


class Sglang(PagedServer):
    """The SGLang server at one address."""

    kind = "SGLang"
    owner = "sglang"

    async def location(self) -> str:
        return str((await self.http.json("/model_info"))["tokenizer_path"])

    async def connect(self, name: str, model: ModelFacts) -> PagedEngine:
        info = await self.http.json("/server_info")
        ranks = max(info.get(name) or 1 for name in ("dp_size", "attn_dp_size"))
        running = info["internal_states"][0]["effective_max_running_requests_per_dp"]
        layout = Layout(
            context=info["max_req_input_len"],
            slots=self.options.slots or ranks * running,
            ranks=ranks,
            block=info["mamba_track_interval"] if model.is_recurrent else info["page_size"],
            forgetfulness=_NO_CACHE if info["disable_radix_cache"] else None,
        )
        return SglangEngine(self.http, name, model, layout, info)


class SglangEngine(PagedEngine):
    """A model on SGLang."""

    most_stop_texts = 32
    own_fields = ("priority", "cache_salt", "extra_key", "lora_path")

    def __init__(
        self, http: Http, name: str, model: ModelFacts, layout: Layout, info: Json
    ) -> None:
        """`info` is what `/server_info` says."""
        super().__init__(http, name, model, layout)
        # SGLang applies the model's default sampling only on its chat route.
        own = model.files.generation if info.get("sampling_defaults") == "model" else {}
        self._defaults = {key: own[key] for key in _DEFAULTS if own.get(key) is not None}
        self._cumulative = not info.get("incremental_streaming_output")
        self._aborts: set[asyncio.Task[None]] = set()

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
        fields, count = self._defaults | self.fields_of(leg), alternatives(leg.sampling)
        if leg.grammar:
            fields["ebnf"] = leg.grammar
        # Each event of `/generate` repeats the whole leg, which a long thought cannot afford.
        # But only that route has the ids of alternatives, and always tells what was cached.
        if self._cumulative and leg.stoppable and not count:
            body = {"model": self.card.name, "prompt": leg.ids, "max_tokens": leg.limit}
            body |= {"return_token_ids": True, "stream_options": {"include_usage": True}}
            return "/v1/completions", fields | body, partial(_read_completion, seat)
        fields |= {"max_new_tokens": leg.limit, "sampling_seed": fields.pop("seed", None)}
        body = {"input_ids": leg.ids, "sampling_params": fields}
        if count:
            body |= {"return_logprob": True, "top_logprobs_num": count}
        return "/generate", body, _Generation(self, seat, self._cumulative).read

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


class _Generation:
    """Reads the events of one request to `/generate`."""

    def __init__(self, engine: PagedEngine, seat: PagedSeat, cumulative: bool) -> None:
        self._engine, self._report, self._cumulative = engine, seat.report, cumulative
        self._seen = 0

    def read(self, event: Json, tokens: Tokens) -> str | None:
        meta, new = event["meta_info"], slice(self._seen if self._cumulative else 0, None)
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
