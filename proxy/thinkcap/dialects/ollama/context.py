"""Generate's `context`, with which a client continues a conversation.

Ollama fills it with token ids, which not every engine has. Clients only hand it back, so ours holds
the conversation itself, one number for each character.
"""

import json
from contextlib import suppress

from thinkcap.dialects.limits import MOST_MARKS
from thinkcap.dialects.wire import invalid
from thinkcap_backends.leg import Json

_PREFIX = "thinkcap-1:"
_LONGEST = MOST_MARKS * 4 // 5


def packed(messages: list[Json]) -> list[int]:
    """The oldest messages go once it is so long that the next request could be refused."""
    pairs = [[message["role"], message["content"]] for message in messages]
    first = int(bool(pairs) and pairs[0][0] == "system")
    while len(text := json.dumps(pairs, ensure_ascii=False)) > _LONGEST and pairs[first:]:
        del pairs[first : first + 2]
    return list(map(ord, _PREFIX + text))


def unpacked(context: list[int]) -> list[Json]:
    if not context:
        return []
    with suppress(ValueError, TypeError, RecursionError):
        if (text := "".join(map(chr, context))).startswith(_PREFIX):
            pairs = json.loads(text.removeprefix(_PREFIX).encode())
            return [{"role": role, "content": content} for role, content in pairs]
    raise invalid("context", "it is not from an earlier reply of this server: leave it out")
