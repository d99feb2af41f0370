"""Learns from a few tiny requests what `/props` does not say about a llama-server."""

from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass

from thinkcap_backends.errors import Failure
from thinkcap_backends.leg import Json
from thinkcap_backends.llama_server.checkpoints import BEFORE_THE_END
from thinkcap_backends.llama_server.client import BLANK, NO_PARSER, Client
from thinkcap_backends.vocabulary import Vocabulary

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
    """If not, it can still go back to where the latest request began."""
    checkpoints: bool = True
    """The server leaves checkpoints, as it does for hybrid and sliding-window models."""
    clears_idle: bool = True
    """Each new request moves every idle slot to the cache in RAM, because they share a context."""
    fetches_into_slot: bool = False
    """A request that names a slot with another prompt gets its own from the cache in RAM."""
    speculates: bool = False
    unused: bool = False
    """It had served nobody before us, so all that it has cached has passed through us."""
    seconds_per_token: float = 0.0
    max_tokens: int | None = None
    """Its `-n`."""
    prefills: bool = True
    """It continues a last message from the assistant, unless it has `--no-prefill-assistant`."""
    verbose: bool = False
    """It has `--verbose`, which adds the prompt to each reply."""


async def is_unused(client: Client) -> bool:
    try:
        return not any("id_task" in slot for slot in await client.get("/slots"))
    except Failure:  # `/slots` can be switched off
        return False


async def learn_habits(client: Client, vocabulary: Vocabulary, slots: int, unused: bool) -> Habits:
    [[x, *_], [y, *_]] = await client.tokenize_each(["x", "y"])
    timed, batch_ends = await _complete(client, [x] * _PROMPT, n_predict=_TIMED, ignore_eos=True)
    settings, same_slot = timed["generation_settings"], {"id_slot": timed["id_slot"]}

    # With no limit of its own, a reply shows the server's. The bias ends it at once.
    branch = [x] * _KEPT + [y]
    at_once = [[token, _CERTAIN] for token in vocabulary.ends]
    branched, _ = await _complete(client, branch, logit_bias=at_once, **same_slot)
    limit = branched["generation_settings"]["n_predict"]

    async def is_reused_in(slot: int | None, ids: list[int]) -> bool:
        """After another request, and by default in that request's slot."""
        other = (await client.post("/completion", BLANK, pooled=False))["id_slot"]
        reply, _ = await _complete(
            client, ids, n_predict=1, id_slot=other if slot is None else slot
        )
        return bool(reply["timings"]["cache_n"])

    async def returns() -> bool:
        start = [y] * _PROMPT
        await _complete(client, start, n_predict=1, **same_slot)
        await _complete(client, start + [x] * _KEPT, n_predict=2, ignore_eos=True, **same_slot)
        back, _ = await _complete(client, [*start, x], n_predict=1, **same_slot)
        return bool(back["timings"]["cache_n"] == _PROMPT)

    rewinds = branched["timings"]["cache_n"] == _KEPT
    clears_idle = slots > 1 and not await is_reused_in(timed["id_slot"], [*branch, y])
    return Habits(
        rewinds=rewinds,
        checkpoints=_PROMPT - BEFORE_THE_END in batch_ends,
        clears_idle=clears_idle,
        fetches_into_slot=clears_idle and await is_reused_in(None, [*branch, y, y]),
        returns=not rewinds and await returns(),
        speculates=bool(set(settings.get("speculative.types", "").split(",")) - {"none", ""}),
        unused=unused,
        seconds_per_token=timed["timings"]["predicted_ms"] / _TIMED / 1e3,
        max_tokens=limit if limit > 0 else None,
        prefills=await _prefills(client),
        verbose=await _is_verbose(client, timed["id_slot"]),
    )


async def _complete(client: Client, ids: Sequence[int], **fields: object) -> tuple[Json, list[int]]:
    """The last event, and where each batch of the prompt ended."""
    # An earlier proxy may have left this very prompt in the slot, which crashes older servers.
    body = {"prompt": ids, "chat_parser": NO_PARSER, "cache_prompt": "id_slot" in fields, **fields}
    async with aclosing(client.events("/completion", body, 0)) as stream:
        events = [event async for batch in stream for event in batch]
    progress = (event["prompt_progress"] for event in events if "prompt_progress" in event)
    return events[-1], [step["processed"] for step in progress]


async def _is_verbose(client: Client, slot: int) -> bool:
    """Only the routes in OpenAI's format show it."""
    body = {"prompt": "x", "n_predict": 1, "chat_parser": NO_PARSER, "cache_prompt": False}
    return "__verbose" in await client.post("/v1/completions", body | {"id_slot": slot})


async def _prefills(client: Client) -> bool:
    messages = [{"role": "user", "content": "a"}, {"role": "assistant", "content": _LAST_WORDS}]
    try:
        prompt: str = (await client.post("/apply-template", {"messages": messages}))["prompt"]
    except Failure:  # older servers refuse to continue a message while thinking is on
        return True
    return not prompt.partition(_LAST_WORDS)[2].strip()
