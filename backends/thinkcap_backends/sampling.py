"""Sampling fields that every backend reads the same way."""

import re

from thinkcap_backends.leg import Leg

_ID = re.compile(r"\d{1,9}", re.ASCII)


def logit_biases(leg: Leg) -> list[tuple[int | str, float | bool]]:
    """The request's biases and the leg's bans, as llama.cpp's pairs. `False` is a ban."""
    given = leg.sampling.get("logit_bias") or []
    if isinstance(given, dict):
        given = [(int(key) if _ID.fullmatch(key) else key, bias) for key, bias in given.items()]
    return [*((key, bias) for key, bias in given), *((token, False) for token in leg.banned)]
