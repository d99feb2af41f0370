"""Where Python's JSON differs from everyone else's."""

import json
from typing import NoReturn


def is_json(text: str) -> bool:
    """orjson would refuse some valid texts, and Python alone would take `NaN`."""
    try:
        json.loads(text, parse_constant=_refuse)
    except (ValueError, RecursionError):
        return False
    return True


def ends_in_a_string(text: str) -> bool:
    """Whether it is the beginning of a JSON text that breaks off between two quotes."""
    try:
        json.loads(text)
    except (ValueError, RecursionError) as error:
        return str(error).startswith("Unterminated string")
    return False


def mended(text: str) -> str:
    """An escape can spell half an emoji, which no encoder takes. That becomes U+FFFD."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _refuse(constant: str) -> NoReturn:
    raise ValueError(constant)
