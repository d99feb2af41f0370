"""Sampling fields that every backend reads the same way."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from thinkcap_backends.leg import Json, Leg

MOST_ALTERNATIVES = 20
"""Ollama gives no more, and nor does vLLM unless it is started with a higher `--max-logprobs`."""
_ID = re.compile(r"\d{1,9}", re.ASCII)
_SWITCHED_OFF: dict[str, Any] = {
    **dict.fromkeys(("dynatemp_range", "xtc_probability", "dry_multiplier", "mirostat"), 0),
    **dict.fromkeys(("presence_penalty", "frequency_penalty", "min_keep", "ignore_eos"), 0),
    **dict.fromkeys(("typical_p", "repeat_penalty", "cache_prompt"), 1),
    **dict.fromkeys(("top_n_sigma", "adaptive_target"), -1),
    "logit_bias": {},
    "min_p": 0,
}
_NO_BEARING = (
    *("user", "metadata", "store", "service_tier", "safety_identifier", "prompt_cache_key"),
    *("prompt_cache_retention", "reasoning_format"),
)
_PLACING = ("lora", "lora_path", "cache_salt", "extra_key", "priority")


def placing(fields: Mapping[str, Any]) -> Json:
    """Those that choose the weights, the cache and the place in line, which every leg needs."""
    return {name: fields[name] for name in _PLACING if name in fields}


def alternatives(fields: Mapping[str, Any]) -> int | None:
    """How many to ask for with each token, or None for no probabilities at all."""
    return min(fields.get("n_probs", 0), MOST_ALTERNATIVES) or None


def beyond(fields: Mapping[str, Any], honoured: Collection[str]) -> list[str]:
    """The names of the other fields, if they ask for anything. Chat UIs send many that do not."""
    left_out = [
        name
        for name, value in fields.items()
        if name not in honoured and name not in _NO_BEARING and value != _SWITCHED_OFF.get(name)
    ]
    if "n_probs" in honoured and fields.get("n_probs", 0) > MOST_ALTERNATIVES:
        left_out.append(f"top_logprobs above {MOST_ALTERNATIVES}")
    return left_out


def logit_biases(leg: Leg) -> list[tuple[int | str, float | bool]]:
    """The request's biases and the leg's bans, as llama.cpp's pairs. `False` is a ban."""
    given = leg.sampling.get("logit_bias") or []
    if isinstance(given, dict):
        given = [(int(key) if _ID.fullmatch(key) else key, bias) for key, bias in given.items()]
    return [*((key, bias) for key, bias in given), *((token, False) for token in leg.banned)]
