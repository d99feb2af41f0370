"""One streamed request on llama-server: its tokens, and how it is stopped early."""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from thinkcap_backends.engines.llama_server.client import Events
from thinkcap_backends.engines.llama_server.drain import Drain
from thinkcap_backends.engines.llama_server.ending import Spotter
from thinkcap_backends.engines.llama_server.recovery import IdRecovery
from thinkcap_backends.errors import EngineError
from thinkcap_backends.leg import Json, LegReport, Tokens

if TYPE_CHECKING:
    from thinkcap_backends.engines.llama_server.engine import LlamaServer


@dataclass
class Stream:
    """Reads a request's events into tokens."""

    engine: "LlamaServer"
    body: Json
    spotter: Spotter = field(default_factory=Spotter)
    drain: Drain | None = None
    most_to_wait_for: float = 0
    """If the server cannot be told to stop, wait if at most so many tokens remain, or hang up."""

    report: LegReport = field(default_factory=LegReport)
    stopping: bool = False
    """The turn sets it again after each token, for as long as it wants the stop."""
    final: Json | None = None
    """The server's last event, unless we hung up before it."""
    on_progress: Callable[[int, int], None] | None = None

    def __post_init__(self) -> None:
        self._recovery = IdRecovery(self.engine.card.vocabulary, self.engine.fragments)
        # Before its start tag, the control route says `success` and does nothing.
        self._can_be_told = "reasoning_control" in self.body and not self.drain
        self._told = False

    @property
    def made(self) -> int:
        return self._recovery.seen

    @property
    def _ending_is_due(self) -> bool:
        return self._told and not self.spotter.has_seen_the_end

    async def run(self, events: Events) -> AsyncGenerator[list[Tokens], None]:
        """Yield once for all that arrives together, even if that holds no token."""
        try:
            async with aclosing(events):
                async for arrived in events:
                    for event in arrived:
                        await self._read(event.get("__verbose", event))
                    yield self.spotter.take()
                    stopping, self.stopping = self.stopping, False
                    if self.final or (stopping and not await self._stops_soon(arrived[0])):
                        return
        except EngineError:
            # A grammar fails a request whose ending is forced inside a character.
            if not (self._ending_is_due and "grammar" in self.body):
                raise

    async def _stops_soon(self, event: Json) -> bool:
        if not self._can_be_told:
            return bool(self.body["n_predict"] - self.made <= self.most_to_wait_for)
        self._told = await self.engine.client.end_reasoning(event["id"]) or self._told
        return True

    async def _read(self, event: Json) -> None:
        if event["stop"]:
            self.final = event
            if not self._ending_is_due:  # Otherwise what it holds may be half of that ending.
                self.spotter.flush()
            if event["tokens_predicted"] > self._recovery.delivered:
                self.report.loss = "a streamed leg ended inside a character"
        elif progress := event.get("prompt_progress"):
            self.report.reused = progress["cache"]
            self.report.read = progress["total"] - progress["cache"]
            if self.on_progress:
                self.on_progress(progress["cache"], progress["processed"])
        elif event["tokens"]:
            last = event["tokens"][0]
            if drain := self.drain:
                self._can_be_told = self._can_be_told or last == drain.start_token
            ids = self._recovery.decode(last, event["tokens_predicted"], event["content"])
            if isinstance(ids, str):
                ids = await self._spelt_anew(ids, last)
            for token in ids[:-1]:
                self.spotter.add(token, [])
            if ids and not (drain and self._told and last == drain.end_token):
                self.spotter.add(ids[-1], event.get("completion_probabilities", []))

    async def _spelt_anew(self, text: str, last: int) -> list[int]:
        """The last token is kept as it is, since it may be the first of an ending."""
        if self._ending_is_due:  # What the client has not seen of a cut thought will not be missed.
            self.report.loss = "a live cut came inside a character"
            return [last]
        self.report.loss = "the model wrote bytes that are not UTF-8"
        before = text.removesuffix(self.engine.card.vocabulary.text([last]))
        return await self.engine.tokenize([before], continues=True) + [last] * (before != text)
