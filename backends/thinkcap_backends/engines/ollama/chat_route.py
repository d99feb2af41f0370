"""Ollama's own chat route. It has no budget, but can leave the thinking out."""

import json
import secrets
from collections.abc import AsyncGenerator, Callable
from contextlib import AbstractAsyncContextManager, aclosing
from dataclasses import dataclass

from thinkcap_backends.chat_route import HandedOn
from thinkcap_backends.engines.ollama.client import OllamaClient
from thinkcap_backends.errors import Rejected
from thinkcap_backends.leg import Json
from thinkcap_backends.protocol import Chat


@dataclass(frozen=True)
class OllamaChat:
    """Uses `/api/chat`, because the route in OpenAI's format cannot be told not to truncate."""

    client: OllamaClient
    visit: Callable[[], AbstractAsyncContextManager[object]]
    can_cut = False

    async def stream(self, request: HandedOn, room: int) -> AsyncGenerator[list[Json], None]:
        if request.grammar:
            raise Rejected("grammar: Ollama takes a JSON schema, but no grammar", param="grammar")
        tools = () if request.tool_choice == "none" else request.tools
        fields = self.client.chat_fields(Chat(request.messages, tools, request.variables))
        fields["options"] = {"num_predict": request.max_tokens}
        if request.stop:
            fields["options"]["stop"] = request.stop
        if request.schema is not None:
            fields["format"] = request.schema
        own, called = self.client.events("/api/chat", fields, request.sampling, room), False
        async with self.visit(), aclosing(own):
            async for events in own:
                called = called or any(event["message"].get("tool_calls") for event in events)
                yield [_chunk(event, called) for event in events]

    async def cut(self, stream_id: str) -> bool:
        return False


def _chunk(event: Json, called: bool) -> Json:
    message = event["message"]
    delta = {
        "content": message.get("content"),
        "reasoning_content": message.get("thinking"),
        "tool_calls": [_call(call["function"]) for call in message.get("tool_calls") or ()],
    }
    choice = {"delta": delta, "logprobs": event.get("logprobs") and {"content": event["logprobs"]}}
    if not event["done"]:
        return {"choices": [choice]}
    ending = "tool_calls" if called else "stop"
    choice["finish_reason"] = "length" if event.get("done_reason") == "length" else ending
    usage = {
        "prompt_tokens": event.get("prompt_eval_count", 0),
        "completion_tokens": event.get("eval_count", 0),
    }
    return {"choices": [choice], "usage": usage}


def _call(function: Json) -> Json:
    arguments = json.dumps(function["arguments"], ensure_ascii=False)
    return {
        "id": f"call_{secrets.token_hex(12)}",
        "function": {"name": function["name"], "arguments": arguments},
    }
