"""Translates sampling fields from llama.cpp's names into those of vLLM and SGLang."""

from collections.abc import Callable, Sequence

from thinkcap_backends.leg import Json, Leg
from thinkcap_backends.sampling import logit_biases

_SAME = (
    *("temperature", "top_p", "top_k", "min_p", "seed"),
    *("presence_penalty", "frequency_penalty", "repetition_penalty"),
)
HONOURED = frozenset([*_SAME, "repeat_penalty", "logit_bias", "n_probs", "ignore_eos"])
_BAN = -100


def translated(leg: Leg, encode: Callable[[str], Sequence[int]]) -> Json:
    given = leg.sampling
    fields = {name: given[name] for name in _SAME if name in given}
    if "repeat_penalty" in given:
        fields["repetition_penalty"] = given["repeat_penalty"]
    # llama.cpp takes a value that is out of range to mean the nearest one in range.
    if fields.get("top_k", 1) <= 0:
        fields["top_k"] = -1
    if fields.get("top_p", 1) <= 0 or fields.get("temperature", 1) < 0:
        fields |= {"top_p": 1, "temperature": 0}
    fields |= {name: min(max(fields[name], 0), 1) for name in ("top_p", "min_p") if name in fields}
    biases = {
        str(token): _BAN if bias is False else bias
        for key, bias in logit_biases(leg)
        for token in (encode(key) if isinstance(key, str) else [key])
    }
    return fields | {"logit_bias": biases} if biases else fields
