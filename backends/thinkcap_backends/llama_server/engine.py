"""One model on a llama-server."""

from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Sequence
from contextlib import aclosing, asynccontextmanager
from pathlib import PurePath

import structlog

from thinkcap_backends.errors import EngineError, NotFound, Rejected
from thinkcap_backends.http import reading_patience
from thinkcap_backends.leg import Json
from thinkcap_backends.llama_server.checkpoints import Checkpoints
from thinkcap_backends.llama_server.client import Client
from thinkcap_backends.llama_server.drain import START_TAG, Drain
from thinkcap_backends.llama_server.habits import Habits, is_unused, learn_habits
from thinkcap_backends.llama_server.native import NativeRoute
from thinkcap_backends.llama_server.recovery import index_fragments
from thinkcap_backends.llama_server.seat import ServerSeat
from thinkcap_backends.llama_server.survey import learn_vocabulary
from thinkcap_backends.llama_server.traffic import Traffic
from thinkcap_backends.protocol import Chat, Engine, ModelCard, Seat
from thinkcap_backends.vocabulary import Vocabulary, fingerprint

log = structlog.get_logger()


class LlamaServer(Engine):
    """A model on llama-server, driven over token ids."""

    def __init__(
        self,
        client: Client,
        card: ModelCard,
        slots: int,
        fragments: dict[bytes, int],
        has_control: bool,
        drain: Drain | None,
        habits: Habits | None = None,
    ) -> None:
        super().__init__(card, slots)
        self.client = client
        self.fragments = fragments
        self.has_control = has_control
        self.drain = drain
        self.chat_route = NativeRoute(client, self.chat, has_control)
        self.habits = habits = habits or Habits()
        self.why_no_probes = _why_no_probes(habits)
        self.checkpoints = Checkpoints(complete=habits.unused)
        self.traffic = Traffic(client, slots)
        self.traffic.note_pace(habits.seconds_per_token)
        self.traffic.follow(self.slots, habits)

    @classmethod
    async def connect(
        cls, client: Client, props: Json, listing: Json, shared_context: bool = False
    ) -> "LlamaServer":
        """`props` and `listing` are what `/props` and `/v1/models` say of the model."""
        meta, slots = listing.get("meta") or {}, props["total_slots"]
        unused = await is_unused(client)
        pieces, vocabulary = await learn_vocabulary(client, meta.get("n_vocab"))
        habits = await learn_habits(client, vocabulary, slots, unused)
        template = props.get("chat_template", "")
        weights = [meta.get(key) for key in ("n_params", "size")]
        card = ModelCard(
            name=listing["id"],
            fingerprint=fingerprint(pieces, template, weights),
            vocabulary=vocabulary,
            template=template,
            context=props["default_generation_settings"]["n_ctx"],
            device=client.http.url,
            max_tokens=habits.max_tokens,
            build=props.get("build_info"),
            files=(PurePath(props.get("model_path", "")).name, *await _adapters(client)),
            prefills=habits.prefills,
            senses=frozenset(sense for sense, has in props.get("modalities", {}).items() if has),
            verbose=habits.verbose,
        )
        has_control = await _has_control(client)
        # A forced token fails the draft and is replayed, so under speculation it is committed.
        drains = has_control and not habits.speculates
        drain = await _find_drain(client, props, vocabulary) if drains else None
        engine = cls(client, card, slots, index_fragments(pieces), has_control, drain, habits)
        if slots > 1 and (shared_context or habits.clears_idle):
            engine.slots.cells = card.context
        for advice in engine.advice:
            log.warning(advice, backend=client.http.url)
        return engine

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
        if self.habits.rewinds or self.drain:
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

    @asynccontextmanager
    async def seat(self, prompt: Sequence[int]) -> AsyncIterator[Seat]:
        async with self.slots.take(len(prompt)) as ticket:
            seat = ServerSeat(self, ticket, prompt)
            try:
                yield seat
            finally:
                seat.leave()

    @asynccontextmanager
    async def visit(self, tokens: int = 0) -> AsyncIterator[None]:
        async with self.slots.take(tokens) as ticket:
            lane = self.traffic.enter(ticket, ())
            try:
                await self.traffic.wait_out_gaps()
                await self.traffic.clearance(lane, self.card.context)
                with self.traffic.running(lane, self.card.context):
                    self.traffic.started(lane)
                    yield
            finally:
                self.traffic.leave(lane)

    async def chat(self, body: Json, tokens: int = 0) -> AsyncGenerator[list[Json], None]:
        """Stream from the server's own chat route. `tokens` is the room to claim for it."""
        patience = reading_patience(self.card.context)
        async with (
            self.visit(tokens),
            aclosing(self.client.events("/v1/chat/completions", body, patience)) as stream,
        ):
            async for chunks in stream:
                yield chunks

    def control_tokens_in(self, texts: Iterable[str]) -> list[str]:
        """Stop strings only see the control tokens that a request lists."""
        vocabulary, joined = self.card.vocabulary, "\0".join(texts)
        spellings = (vocabulary.special[token] for token in vocabulary.control)
        return [spelling for spelling in spellings if spelling in joined]


def _why_no_probes(habits: Habits) -> str | None:
    if habits.rewinds:
        return None
    if not habits.returns:
        return "this llama-server leaves no checkpoint from which a hybrid model could go on"
    if habits.speculates:
        return "under speculative decoding, a hybrid model runs past the place to go on from"
    return None


async def _adapters(client: Client) -> list[str]:
    listed = await client.get("/lora-adapters")
    return [f"{PurePath(lora['path']).name}*{lora['scale']}" for lora in listed if lora["scale"]]


async def _has_control(client: Client) -> bool:
    try:
        await client.end_reasoning("none")
    except NotFound:
        return False
    return True


async def _find_drain(client: Client, props: Json, vocabulary: Vocabulary) -> Drain | None:
    if any(props.get("modalities", {}).values()):
        return None  # with a projector loaded, `/v1/completions` refuses ids
    end_tag = props.get("eos_token", "")
    start, end = await client.tokenize_each([START_TAG, end_tag])
    if len(start) != 1 or len(end) != 1 or end[0] not in vocabulary.ends:
        return None
    return Drain(start[0], end[0], end_tag)
