"""Translates sampling fields from llama.cpp's names into those of vLLM and SGLang."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from thinkcap_backends.leg import Json, Leg
from thinkcap_backends.sampling import logit_biases

MOST_ALTERNATIVES = 20
"""vLLM refuses more, unless it is started with a higher `--max-logprobs`."""
_SAME = (
    *("temperature", "top_p", "top_k", "min_p", "seed", "ignore_eos"),
    *("presence_penalty", "frequency_penalty", "repetition_penalty"),
)
HONOURED = frozenset([*_SAME, "repeat_penalty", "logit_bias", "n_probs"])
_BAN = -100


def translated(leg: Leg, encode: Callable[[str], Sequence[int]]) -> Json:
    given = leg.sampling
    fields = {name: given[name] for name in _SAME if name in given}
    if "repeat_penalty" in given:
        fields["repetition_penalty"] = given["repeat_penalty"]
    if leg.aside:  # The model's own default would bend a probe away from an answer that it gave.
        fields["repetition_penalty"] = 1
    # llama.cpp takes a value that is out of range to mean the nearest one in range.
    if fields.get("top_k", 1) <= 0:
        fields["top_k"] = -1
    if fields.get("top_p", 1) <= 0 or fields.get("temperature", 1) < 0:
        fields |= {"top_p": 1, "temperature": 0}
    biases = {
        str(token): _BAN if bias is False else bias
        for key, bias in logit_biases(leg)
        for token in (encode(key) if isinstance(key, str) else [key])
    }
    return fields | {"logit_bias": biases} if biases else fields


def alternatives(sampling: Mapping[str, Any]) -> int | None:
    """How many to ask for with each token, or None for no probabilities at all."""
    return min(sampling.get("n_probs", 0), MOST_ALTERNATIVES) or None
