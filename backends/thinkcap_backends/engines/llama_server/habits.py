"""Learns from a few tiny requests what `/props` does not say about a llama-server."""

import random
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass

from thinkcap_backends.engines.llama_server.checkpoints import BEFORE_THE_END
from thinkcap_backends.engines.llama_server.client import BLANK, NO_PARSER, Client
from thinkcap_backends.errors import Failure
from thinkcap_backends.leg import Json
from thinkcap_backends.text.vocabulary import Vocabulary

_PROMPT = 12
_KEPT = 6
_TIMED = 8
_CERTAIN = 1000  # a logit bias
_LAST_WORDS = "Aprobe"


@dataclass(frozen=True)
class Habits:
    """How one llama-server treats its cache and its requests. The defaults suit any model."""

    rewinds: bool = False
    """The model can drop its last few tokens at no cost, which a hybrid model cannot."""
    returns: bool = False
    """It cannot rewind, but it can go back to where its latest request began."""
    checkpoints: bool = True
    """The server leaves checkpoints, as it does for hybrid and sliding-window models."""
    speculates: bool = False
    unused: bool = False
    """It had served nobody before us, so all that it has cached has passed through us."""
    shows_slots: bool = True
    """It has `/slots`, unless `--no-slots` has switched that off."""
    seconds_per_token: float = 0.0
    max_tokens: int | None = None
    """Its `-n`."""
    prefills: bool = True
    """It continues a last message from the assistant, unless it has `--no-prefill-assistant`."""
    verbose: bool = False
    """It has `--verbose`, which adds the prompt to each reply."""


async def slots_if_shown(client: Client) -> list[Json] | None:
    try:
        return await client.slots()
    except Failure:
        return None


async def learn_habits(client: Client, vocabulary: Vocabulary, slots: list[Json] | None) -> Habits:
    """`slots` is what `/slots` showed before our first request.

    No request here names a slot, so each finds the last one's state even on a busy server.
    """
    start, other = await _fresh_prompts(client)
    timed, batch_ends = await _complete(client, start, n_predict=_TIMED, ignore_eos=True)
    settings = timed["generation_settings"]

    # With no limit of its own, a reply shows the server's. The bias ends it at once.
    at_once = [[token, _CERTAIN] for token in vocabulary.ends]
    branched, _ = await _complete(client, start[:_KEPT] + other[:1], logit_bias=at_once)
    limit = branched["generation_settings"]["n_predict"]
    rewinds = branched["timings"]["cache_n"] == _KEPT

    async def returns() -> bool:
        await _complete(client, other, n_predict=1)
        await _complete(client, other + start[:_KEPT], n_predict=2, ignore_eos=True)
        back, _ = await _complete(client, other + start[:1], n_predict=1)
        return bool(back["timings"]["cache_n"] == _PROMPT)

    return Habits(
        rewinds=rewinds,
        checkpoints=_PROMPT - BEFORE_THE_END in batch_ends,
        returns=not rewinds and await returns(),
        speculates=bool(set(settings.get("speculative.types", "").split(",")) - {"none", ""}),
        unused=slots is not None and not any("id_task" in slot for slot in slots),
        shows_slots=slots is not None,
        seconds_per_token=timed["timings"]["predicted_ms"] / _TIMED / 1e3,
        max_tokens=limit if limit > 0 else None,
        prefills=await _prefills(client),
        verbose=await _is_verbose(client),
    )


async def empties_idle_slots(client: Client) -> bool | None:
    """Whether any request does so, as in a shared context. None if others are in the way."""

    async def is_busy() -> bool:
        return any(slot["is_processing"] for slot in await slots_if_shown(client) or ())

    if await is_busy():
        return None
    start, other = await _fresh_prompts(client)
    first, _ = await _complete(client, start, n_predict=1)
    await client.complete(BLANK)
    again, _ = await _complete(client, start + other[:1], n_predict=1, id_slot=first["id_slot"])
    return None if await is_busy() else not again["timings"]["cache_n"]


async def _fresh_prompts(client: Client) -> tuple[list[int], list[int]]:
    """Two that begin differently. One that an earlier proxy has left could crash an old build."""
    letters = [ids[0] for ids in await client.tokenize_each("abcdefghijklmnopqrstuvwxyz")]
    one, other = (random.choices(letters[half::2], k=_PROMPT) for half in (0, 1))
    return one, other


async def _complete(client: Client, ids: Sequence[int], **fields: object) -> tuple[Json, list[int]]:
    """The last event, and where each batch of the prompt ended."""
    body = {"prompt": ids, "chat_parser": NO_PARSER, "cache_prompt": True, **fields}
    async with aclosing(client.events("/completion", body, 0)) as stream:
        events = [event async for batch in stream for event in batch]
    progress = (event["prompt_progress"] for event in events if "prompt_progress" in event)
    return events[-1], [step["processed"] for step in progress]


async def _is_verbose(client: Client) -> bool:
    """Only the routes in OpenAI's format show it."""
    return "__verbose" in await client.complete(BLANK | {"prompt": "x"}, route="/v1/completions")


async def _prefills(client: Client) -> bool:
    messages = [{"role": "user", "content": "a"}, {"role": "assistant", "content": _LAST_WORDS}]
    try:
        prompt: str = (await client.post("/apply-template", {"messages": messages}))["prompt"]
    except Failure:  # older servers refuse to continue a message while thinking is on
        return True
    return not prompt.partition(_LAST_WORDS)[2].strip()
