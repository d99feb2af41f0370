"""The routes of one model on Ollama."""

import json
import re
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from thinkcap_backends.errors import Failure, Rejected, Stalled
from thinkcap_backends.leg import Json
from thinkcap_backends.net.http import SLOWEST_READING, Http
from thinkcap_backends.protocol import Chat
from thinkcap_backends.sampling import alternatives

SAMPLING = (
    *("temperature", "top_k", "top_p", "min_p", "typical_p", "seed"),
    *("repeat_penalty", "repeat_last_n", "presence_penalty", "frequency_penalty"),
)
LEAST_STAY = 30
"""In seconds. A model has to outlast the pause between two legs."""
_LEVELS = {"minimal": "low", "low": "low", "medium": "medium"}


@dataclass(frozen=True)
class OllamaClient:
    """Says the same of the model in every request, because any difference would reload it."""

    http: Http
    model: str
    load_seconds: float
    options: Json = field(default_factory=dict)
    keep_alive: float | None = None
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
            # A hang-up can leave Ollama's slot taken for good. Only a new runner frees it.
            await self.keep_for(0)
            raise

    async def keep_for(self, seconds: float) -> None:
        with suppress(Failure):
            await self.http.json("/api/generate", self._body({}) | {"keep_alive": seconds})

    async def context(self) -> tuple[int, float]:
        """Only a loaded model shows its context, and for how many seconds it is to be kept."""
        await self.load()
        if (runner := await self._runner()) is None:
            return 0, 0
        left = datetime.fromisoformat(runner["expires_at"]) - datetime.now(UTC)
        return runner["context_length"], left.total_seconds()

    async def _runner(self) -> Json | None:
        """Models with the same weights share one, under the name of whichever was loaded first."""
        runners = await running(self.http, self.load_seconds)
        if self.model in runners:
            return runners[self.model]
        weights = await self._weights_of(self.model)
        for other, runner in runners.items():
            if await self._weights_of(other) == weights:
                return runner
        return None

    async def _weights_of(self, name: str) -> list[str]:
        shown = await self.http.json("/api/show", {"model": name})
        return re.findall("^FROM .+", shown["modelfile"], re.MULTILINE)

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


async def running(http: Http, load_seconds: float) -> dict[str, Json]:
    """The loaded models by name. Some versions do not answer while they are loading one."""
    reply = await http.json("/api/ps", patience=load_seconds, pooled=False)
    return {model["name"]: model for model in reply["models"]}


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
