"""The routes of one model on Ollama."""

import json
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from typing import Any

from thinkcap_backends.errors import Failure, Rejected, Stalled
from thinkcap_backends.leg import Json
from thinkcap_backends.net.http import SLOWEST_READING, Http
from thinkcap_backends.protocol import Chat
from thinkcap_backends.sampling import alternatives

PENALTIES = ("repeat_penalty", "repeat_last_n", "presence_penalty", "frequency_penalty")
SAMPLING = ("temperature", "top_k", "top_p", "min_p", "seed", *PENALTIES)
_LEVELS = {"minimal": "low", "low": "low", "medium": "medium"}


@dataclass(frozen=True)
class OllamaClient:
    """Says the same of the model in every request, because any difference would reload it."""

    http: Http
    model: str
    load_seconds: float
    options: Json = field(default_factory=dict)
    keep_alive: int | None = None
    thinks: bool = False
    has_levels: bool = False
    """Its template takes an effort in place of a switch."""

    async def load(self) -> None:
        await self.http.json("/api/generate", self._body({}), patience=self.load_seconds)

    async def render(self, chat: Chat) -> str:
        body = self._body(self.chat_fields(chat) | {"_debug_render_only": True})
        reply = await self.http.json("/api/chat", body, patience=self.load_seconds, pooled=False)
        return str(reply["_debug_info"]["rendered_template"])

    async def events(
        self, path: str, fields: Json, sampling: Mapping[str, Any], prompt_tokens: int
    ) -> AsyncGenerator[list[Json], None]:
        body: Json = self._body(fields) | {"stream": True}
        body["options"] |= {name: sampling[name] for name in SAMPLING if name in sampling}
        if count := alternatives(sampling):
            body |= {"logprobs": True, "top_logprobs": count}
        patience = self.load_seconds + prompt_tokens / SLOWEST_READING  # It reports no progress.
        stream = self.http.events(path, body, patience=patience, queued=True, field=b"")
        try:
            async with aclosing(stream):
                async for events in stream:
                    yield events
        except Stalled:
            await self._unload()
            raise

    async def _unload(self) -> None:
        """A hang-up can leave Ollama's slot taken for good. Only a new runner frees it."""
        with suppress(Failure):
            await self.http.json("/api/generate", {"model": self.model, "keep_alive": 0})

    def chat_fields(self, chat: Chat) -> Json:
        fields: Json = {"messages": _messages(chat.messages), "tools": chat.tools}
        effort = chat.variables.get("reasoning_effort")
        if self.has_levels and isinstance(effort, str):
            fields["think"] = _LEVELS.get(effort, "high")
        elif self.thinks:
            fields["think"] = chat.variables.get("enable_thinking") is not False
        return fields

    def _body(self, fields: Json) -> Json:
        # By default Ollama drops the start of a prompt that is too long, and says nothing.
        body: Json = {"model": self.model, "stream": False, "truncate": False, "shift": False}
        body |= fields
        body["options"] = self.options | fields.get("options", {})
        return body | ({"keep_alive": self.keep_alive} if self.keep_alive else {})


def _messages(messages: Sequence[Json]) -> list[Json]:
    names: dict[str | None, str] = {}
    converted = []
    for message in messages:
        calls = message.get("tool_calls", ())
        names |= {call.get("id"): call["function"]["name"] for call in calls}
        own = {"role": "system" if message["role"] == "developer" else message["role"]}
        own |= _content(message.get("content") or "")
        own |= {"thinking": message.get("reasoning_content"), "tool_calls": list(map(_call, calls))}
        if answered := message.get("tool_call_id"):
            own |= {"tool_call_id": answered, "tool_name": names.get(answered)}
        converted.append(own)
    return converted


def _content(content: str | list[Json]) -> Json:
    if isinstance(content, str):
        return {"content": content}
    texts = [part["text"] for part in content if part["type"] == "text"]
    return {
        "content": "\n".join(texts),
        "images": [_image(part) for part in content if part["type"] != "text"],
    }


def _image(part: Json) -> str:
    given = part.get("image_url", "")
    url: str = given["url"] if isinstance(given, dict) else given
    if not url.startswith("data:"):
        raise Rejected("Ollama takes no media but images in data: URLs", param="messages")
    return url.partition(",")[2]


def _call(call: Json) -> Json:
    """Ollama refuses arguments that are no object, and the past must not end a conversation."""
    function, arguments = call["function"], None
    with suppress(ValueError):
        arguments = json.loads(function["arguments"] or "{}")
    if not isinstance(arguments, dict):
        arguments = {"arguments": function["arguments"]}
    return {"id": call.get("id"), "function": {"name": function["name"], "arguments": arguments}}
