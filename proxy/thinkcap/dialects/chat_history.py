"""The messages of OpenAI's chat, with what other providers and frameworks put into them."""

from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Literal

from pydantic import Field, Tag

from thinkcap.core.values import Lower
from thinkcap.dialects.foreign import Foreign, by_type, file_part
from thinkcap.dialects.message_list import MessageList, Part
from thinkcap.dialects.wire import FAIL_FAST, TextAsParts, Wire
from thinkcap.model.prompt.history import MEDIA_KINDS
from thinkcap_backends.leg import Json

_THOUGHT_PARTS = ("thinking", "reasoning")


class _Text(Wire):
    type: Literal["text", "refusal"]
    text: str = ""
    refusal: str = ""


_Part = Annotated[
    Annotated[_Text, Tag("Known")] | Annotated[Foreign, Tag("Foreign")],
    by_type(("text", "refusal")),
]


class _Function(Wire):
    name: str = ""
    arguments: Any = "{}"


class _Custom(Wire):
    name: str = ""
    input: str = ""


class _Call(Wire):
    id: str = ""
    function: _Function = _Function()
    custom: _Custom | None = None


class Message(Wire):
    """One message of a chat, in any role."""

    role: Annotated[Literal["system", "developer", "user", "assistant", "tool", "function"], Lower]
    content: Annotated[list[_Part], FAIL_FAST, TextAsParts] = Field(default_factory=list)
    refusal: str = ""
    reasoning_content: Any = None
    reasoning: Any = None
    reasoning_details: Any = None
    tool_calls: Annotated[list[_Call], FAIL_FAST] = Field(default_factory=list)
    function_call: _Function | None = None
    audio: Any = None
    tool_call_id: str = ""
    name: str = ""


def transcribe(messages: list[Message]) -> MessageList:
    message_list = MessageList("messages")
    for message in messages:
        if message.role == "assistant":
            # llama-server puts a blank line between the parts of a message that it continues.
            _reply(message_list, message, "\n\n" if message is messages[-1] else "\n")
        elif message.role in ("tool", "function"):
            parts = _parts(message.content, in_result=True)
            message_list.result(message.tool_call_id, parts, message.name)
        else:
            message_list.say(message.role, _parts(message.content), name=message.name)
    return message_list


def _reply(message_list: MessageList, message: Message, separator: str) -> None:
    thoughts = [p for p in message.content if isinstance(p, Foreign) and p.type in _THOUGHT_PARTS]
    in_parts = [part.get(part.type) or part.get("text") for part in thoughts]
    # Some clients send the same thinking under several names.
    spellings = (message.reasoning_content, message.reasoning, in_parts, message.reasoning_details)
    message_list.think(next(filter(None, map(_text_in, spellings)), ""))
    said = list(_parts(part for part in message.content if part.type not in _THOUGHT_PARTS))
    message_list.answer(said or [message.refusal], separator=separator, name=message.name)
    if message.audio:
        message_list.leave_out("the assistant's audio")
    older = [_Call(function=message.function_call)] if message.function_call else []
    for call in message.tool_calls or older:
        if call.custom:
            message_list.call(call.id, call.custom.name, {"input": call.custom.input})
        else:
            message_list.call(call.id, call.function.name, call.function.arguments)
    message_list.end_reply()


def _text_in(thought: Any) -> str:
    """Mistral and OpenRouter write thinking as a list of objects with a text each."""
    if isinstance(thought, list):
        return "".join(map(_text_in, thought))
    if isinstance(thought, dict):
        return _text_in(thought.get("text") or thought.get("summary"))
    return thought if isinstance(thought, str) else ""


def _parts(parts: Iterable[_Text | Foreign], *, in_result: bool = False) -> Iterator[Part]:
    for part in parts:
        if isinstance(part, _Text):
            yield part.text or part.refusal
        elif part.type in MEDIA_KINDS:
            media: Json = part.model_dump()
            yield media
        elif part.type == "file":
            file = part.get("file")
            yield file_part(file.get("file_data") if isinstance(file, dict) else None)
        elif part.type == "tool_reference":
            yield part.string("name", "tool_name")
        else:
            yield part.as_text if in_result else part.as_part
