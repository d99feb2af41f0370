"""Builds the calls and tools of a request, in the form that chat templates take."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Literal

import orjson

from thinkcap.core.request import Request
from thinkcap.dialects.wire import invalid
from thinkcap.model.prompt.history import MEDIA
from thinkcap_backends.leg import Json

ToolChoice = Literal["auto", "none", "required"]
ANY_OBJECT = {"type": "object"}


def image(url: str) -> Json:
    return {"type": "image_url", "image_url": {"url": url}}


def media_in(messages: Iterable[Json]) -> str | None:
    return MEDIA if any(isinstance(message["content"], list) for message in messages) else None


def tool(name: str, description: str | None, parameters: Json | None) -> Json:
    schema = {"type": "object", "properties": {}} if parameters is None else parameters
    function = {"name": name, "description": description or "", "parameters": schema}
    return {"type": "function", "function": function}


def introduction(tool: Json) -> str:
    """Shows a tool in mid-conversation. Adding it to the prompt's list would empty the cache."""
    return f"You can now call this tool: {json.dumps(tool['function'], ensure_ascii=False)}"


def unlisted(tools: Sequence[Json], found_later: Iterable[str]) -> frozenset[str]:
    """One tool always stays listed, or the template would not say how to write a call."""
    names, later = [tool["function"]["name"] for tool in tools], frozenset(found_later)
    return later.difference(names[:1]) if later.issuperset(names) else later


def call(call_id: str, name: str, arguments: Any) -> Json:
    text = arguments if isinstance(arguments, str) else orjson.dumps(arguments).decode()
    function = {"name": name, "arguments": text or "{}"}
    return {"id": call_id, "type": "function", "function": function}


def check_choice(tools: Sequence[Json], choice: ToolChoice, name: str | None) -> None:
    if choice == "required" and not tools:
        raise invalid("tool_choice", "it asks for a call, but there are no tools")
    if name is not None and all(known["function"]["name"] != name for known in tools):
        raise invalid("tool_choice", f"there is no tool {name!r} among the tools")


def allowing(request: Request, names: Iterable[str]) -> Request:
    """The prompt keeps all the tools, so that narrowing the choice does not spoil the cache."""
    allowed = frozenset(names)
    for name in allowed - {known["function"]["name"] for known in request.tools}:
        raise invalid("tool_choice", f"there is no tool {name!r} among the tools")
    if allowed:
        return replace(request, allowed_tools=allowed)
    if request.tool_choice == "required":
        raise invalid("tool_choice", "it asks for a call, but allows no tool that can be called")
    return replace(request, tool_choice="none")
