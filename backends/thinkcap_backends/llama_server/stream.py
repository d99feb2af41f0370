"""One streamed leg on llama-server."""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing

from thinkcap_backends.errors import BrokenStream
from thinkcap_backends.http import reading_patience
from thinkcap_backends.leg import Json, LegReport, Tokens
from thinkcap_backends.llama_server.drain import Brake, Drain
from thinkcap_backends.llama_server.host import Host
from thinkcap_backends.llama_server.recovery import IdRecovery
from thinkcap_backends.slots import Ticket

_TWO_BATCHES = 4096
_READING_MARGIN = 4


def patience_for(host: Host, prompt_tokens: int) -> float:
    """How long a batch of the prompt may take. Reading a token is quicker than making one."""
    slowest = reading_patience(prompt_tokens)
    at_its_pace = min(prompt_tokens, 2048) * host.traffic.seconds_per_token * _READING_MARGIN
    return min(at_its_pace, slowest) or slowest


class Stream:
    """Reads one request's events into tokens, and ends it early when it is asked to."""

    def __init__(self, engine: Host, body: Json, drain: Drain | None, report: LegReport) -> None:
        self.stopping = False
        """End soon, but only in a way that has nothing read again."""
        self.abandoning = False
        """Hang up, whatever that costs."""
        self.ends_soon = False
        self.final: Json | None = None
        """The server's last event, unless we hung up before it."""
        self.on_progress: Callable[[int, int], None] | None = None
        self._engine = engine
        self._body = body
        self._drain = drain
        self._report = report
        self._recovery = IdRecovery(engine.card.vocabulary, engine.fragments)
        self._unread = 0

    @property
    def made(self) -> int:
        return self._recovery.seen

    async def run(
        self, ticket: Ticket, started: Callable[[], None]
    ) -> AsyncGenerator[Tokens, None]:
        client, body, drain = self._engine.client, self._body, self._drain
        route, fields = ("/v1/completions", drain.fields) if drain else ("/completion", {})
        brake = Brake(client, drain)
        patience = patience_for(self._engine, len(body["prompt"]))
        async with aclosing(client.events(route, body | fields, patience)) as stream:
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
                if self.abandoning or (self.stopping and self._engine.habits.rewinds):
                    self._report.loss = "a stream had to be abandoned"
                    return
                left = body["n_predict"] - self._recovery.seen
                if self.stopping:
                    ticket.set_busy(False)
                    # The turn asks again after each token, for as long as it wants the stop.
                    self.stopping = await brake.pull(events[0].get("id", ""), left)
                else:
                    lasts = self._engine.traffic.lasts(left) and not self.ends_soon
                    ticket.set_busy(lasts or self._unread > _TWO_BATCHES)
        raise BrokenStream(client.http.url)

    async def _decode(self, events: list[Json]) -> Tokens:
        tokens = Tokens([])
        for outer in events:
            event = outer["__verbose"] if self._drain else outer
            if event["stop"]:
                self.final = event
            elif progress := event.get("prompt_progress"):
                self._report.reused = progress["cache"]
                self._report.read = progress["total"] - progress["cache"]
                self._unread = progress["total"] - progress["processed"]
                if self.on_progress:
                    self.on_progress(progress["cache"], progress["processed"])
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
