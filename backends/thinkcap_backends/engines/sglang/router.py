"""sglang-router, which passes on only `/generate`, and only the fields that it knows."""

import re
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from dataclasses import replace

from thinkcap_backends.chat_route import HandedOn
from thinkcap_backends.engines.paged.engine import MOST_SEQUENCES, Layout, PagedEngine, PagedSeat
from thinkcap_backends.engines.paged.model import ModelFacts
from thinkcap_backends.engines.paged.server import PagedServer
from thinkcap_backends.engines.sglang.engine import Generation, SglangEngine
from thinkcap_backends.errors import BrokenStream, EngineError, Rejected, SetupError
from thinkcap_backends.leg import Json, Leg, Tokens

_UNUSABLE_CELLS = 8  # SGLang takes no prompt that comes this near to the end of its context.
_LONGEST_LEG = 64


class SglangRouter(PagedServer):
    """The sglang-router at one address, whose workers all serve one model."""

    kind = "SGLang"
    owner = "local"

    async def location(self) -> str:
        return str((await self.http.json("/get_model_info"))["tokenizer_path"])

    async def ask(self, path: str, body: Json) -> Json:
        return await super().ask("/v1" + path, body)

    async def verify(self, model: ModelFacts) -> None:
        with suppress(Rejected, EngineError):  # A router need not have loaded a tokenizer.
            await super().verify(model)

    async def connect(self, name: str, model: ModelFacts) -> PagedEngine:
        layout = Layout(
            await self._context() - _UNUSABLE_CELLS, self.options.slots or MOST_SEQUENCES
        )
        return _Routed(self.http, name, model, layout, {"sampling_defaults": "model"})

    async def _context(self) -> int:
        """Only a worker's refusal names it."""
        try:
            body: Json = {"input_ids": [0], "sampling_params": {"max_new_tokens": 10**9}}
            await self.http.json("/generate", body)
        except Rejected as refusal:
            if named := re.search(r"context length (?:is|of) (\d+)", str(refusal)):
                return int(named[1])
        raise SetupError(
            f"{self.http.url} does not tell its context: give each worker as an --upstream"
        )


class _Routed(SglangEngine):
    honoured = SglangEngine.honoured - {"logit_bias", "ignore_eos"}

    async def run(self, leg: Leg, seat: PagedSeat) -> AsyncGenerator[Tokens, None]:
        """Nothing can abort a leg, and a hang-up would lose its cache. So thoughts go in steps."""
        if leg.stoppable and not leg.grammar:
            leg = replace(leg, limit=min(leg.limit, _LONGEST_LEG))
        if leg.banned and not leg.grammar:
            leg = replace(leg, grammar=self._without(leg.banned))
        own = self.own_fields_of(leg.sampling)
        if "cache_salt" in own:  # The router drops it, which would let keys share a cache.
            own["extra_key"] = ascii([own["cache_salt"], own.get("extra_key")])
        body = self.generation(leg) | own
        read, reason = Generation(self, seat).read, None
        async with aclosing(self.events("/generate", body, seat.route, len(leg.ids))) as stream:
            async for events in stream:
                tokens = Tokens([])
                *_, reason = (read(event, tokens) for event in events)
                if tokens.ids:
                    yield tokens
        if reason in (None, "abort"):
            raise BrokenStream(self.http.url)

    def chat_fields(self, request: HandedOn) -> Json:
        if "cache_salt" in request.sampling:
            raise Rejected(
                "this request needs sglang-router's chat route, which cannot keep one key's cache "
                "from another's: set share_cache for the keys, or give each worker as an --upstream"
            )
        return super().chat_fields(request)

    def _without(self, banned: tuple[int, ...]) -> str:
        """A grammar in place of biases, which the router drops.

        A turn may end wherever its grammar is whole, so asking for one token delays the end.
        """
        repeated = "*" if self.card.vocabulary.ends.isdisjoint(banned) else "+"
        return f"root ::= ExcludeToken({', '.join(map(str, sorted(banned)))}){repeated}"
