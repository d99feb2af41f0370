"""One model on a llama-server."""

import asyncio
from array import array
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager

from thinkcap_backends.engines.llama_server.cells import Cells
from thinkcap_backends.engines.llama_server.checkpoints import Checkpoints
from thinkcap_backends.engines.llama_server.choices import Choices
from thinkcap_backends.engines.llama_server.client import Client, Events
from thinkcap_backends.engines.llama_server.crash_guard import CrashGuard
from thinkcap_backends.engines.llama_server.drain import Drain
from thinkcap_backends.engines.llama_server.ending import has_one_spelling
from thinkcap_backends.engines.llama_server.habits import Habits, empties_idle_slots
from thinkcap_backends.engines.llama_server.native import NativeRoute
from thinkcap_backends.engines.llama_server.primers import Primers
from thinkcap_backends.engines.llama_server.projector import Projector
from thinkcap_backends.engines.llama_server.recovery import index_fragments
from thinkcap_backends.engines.llama_server.seat import ServerSeat
from thinkcap_backends.engines.llama_server.state import SeatState, Stage
from thinkcap_backends.engines.llama_server.traffic import Traffic
from thinkcap_backends.errors import BrokenStream, ContextFull, EngineError, Rejected
from thinkcap_backends.leg import Cue, Json
from thinkcap_backends.media import Medium, Placed
from thinkcap_backends.net.http import reading_patience
from thinkcap_backends.protocol import Chat, Engine, ModelCard, Seat

DEFAULT_SLOTS = 4
"""Without `--parallel` the server has this many, and they share one context."""
_READING_MARGIN = 4
_CUES_KEPT = 128


class LlamaServer(Engine):
    """A model on llama-server, driven over token ids."""

    retokenizes_media = True

    def __init__(
        self,
        client: Client,
        card: ModelCard,
        slots: int,
        pieces: Sequence[bytes],
        has_control: bool,
        drain: Drain | None,
        habits: Habits,
    ) -> None:
        super().__init__(card, slots)
        self.client = client
        self.fragments = index_fragments(pieces)
        self.has_control = has_control
        self.drain = drain
        self.projector: Projector | None = None
        self.chat_route = NativeRoute(client, self.chat, has_control)
        self.habits = habits
        self.why_no_probes = _why_no_probes(habits)
        self.checkpoints = Checkpoints(complete=habits.unused)
        self.traffic = Traffic(client, slots)
        self.primers = Primers(self.checkpoints, self.traffic, card.vocabulary.ends)
        self.cells = Cells(self.traffic.seats)
        self.choices = Choices()
        self.seconds_per_token = habits.seconds_per_token
        self.crash_guard = CrashGuard() if habits.checkpoints and not has_control else None
        self._knows_its_context = self._has_overflowed = False
        self._learning = asyncio.Lock()
        self._pieces = pieces
        self._cues: dict[tuple[str, bool], Cue | None] = {}

    async def learn_its_context(self, known_to_be_shared: bool) -> None:
        """Only an idle server shows whether its slots share one, so a busy one is asked again."""
        if self._knows_its_context or self.traffic.seats or self._learning.locked():
            return
        async with self._learning:
            empties = self.slots.count > 1 and await empties_idle_slots(self.client)
        self._knows_its_context = empties is not None
        if empties is None:
            empties = self.slots.count == DEFAULT_SLOTS
        self.traffic.names_slots = self.slots.count > 1 and not empties and self.habits.shows_slots
        is_shared = empties or known_to_be_shared or self._has_overflowed
        self.cells.size = self.card.context if is_shared else None

    @property
    def advice(self) -> Sequence[str]:
        habits = self.habits
        if habits.rewinds or habits.checkpoints:
            return ()
        return [
            "this model can go back only to a checkpoint, and llama-server keeps none, so an "
            "edit or a new chat reads everything again: start it without --ctx-checkpoints 0"
        ]

    @property
    def caveats(self) -> Sequence[str]:
        if self.habits.rewinds or self.drain or self.projector:
            return ()
        return [
            "this server cannot drain a live cut, so the cut waits for the end of its leg, "
            "which takes longer late in a long thought"
        ]

    async def render(self, chat: Chat) -> str:
        body: Json = {"messages": chat.messages, "chat_template_kwargs": chat.variables}
        if chat.tools:
            # The prompt is the same, but the server builds no grammar, which a schema could fail.
            body |= {"tools": chat.tools, "tool_choice": "none"}
        try:
            prompt: str = (await self.client.post("/apply-template", body))["prompt"]
        except EngineError as error:  # a template that refuses a conversation gives a 500
            raise Rejected(f"the chat template refuses this request: {error}") from error
        return prompt

    async def tokenize_each(self, texts: Sequence[str]) -> list[list[int]]:
        return await self.client.tokenize_each(texts)

    async def cue(self, text: str, *, forced: bool = False) -> Cue | None:
        if (key := (text, forced)) not in self._cues:
            cue = Cue(text, tuple(*await self.tokenize_each([text])))
            if len(self._cues) >= _CUES_KEPT:
                self._cues.clear()
            self._cues[key] = cue if forced or has_one_spelling(cue, self._pieces) else None
        return self._cues[key]

    async def measure(self, medium: Medium) -> int | None:
        return await self.projector.measure(medium) if self.projector else None

    def admits(self, tokens: int) -> bool:
        return self.slots.has_room and self.cells.has_room_for(tokens)

    @asynccontextmanager
    async def seat(self, prompt: Sequence[int]) -> AsyncIterator[Seat]:
        async with self._held_by(state := SeatState(array("i", prompt), len(prompt))):
            yield ServerSeat(self, state, await self.can_control(prompt))

    async def can_control(self, ids: Sequence[int]) -> bool:
        """Whether a request that goes on from these ids can be told to end its thinking."""
        if self.projector and self.has_control:
            return min(ids) >= 0 and await self.projector.spells_alike(ids)
        return self.drain is not None  # A drain is found only where such a request takes ids.

    def as_sent(self, body: Json, media: Sequence[Placed]) -> Json:
        if self.projector and "reasoning_control" in body:
            return body | {"prompt": self.projector.text(body["prompt"])}
        if not media:
            return body
        if not self.projector:
            raise EngineError(f"{self.client.http.url} has no projector for this turn's media")
        return body | {"prompt": self.projector.prompt(body["prompt"], media)}

    @asynccontextmanager
    async def visit(self, tokens: int = 0) -> AsyncIterator[None]:
        async with self._held_by(state := SeatState(cells=tokens, stage=Stage.VISITING)):
            self.traffic.note_request(state)
            yield

    @asynccontextmanager
    async def _held_by(self, state: SeatState) -> AsyncIterator[None]:
        async with self.slots.take():
            self.traffic.seats.append(state)
            try:
                yield
            except ContextFull:  # So its slots do share a context, whatever we had learnt.
                self.cells.size, self._has_overflowed = self.card.context, True
                raise
            finally:
                self.traffic.leave(state)
                if self.crash_guard:
                    self.crash_guard.note_departure(state)

    async def chat(self, body: Json, tokens: int = 0) -> Events:
        """Stream from the server's own chat route. `tokens` is the room to count for it."""
        events = self.client.events(
            "/v1/chat/completions", body, reading_patience(self.card.context)
        )
        async with self.visit(tokens), aclosing(events):
            async for chunks in events:
                yield chunks

    async def events(self, media: Sequence[Placed], body: Json) -> Events:
        """Stream a request over ids. Whoever reads it stops at its last event."""
        route = "/v1/completions" if "reasoning_control" in body else "/completion"
        patience = self.patience(len(body["prompt"]), media)
        async with aclosing(
            self.client.events(route, self.as_sent(body, media), patience)
        ) as stream:
            async for events in stream:
                yield events
        raise BrokenStream(self.client.http.url)

    def patience(self, prompt_tokens: int, media: Sequence[Placed]) -> float:
        """How long a batch of the prompt may take. Reading text is quicker than making it."""
        slowest = reading_patience(self.card.context if media else prompt_tokens)
        at_its_pace = min(prompt_tokens, 2048) * self.seconds_per_token * _READING_MARGIN
        return slowest if media else min(at_its_pace, slowest) or slowest


def _why_no_probes(habits: Habits) -> str | None:
    if habits.rewinds:
        return None
    if not habits.returns:
        return "this llama-server leaves no checkpoint from which a hybrid model could go on"
    if habits.speculates:
        return "under speculative decoding, a hybrid model runs past the place to go on from"
    return None
