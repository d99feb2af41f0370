"""Gets to know the model on a llama-server, and makes its engine."""

from collections.abc import Awaitable
from pathlib import PurePath

import structlog

from thinkcap_backends.engines.llama_server.client import Client
from thinkcap_backends.engines.llama_server.drain import START_TAG, Drain
from thinkcap_backends.engines.llama_server.engine import LlamaServer
from thinkcap_backends.engines.llama_server.habits import learn_habits, slots_if_shown
from thinkcap_backends.engines.llama_server.projector import COUNTING_ROUTE, Projector
from thinkcap_backends.engines.llama_server.survey import learn_vocabulary
from thinkcap_backends.errors import NotFound
from thinkcap_backends.leg import Json
from thinkcap_backends.protocol import ModelCard
from thinkcap_backends.text.vocabulary import Vocabulary, fingerprint

log = structlog.get_logger()


async def connect(client: Client, props: Json, listing: Json, shared_context: bool) -> LlamaServer:
    """`props` and `listing` are what `/props` and `/v1/models` say of the model."""
    meta, slots = listing.get("meta") or {}, props["total_slots"]
    before = await slots_if_shown(client)
    pieces, vocabulary = await learn_vocabulary(client, meta.get("n_vocab"))
    habits = await learn_habits(client, vocabulary, before)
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
    has_control = await _is_routed(client.end_reasoning("none"))
    drain = await _find_drain(client, props, vocabulary) if has_control else None
    engine = LlamaServer(client, card, slots, pieces, has_control, drain, habits)
    greeting = {"messages": [{"role": "user", "content": "Hi"}]}
    # An old build cannot count a medium's tokens.
    if card.senses and await _is_routed(client.post(COUNTING_ROUTE, greeting)):
        engine.projector = Projector(client, vocabulary, props["media_marker"])
    await engine.learn_its_context(shared_context)
    for advice in engine.advice:
        log.warning(advice, backend=client.http.url)
    return engine


async def _adapters(client: Client) -> list[str]:
    listed = await client.get("/lora-adapters")
    return [f"{PurePath(lora['path']).name}*{lora['scale']}" for lora in listed if lora["scale"]]


async def _is_routed(request: Awaitable[object]) -> bool:
    try:
        await request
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
