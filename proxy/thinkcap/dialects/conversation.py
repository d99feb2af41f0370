"""Builds the messages and tools of a request, in the form that chat templates take."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal

import orjson

from thinkcap.dialects.wire import invalid
from thinkcap_backends.leg import Json

ToolChoice = Literal["auto", "none", "required"]
MEDIA = "an image or a sound"
ANY_OBJECT = {"type": "object"}


def content_of(parts: Iterable[str | Json]) -> str | list[Json]:
    """Plain text, unless a part is media."""
    listed = list(parts)
    if all(isinstance(part, str) for part in listed):
        return "\n".join(map(str, listed))
    return [{"type": "text", "text": part} if isinstance(part, str) else part for part in listed]


def image(url: str) -> Json:
    return {"type": "image_url", "image_url": {"url": url}}


def media_in(messages: Iterable[Json]) -> str | None:
    return MEDIA if any(isinstance(message["content"], list) for message in messages) else None


def tool(name: str, description: str | None, parameters: Json | None) -> Json:
    schema = {"type": "object", "properties": {}} if parameters is None else parameters
    function = {"name": name, "description": description or "", "parameters": schema}
    return {"type": "function", "function": function}


def call(call_id: str, name: str, arguments: Any) -> Json:
    text = arguments if isinstance(arguments, str) else orjson.dumps(arguments).decode()
    function = {"name": name, "arguments": text or "{}"}
    return {"id": call_id, "type": "function", "function": function}


def check_choice(tools: Sequence[Json], choice: ToolChoice, name: str | None) -> None:
    if choice == "required" and not tools:
        raise invalid("tool_choice", "it asks for a call, but there are no tools")
    if name is not None and all(known["function"]["name"] != name for known in tools):
        raise invalid("tool_choice", f"there is no tool {name!r} among the tools")


def with_one_system_message(messages: Iterable[Json]) -> list[Json]:
    """Agents send several, and later ones too. Many templates take one, and only at the start."""
    merged: list[Json] = []
    for message in messages:
        previous = merged[-1] if merged else None
        if message["role"] not in ("system", "developer"):
            merged.append(message)
        elif not isinstance(message["content"], str):
            merged.append(message | {"role": "user"})
        elif previous is None:
            merged.append(message | {"role": "system"})
        elif previous["role"] in ("system", "tool") and isinstance(previous["content"], str):
            # A user's message in a tool loop would make the template drop the loop's thinking,
            # which the engine has cached. So a reminder there joins the tool's result.
            merged[-1] = previous | {"content": f"{previous['content']}\n\n{message['content']}"}
        else:
            merged.append(message | {"role": "user"})
    return merged
