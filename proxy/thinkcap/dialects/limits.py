"""How large a request may be, so that none takes the time or the memory that others need.

Each limit is far above real use. One that a growing history can reach is reported as a prompt
that is too long, because that is the error on which agents compact their history.
"""

import re
from collections.abc import Iterator, Sized
from typing import Any

import orjson

from thinkcap.core.request import Request
from thinkcap_backends.errors import ContextExceeded, Rejected
from thinkcap_backends.leg import Json

DEEPEST = 100
MOST_MARKS = 500_000
MOST_CONTAINERS = 50_000
MOST_MESSAGES = 10_000
MOST_TOOLS = 2_000
MOST_VARIABLES = 1_000
MOST_FIELDS = 1_000
MOST_TEXT_BYTES = 8 << 20
MOST_ARGUMENT_CHARACTERS = 2 << 20
MOST_SAMPLING_BYTES = 2 << 20
# Ollama's images are bare base64, and these are the beginnings of PNG, JPEG, GIF and WebP.
_MEDIA_START = re.compile(rb'"(?:data(?::|" ?: ?")|iVBORw0K|/9j/|R0lGOD|UklGR)')
_MOST_MEDIA = 10_000


def check_bytes(data: bytes) -> None:
    """Bounds the work of parsing before it begins, since a parser holds up every other thread.

    Marks inside strings count too, because the arguments of a call are JSON inside a string.
    """
    if len(data) > MOST_MARKS and sum(map(data.count, b",[{")) > MOST_MARKS:
        raise too_long(f"the body has over {MOST_MARKS:,} commas and opening brackets")
    if len(data) > MOST_TEXT_BYTES and len(data) - _media_bytes(data) > MOST_TEXT_BYTES:
        raise too_long(f"it has over {MOST_TEXT_BYTES >> 20} MiB of text", "messages")


def check_shape(body: Json) -> None:
    check_count(body, MOST_FIELDS, "fields")
    containers = 0
    for depth, level in enumerate(_levels(body)):
        if depth >= DEEPEST:
            raise Rejected(f"the JSON is nested more than {DEEPEST} levels deep")
        if (containers := containers + len(level)) > MOST_CONTAINERS:
            raise too_long(f"the JSON has over {MOST_CONTAINERS:,} objects and arrays")
    for name in ("messages", "input"):
        if isinstance(history := body.get(name), list) and len(history) > MOST_MESSAGES:
            raise too_long(f"it has over {MOST_MESSAGES:,} messages", name)


def check_count(items: Sized, most: int, name: str, param: str | None = None) -> None:
    if len(items) > most:
        problem = f"there are {len(items):,} {name}, and the limit is {most:,}"
        raise Rejected(f"{param}: {problem}" if param else problem, param=param)


def check_arguments(text: str, param: str) -> None:
    if len(text) > MOST_ARGUMENT_CHARACTERS:
        raise too_long(f"a call has over {MOST_ARGUMENT_CHARACTERS >> 20} MiB of arguments", param)


def check_sampling(sampling: Json) -> None:
    """These go to the engine again with every leg of every choice."""
    if _size(sampling) > MOST_SAMPLING_BYTES:
        largest = max(sampling, key=lambda name: _size(sampling[name]))[:40]
        problem = f"the fields for the engine may have {MOST_SAMPLING_BYTES >> 20} MiB in all"
        raise Rejected(f"{largest}: {problem}", param=largest)


def check_request(request: Request) -> None:
    check_count(request.tools, MOST_TOOLS, "tools", "tools")
    rest = [request.prompt, request.tools, request.variables, request.schema, request.grammar]
    if _size([list(map(_without_media, request.messages)), rest]) > MOST_TEXT_BYTES:
        field = "messages" if request.prompt is None else "prompt"
        raise too_long(f"it has over {MOST_TEXT_BYTES >> 20} MiB of text", field)


def is_too_deep(value: Json) -> bool:
    return any(depth >= DEEPEST for depth, _ in enumerate(_levels(value)))


def _media_bytes(data: bytes) -> int:
    """Those of images and `data` members in plain ASCII, which are cheap to parse and hold."""
    total = end = 0
    for _ in range(_MOST_MEDIA):
        if not (start := _MEDIA_START.search(data, end)):
            break
        end = max(data.find(b'"', start.end()), start.end())
        span = data[start.end() : end]
        total += len(span) if span.isascii() and b"\\u" not in span else 0
    return total


def _levels(root: Json) -> Iterator[list[Any]]:
    """The objects and arrays at each depth."""
    level: list[Any] = [root]
    while level:
        yield level
        members = (node.values() if isinstance(node, dict) else node for node in level)
        level = [item for items in members for item in items if isinstance(item, dict | list)]


def _without_media(message: Json) -> Json:
    if isinstance(content := message["content"], str):
        return message
    return message | {"content": [part.get("text") for part in content]}


def _size(value: Any) -> int:
    return len(orjson.dumps(value))


def too_long(cause: str, param: str | None = None) -> ContextExceeded:
    return ContextExceeded(f"prompt is too long: {cause}; shorten the request", param=param)
