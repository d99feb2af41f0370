"""Runs one turn's legs on llama-server, so that each extends what its slot holds."""

from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing, contextmanager
from typing import TYPE_CHECKING

from thinkcap_backends.http import reading_patience
from thinkcap_backends.leg import Json, Leg, LegReport, Tokens
from thinkcap_backends.llama_server.stream import Stream
from thinkcap_backends.sampling import logit_biases
from thinkcap_backends.slots import Ticket

if TYPE_CHECKING:
    from thinkcap_backends.llama_server.engine import LlamaServer

# A stream slows with each token, and a hang-up costs one leg. With the few tokens before its
# checkpoint, that stays within 2,048.
LONGEST_LEG = 2040
# A stream that ends inside a character loses ids, so the last tokens before a cut are not streamed.
TAIL = 7
_ONE_BATCH = 2048
# Older servers parse even raw output as a chat message, and fail or crash if it begins inside a
# character. This parser accepts anything, and costs nothing.
_NO_PARSER = '{"parsers": [{"type": "epsilon"}], "rules": {}, "root": 0}'
_REPLY_FIELDS = ["tokens", "stop", "id_slot", "tokens_predicted", "timings"]


class ServerSeat:
    def __init__(self, engine: "LlamaServer", ticket: Ticket, prompt: Sequence[int]) -> None:
        self.report = LegReport()
        self._engine = engine
        self._traffic = engine.traffic
        self._ticket = ticket
        self._prompt_key = self._traffic.note_prompt(prompt)
        self._slot: int | None = None
        self._undisturbed_at: int | None = None
        self._held: int | None = None
        """How many ids the slot holds."""
        self._only_prompt = False
        self._stream: Stream | None = None
        self._starting = self._hung_up = False

    def stop(self) -> None:
        if self._stream:
            self._stream.stopping = True

    async def generate(self, leg: Leg) -> AsyncGenerator[Tokens, None]:
        if self._hung_up:
            await self._traffic.slot_released()
        length, (limit, streamed) = len(leg.ids), self._shape(leg)
        body = self._body(leg, limit)
        detour = await self._detour(body) if self._adds_nothing(leg.ids) else None
        self.report, self._hung_up, self._held = LegReport(), False, None
        with self._running():
            if not streamed:
                yield await self._fetch(body)
            else:
                drain = self._engine.drain if leg.stoppable and not body.get("ignore_eos") else None
                stream = self._stream = Stream(self._engine, body, drain, self.report)
                async with aclosing(stream.run(self._ticket, self._started)) as batches:
                    async for tokens in batches:
                        yield tokens
                if stream.final:
                    self._finish(stream.final)
                else:
                    self._hung_up, self._held = True, length + stream.made
        if detour:
            self.report.include(detour)

    def leave(self) -> None:
        if self._held is not None and self._only_prompt:
            self._traffic.bare_prompts.append(self._held)

    def _adds_nothing(self, ids: Sequence[int]) -> bool:
        if self._held is None and len(ids) in self._traffic.bare_prompts:
            self._traffic.bare_prompts.remove(len(ids))
            return True
        return len(ids) == self._held

    async def _detour(self, body: Json) -> LegReport:
        """A prompt that equals what the slot holds needs a rollback by one token.

        On a hybrid model older servers abort at that, so roll back with another last token first.
        """
        *ids, last = body["prompt"]
        self.report = LegReport()
        with self._running():
            await self._fetch(body | {"prompt": [*ids, last - 1 if last else 1], "n_predict": 1})
        return self.report

    def _shape(self, leg: Leg) -> tuple[int, bool]:
        """How many tokens to ask for, and whether to stream them."""
        if leg.grammar is not None:
            return leg.limit, True
        if self.report.loss and not self._hung_up:  # a short stream could lose the same ids again
            return min(leg.limit, TAIL), False
        if not leg.exact:
            return min(leg.limit, LONGEST_LEG), True
        if leg.limit > TAIL:
            return min(leg.limit - TAIL, LONGEST_LEG), True
        # Only a stream shows progress through a long prompt.
        long_read = self.report.read is None and len(leg.ids) > _ONE_BATCH
        return (1, True) if long_read else (leg.limit, False)

    def _body(self, leg: Leg, limit: int) -> Json:
        body = {
            **leg.sampling,
            "prompt": leg.ids,
            "n_predict": limit,
            "return_tokens": True,
            "chat_parser": _NO_PARSER,
            "response_fields": [*_REPLY_FIELDS, "completion_probabilities"],
        }
        if self.report.read is not None:
            body["cache_prompt"] = True
        if leg.stop:
            body["stop"] = leg.stop
            body["preserved_tokens"] = self._engine.control_tokens_in(leg.stop)
        if leg.grammar is not None:
            body["grammar"] = leg.grammar
        if leg.banned:
            body["logit_bias"] = logit_biases(leg)
        # The server picks the slot with the longest common prefix. After the same prompt that can
        # be one that thought further. But a pinned leg skips the cache in RAM, to which any other
        # launch moves an idle slot.
        undisturbed = self._undisturbed_at == self._traffic.launches
        if undisturbed and self._slot is not None and self._traffic.has_twin(self._prompt_key):
            body["id_slot"] = self._slot
        return body

    @contextmanager
    def _running(self) -> Iterator[None]:
        traffic = self._traffic
        traffic.launches += 1
        traffic.running += 1
        traffic.starting += 1
        self._starting = True
        try:
            yield
        finally:
            self._started()
            traffic.running -= 1
            self._undisturbed_at = None if traffic.starting else traffic.launches
            self._ticket.set_busy(False)

    def _started(self) -> None:
        self._traffic.starting -= self._starting
        self._starting = False

    async def _fetch(self, body: Json) -> Tokens:
        reply = await self._engine.client.post(
            "/completion", body, patience=reading_patience(len(body["prompt"])), pooled=False
        )
        self._finish(reply)
        return Tokens(reply["tokens"], reply.get("completion_probabilities", []))

    def _finish(self, final: Json) -> None:
        timings = final["timings"]
        self._slot = final["id_slot"]
        self._held = timings["cache_n"] + timings["prompt_n"] + final["tokens_predicted"] - 1
        self._only_prompt = final["tokens_predicted"] == 1
        self.report.timings = timings
        self.report.reused, self.report.read = timings["cache_n"], timings["prompt_n"]
        if timings["predicted_n"] > 1:
            self._traffic.seconds_per_token = timings["predicted_ms"] / timings["predicted_n"] / 1e3
