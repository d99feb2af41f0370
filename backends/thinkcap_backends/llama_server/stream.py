"""One streamed leg on llama-server."""

import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import TYPE_CHECKING

from thinkcap_backends.errors import EngineLost
from thinkcap_backends.http import reading_patience
from thinkcap_backends.leg import Json, LegReport, Tokens
from thinkcap_backends.llama_server.drain import Brake, Drain
from thinkcap_backends.llama_server.recovery import IdRecovery
from thinkcap_backends.slots import Ticket

if TYPE_CHECKING:
    from thinkcap_backends.llama_server.engine import LlamaServer

_ARRIVAL_SECONDS = 0.05  # for another turn's request to reach the server
_ARRIVAL_TOKENS = 128  # more than any engine makes in that time
_ENOUGH_TO_TIME = 8


class Stream:
    def __init__(
        self, engine: "LlamaServer", body: Json, drain: Drain | None, report: LegReport
    ) -> None:
        self.stopping = False
        self.final: Json | None = None
        """The server's last event, unless we hung up before it."""
        self._engine = engine
        self._body = body
        self._drain = drain
        self._report = report
        self._recovery = IdRecovery(engine.card.vocabulary, engine.fragments)
        self._timed_from: tuple[int, float] | None = None

    @property
    def made(self) -> int:
        return self._recovery.seen

    async def run(
        self, ticket: Ticket, started: Callable[[], None]
    ) -> AsyncGenerator[Tokens, None]:
        client, body, drain = self._engine.client, self._body, self._drain
        route, fields = ("/v1/completions", drain.fields) if drain else ("/completion", {})
        brake = Brake(client, drain)
        stream = client.events(route, body | fields, reading_patience(len(body["prompt"])))
        async with aclosing(stream):
            async for events in stream:
                started()
                tokens = await self._decode(events)
                brake.watch(tokens.ids)
                if tokens.ids:
                    yield tokens
                if self.final:
                    if self.final["tokens_predicted"] > self._recovery.delivered:
                        self._report.loss = "a streamed leg ended inside a character"
                    return
                left = body["n_predict"] - self._recovery.seen
                ticket.set_busy(not self.stopping and (left > _ARRIVAL_TOKENS or self._lasts(left)))
                if self.stopping and not await brake.pull(events[0].get("id", ""), left):
                    self._report.loss = "a live cut could not drain, so it hung up"
                    return
        raise EngineLost(f"upstream {client.http.url} ended a stream half way")

    async def _decode(self, events: list[Json]) -> Tokens:
        tokens = Tokens([])
        for outer in events:
            event = outer["__verbose"] if self._drain else outer
            if event["stop"]:
                self.final = event
            elif progress := event.get("prompt_progress"):
                self._report.reused = progress["cache"]
                self._report.read = progress["total"] - progress["cache"]
            elif event["tokens"]:
                ids = self._recovery.decode(
                    event["tokens"][0], event["tokens_predicted"], event["content"]
                )
                if isinstance(ids, str):
                    self._report.loss = "the model wrote bytes that are not UTF-8"
                    ids = await self._engine.tokenize([ids], continues=True)
                tokens.ids += ids
                tokens.logprobs += event.get("completion_probabilities", ())
        return tokens

    def _lasts(self, left: int) -> bool:
        """Whether the leg will still be running when a turn that starts now reaches the server."""
        made, pace = self.made, self._engine.traffic.seconds_per_token
        if not made:
            return (self._report.read or 0) > _ARRIVAL_TOKENS or pace * left > _ARRIVAL_SECONDS
        count, since = self._timed_from = self._timed_from or (made, time.monotonic())
        if made - count >= _ENOUGH_TO_TIME:
            pace = (time.monotonic() - since) / (made - count)
        return pace * left > _ARRIVAL_SECONDS
