"""Takes out of a passed-through reply whatever shows how much of its prompt was cached.

Keys share llama-server's cache, so such a count would let one test guesses at another's text.
"""

from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Any

import orjson

from thinkcap_backends.leg import Json
from thinkcap_backends.net.http import Relayed

_TELLING = {"timings", "id_slot", "cached_tokens"}
_DATA = b"data: "


def without_progress(request: Json) -> bytes:
    """The mere number of reports on a prompt would show how much of it had to be read."""
    return orjson.dumps(request | {"return_progress": False})


def without_cache_counts(reply: Relayed) -> Relayed:
    return replace(reply, body=_lines(reply.body))


async def _lines(body: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """llama-server writes a whole reply as one line of JSON, and each event of a stream too."""
    unfinished = bytearray()
    async for chunk in body:
        unfinished += chunk
        if b"\n" in chunk:
            *lines, unfinished = unfinished.split(b"\n")
            yield b"".join(_cleaned(bytes(line)) + b"\n" for line in lines)
    yield _cleaned(bytes(unfinished))


def _cleaned(line: bytes) -> bytes:
    lead = _DATA if line.startswith(_DATA) else b""
    try:
        message = orjson.loads(line.removeprefix(lead))
    except orjson.JSONDecodeError:
        return line
    return lead + orjson.dumps(_without_counts(message))


def _without_counts(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_without_counts, value))
    if not isinstance(value, dict):
        return value
    # With `response_fields`, a member is named by its path, such as `timings/cache_n`.
    kept = (name for name in value if _TELLING.isdisjoint(name.split("/")))
    return {name: _without_counts(value[name]) for name in kept}
