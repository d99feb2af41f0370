"""Runs a probe on an engine."""

from collections.abc import Mapping
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from thinkcap.turn.policy import ProbeKind
from thinkcap_backends.leg import Leg, Tokens
from thinkcap_backends.protocol import Seat
from thinkcap_backends.sampling import placing

# A penalty that the model has by default would bend a probe away from an answer that it gave.
_GREEDY = {
    **dict.fromkeys(("temperature", "mirostat", "presence_penalty", "frequency_penalty"), 0),
    "samplers": ["temperature"],
    "repeat_penalty": 1,
}


def sampled(leg: Leg, kind: ProbeKind, sampling: Mapping[str, Any]) -> Leg:
    """A trial may become the reply, so it has the request's `sampling`. The others are greedy."""
    if kind is not ProbeKind.TRIAL:
        # What the answer may not say, the probe may not either.
        biases = {"logit_bias": sampling["logit_bias"]} if "logit_bias" in sampling else {}
        sampling = placing(sampling) | biases | _GREEDY | {"n_probs": int(kind is ProbeKind.BOX)}
    return replace(leg, sampling=sampling)


async def probe(seat: Seat, leg: Leg) -> Tokens:
    made = Tokens([])
    async with aclosing(seat.generate(leg)) as stream:
        async for tokens in stream:
            made.ids += tokens.ids
            made.logprobs += tokens.logprobs
    return made


def true_logprobs(made: Tokens) -> list[float] | None:
    """Some servers call every drafted token certain, and then they name no alternative."""
    trusted = all(entry.get("top_logprobs") for entry in made.logprobs)
    return [entry["logprob"] for entry in made.logprobs] if trusted else None
