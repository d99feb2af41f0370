"""Reads Ollama's requests by turning them into OpenAI's."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field

from thinkcap.core.values import Count, Lower
from thinkcap.dialects import chat, completions, conversation
from thinkcap.dialects.dialect import Order
from thinkcap.dialects.ollama import context
from thinkcap.dialects.ollama.options import Body
from thinkcap.dialects.ollama.writer import ChatLines, GenerateLines, Lines
from thinkcap.dialects.wire import FAIL_FAST, Wire, validate
from thinkcap_backends.leg import Json
from thinkcap_backends.media import image_url

_Images = Annotated[list[str], FAIL_FAST]


class NoTurn(Exception):
    """The body only loads or unloads a model, or `needs` a field that is for Ollama to apply."""

    def __init__(self, body: Json, reply: Json, needs: str | None = None) -> None:
        self.body, self.reply, self.needs = body, reply, needs


class _Function(Wire):
    name: str = ""
    arguments: Any = Field(default_factory=dict)


class _Call(Wire):
    id: str = ""
    function: _Function = _Function()


class _Message(Wire):
    role: Annotated[str, Lower]
    content: str = ""
    images: _Images = Field(default_factory=list)
    thinking: str = ""
    tool_calls: Annotated[list[_Call], FAIL_FAST] = Field(default_factory=list)
    tool_name: str = ""
    tool_call_id: str = ""


class _Chat(Body):
    messages: Annotated[list[_Message], FAIL_FAST] = Field(default_factory=list)


class _Generate(Body):
    prompt: str = ""
    system: str = ""
    images: _Images = Field(default_factory=list)
    context: Annotated[list[Count], FAIL_FAST] = Field(default_factory=list)
    raw: bool = False
    suffix: str = ""
    template: str = ""


def read_chat(raw: Json) -> Order:
    body = validate(_Chat, raw)
    writer = ChatLines(body)
    if not body.messages:
        raise NoTurn(raw, writer.loaded())
    messages = list(_in_openais_form(body.messages))
    fields = body.translated(raw) | {"messages": messages, "tools": raw.get("tools")}
    return _as_a_chat(body, fields, writer)


def read_generate(raw: Json) -> Order:
    body = validate(_Generate, raw)
    needs = {"suffix": body.suffix, "template": body.template, "images": body.raw and body.images}
    needed = next((name for name, given in needs.items() if given), None)
    if needed or not body.prompt:
        raise NoTurn(raw, GenerateLines(body, None).loaded(), needed)
    if body.raw:
        fields = body.translated(raw) | {"prompt": body.prompt}
        if body.logprobs:
            fields["n_probs"] = max(body.top_logprobs, 1)
        return _ours(completions.read(fields), body, GenerateLines(body, None))
    earlier = context.unpacked(body.context)
    if body.system:
        said = (message for message in earlier if message["role"] != "system")
        earlier = [{"role": "system", "content": body.system}, *said]
    asked = [*earlier, {"role": "user", "content": body.prompt}]
    question = {"role": "user", "content": _content(body.prompt, body.images)}
    fields = body.translated(raw) | {"messages": [*earlier, question]}
    return _as_a_chat(body, fields, GenerateLines(body, asked))


def _as_a_chat(body: Body, fields: Json, writer: Lines) -> Order:
    logprobs = {"logprobs": body.logprobs, "top_logprobs": body.top_logprobs}
    return _ours(chat.read(fields | logprobs), body, writer)


def _ours(order: Order, body: Body, writer: Lines) -> Order:
    request = replace(order.requests[0], load=body.load, truncates=body.truncate)
    return Order([request], writer, body.stream)


def _in_openais_form(messages: list[_Message]) -> Iterator[Json]:
    """Many clients give neither a call nor its result an id, so names and order pair them."""
    waiting: dict[str, str] = {}  # The tool's name, for each call that has no result yet.
    for place, message in enumerate(messages):
        converted: Json = {
            "role": message.role,
            "content": _content(message.content, message.images),
        }
        if message.role == "assistant":
            calls = [
                conversation.call(
                    c.id or f"call_{place}_{n}", c.function.name, c.function.arguments
                )
                for n, c in enumerate(message.tool_calls)
            ]
            waiting = {call["id"]: call["function"]["name"] for call in calls}
            converted |= {"reasoning_content": message.thinking, "tool_calls": calls}
        elif message.role == "tool":
            fitting = (each for each, name in waiting.items() if message.tool_name in ("", name))
            answered = (
                message.tool_call_id if message.tool_call_id in waiting else next(fitting, "")
            )
            converted |= {
                "tool_call_id": answered,
                "name": waiting.pop(answered, message.tool_name),
            }
        yield converted


def _content(text: str, images: list[str]) -> str | list[Json]:
    urls = (data if data.startswith("data:") else image_url(data) for data in images)
    return [*map(conversation.image, urls), {"type": "text", "text": text}] if images else text
