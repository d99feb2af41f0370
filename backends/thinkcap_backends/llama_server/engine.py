"""One model on a llama-server."""

from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Sequence
from contextlib import aclosing, asynccontextmanager

from thinkcap_backends.errors import EngineError, NotFound, Rejected
from thinkcap_backends.http import reading_patience
from thinkcap_backends.leg import Json
from thinkcap_backends.llama_server.client import Client
from thinkcap_backends.llama_server.drain import START_TAG, Drain
from thinkcap_backends.llama_server.recovery import index_fragments
from thinkcap_backends.llama_server.seat import ServerSeat
from thinkcap_backends.llama_server.survey import learn_vocabulary
from thinkcap_backends.llama_server.traffic import Traffic
from thinkcap_backends.protocol import Chat, Engine, ModelCard, Seat
from thinkcap_backends.vocabulary import Vocabulary, fingerprint


class LlamaServer(Engine):
    def __init__(
        self,
        client: Client,
        card: ModelCard,
        slots: int,
        fragments: dict[bytes, int],
        has_control: bool,
        drain: Drain | None,
    ) -> None:
        super().__init__(card, slots)
        self.client = client
        self.fragments = fragments
        self.has_control = has_control
        self.drain = drain
        self.traffic = Traffic(client, slots)

    @classmethod
    async def connect(cls, client: Client, props: Json, listing: Json) -> "LlamaServer":
        """`props` and `listing` are what `/props` and `/v1/models` say of the model."""
        meta = listing.get("meta") or {}
        pieces, vocabulary = await learn_vocabulary(client, meta.get("n_vocab"))
        template = props.get("chat_template", "")
        weights = [meta.get(key) for key in ("n_params", "size")]
        defaults = props["default_generation_settings"]
        max_tokens = defaults.get("params", {}).get("n_predict", -1)
        card = ModelCard(
            name=listing["id"],
            fingerprint=fingerprint(pieces, template, weights),
            vocabulary=vocabulary,
            template=template,
            context=defaults["n_ctx"],
            device=client.http.url,
            max_tokens=max_tokens if max_tokens > 0 else None,
            build=props.get("build_info"),
        )
        has_control = await _has_control(client)
        drain = await _find_drain(client, props, vocabulary) if has_control else None
        return cls(client, card, props["total_slots"], index_fragments(pieces), has_control, drain)

    async def render(self, chat: Chat) -> str:
        body: Json = {"messages": chat.messages, "chat_template_kwargs": chat.variables}
        if chat.tools:
            body["tools"] = chat.tools
        try:
            prompt: str = (await self.client.post("/apply-template", body))["prompt"]
        except EngineError as error:  # a template that refuses a conversation gives a 500
            raise Rejected(f"the chat template refuses this request: {error}") from error
        return prompt

    async def tokenize_each(self, texts: Sequence[str]) -> list[list[int]]:
        return await self.client.tokenize_each(texts)

    @asynccontextmanager
    async def seat(self, prompt: Sequence[int]) -> AsyncIterator[Seat]:
        async with self.slots.take() as ticket:
            seat = ServerSeat(self, ticket, prompt)
            try:
                yield seat
            finally:
                seat.leave()

    async def chat(self, body: Json) -> AsyncGenerator[list[Json], None]:
        """Stream from the server's own chat route."""
        patience = reading_patience(self.card.context)
        async with (
            self.slots.take() as ticket,
            aclosing(self.client.events("/v1/chat/completions", body, patience)) as stream,
        ):
            self.traffic.launches += 1
            async for chunks in stream:
                ticket.set_busy(True)
                yield chunks

    def control_tokens_in(self, texts: Iterable[str]) -> list[str]:
        """Stop strings only see the control tokens that a request lists."""
        vocabulary, joined = self.card.vocabulary, "\0".join(texts)
        spellings = (vocabulary.special[token] for token in vocabulary.control)
        return [spelling for spelling in spellings if spelling in joined]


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
