"""Generate's `context`, with which a client continues a conversation.

Ollama fills it with token ids, which not every engine has. Clients only hand it back, so ours holds
the conversation itself, one number for each character.
"""

import json
from contextlib import suppress

from thinkcap.dialects.wire import invalid
from thinkcap_backends.leg import Json

_PREFIX = "thinkcap-1:"


def packed(messages: list[Json]) -> list[int]:
    pairs = [[message["role"], message["content"]] for message in messages]
    return list(map(ord, _PREFIX + json.dumps(pairs, ensure_ascii=False)))


def unpacked(context: list[int]) -> list[Json]:
    if not context:
        return []
    with suppress(ValueError, TypeError, RecursionError):
        if (text := "".join(map(chr, context))).startswith(_PREFIX):
            pairs = json.loads(text.removeprefix(_PREFIX).encode())
            return [{"role": role, "content": content} for role, content in pairs]
    raise invalid("context", "it is not from an earlier reply of this server: leave it out")
