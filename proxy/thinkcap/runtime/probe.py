"""Runs a probe on an engine."""

from collections.abc import Mapping
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from thinkcap_backends.leg import Json, Leg
from thinkcap_backends.protocol import Seat
from thinkcap_backends.sampling import placing

_GREEDY = {"temperature": 0, "samplers": ["temperature"], "mirostat": 0, "n_probs": 1}


async def probe(
    seat: Seat, leg: Leg, sampling: Mapping[str, Any]
) -> tuple[list[int], list[float] | None]:
    """The ids that the model writes, and their log probabilities unless those are made up."""
    kept = placing(sampling)
    if "logit_bias" in sampling:  # What the answer may not say, the probe may not either.
        kept["logit_bias"] = sampling["logit_bias"]
    ids: list[int] = []
    entries: list[Json] = []
    async with aclosing(seat.generate(replace(leg, sampling=kept | _GREEDY))) as stream:
        async for tokens in stream:
            ids += tokens.ids
            entries += tokens.logprobs
    # Some servers call every drafted token certain, and then they name no alternative.
    trusted = all(entry.get("top_logprobs") for entry in entries)
    return ids, [entry["logprob"] for entry in entries] if trusted else None
