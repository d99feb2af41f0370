"""The content blocks of a Messages history."""

from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Literal, get_args

from pydantic import Field, Tag

from thinkcap.core.values import Lower
from thinkcap.dialects import conversation
from thinkcap.dialects.foreign import Foreign, by_type, text_of
from thinkcap.dialects.message_list import MessageList, Part, Unshown
from thinkcap.dialects.messages.tools import CHANGES, Tools
from thinkcap.dialects.sealed import unseal
from thinkcap.dialects.wire import FAIL_FAST, TextAsParts, Wire

# Claude Code opens its system prompt with this, and changes it each time, which spoils any cache.
_BILLING_HEADER = "x-anthropic-billing-header:"
# It puts this beside the result of a tool search. As the user's, it would end the tool loop.
_TOOL_LOADED = "Tool loaded."
_Kind = Literal["text", "image", "document", "thinking", "tool_use", "tool_result"]


class _Source(Wire):
    type: str = ""
    media_type: str = ""
    data: str = ""
    url: str = ""
    content: "Blocks" = Field(default_factory=list)


class _Block(Wire):
    type: _Kind
    text: str = ""
    thinking: str = ""
    signature: str = ""
    source: _Source | None = None
    id: str = ""
    name: str = ""
    input: Any = "{}"
    tool_use_id: str = ""
    content: "Blocks" = Field(default_factory=list)


_AnyBlock = Annotated[
    Annotated[_Block, Tag("Known")] | Annotated[Foreign, Tag("Foreign")], by_type(get_args(_Kind))
]
Blocks = Annotated[list[_AnyBlock], FAIL_FAST, TextAsParts]


class Message(Wire):
    """One message of Anthropic's API. Results of tools are blocks in the user's."""

    role: Annotated[Literal["user", "assistant", "system"], Lower]
    content: Blocks


def transcribe(
    message_list: MessageList, system: Blocks, messages: list[Message], tools: Tools
) -> None:
    texts = (_without_billing(block.text) for block in system if isinstance(block, _Block))
    if prompt := "\n".join(texts).strip():
        message_list.say("system", [prompt])
    for message in messages:
        blocks = [block for block in message.content if block.type not in CHANGES]
        changes = [change for block in message.content for change in _changes_in(block)]
        results = [b for b in blocks if isinstance(b, _Block) and b.type == "tool_result"]
        if message.role == "assistant":
            _reply(message_list, blocks, tools)
        for result in results:
            message_list.result(result.tool_use_id, _parts(result.content, tools, in_result=True))
        for change in changes:
            tools.change(change)
        parts = [] if message.role == "assistant" else list(_parts(blocks, tools))
        if any(block.type == "tool_reference" for result in results for block in result.content):
            parts = _without_notes(message_list, parts)
        if any(parts) or not (results or changes or message.role == "assistant"):
            message_list.say(message.role, parts)


def _without_notes(message_list: MessageList, parts: list[Part]) -> list[Part]:
    """Pass the client's own note on a search on as a reminder."""
    notes = [part for part in parts if isinstance(part, str) and part.strip() == _TOOL_LOADED]
    if notes:
        message_list.say("system", notes)
    return [part for part in parts if part not in notes]


def _changes_in(block: _Block | Foreign) -> list[Any]:
    if isinstance(block, _Block):
        return []
    # A compaction keeps those of the messages that it has replaced.
    kept = block.get("tool_changes")
    return [block.model_dump()] if block.type in CHANGES else kept if isinstance(kept, list) else []


def _without_billing(text: str) -> str:
    return text.partition("\n")[2] if text.startswith(_BILLING_HEADER) else text


def _reply(message_list: MessageList, blocks: Blocks, tools: Tools) -> None:
    """The calls that Anthropic's servers ran are in here with their results."""
    if not blocks:
        message_list.answer([])
    for block in blocks:
        if isinstance(block, Foreign) and block.type.endswith("_tool_use"):
            message_list.call(block.string("id"), block.string("name"), block.get("input") or {})
        elif isinstance(block, Foreign) and block.type.endswith("_tool_result"):
            content = text_of(block.substance.get("content", ""))
            message_list.result(block.string("tool_use_id"), [content])
        elif isinstance(block, _Block) and block.type == "thinking":
            message_list.think(block.thinking or unseal(block.signature))
        elif isinstance(block, _Block) and block.type == "tool_use":
            message_list.call(block.id, block.name, block.input)
        else:
            message_list.answer(_parts([block], tools), separator="\n")
    message_list.end_reply()


def _parts(
    blocks: Iterable[_Block | Foreign], tools: Tools, *, in_result: bool = False
) -> Iterator[Part]:
    for block in blocks:
        if isinstance(block, Foreign) and block.type == "tool_reference":
            yield tools.reference(block.string("tool_name"))
        elif isinstance(block, Foreign):
            yield _foreign(block, in_result)
        elif block.type == "text":
            yield block.text
        elif block.type == "image":
            yield _image(block.source or _Source())
        elif block.type == "document":
            yield from _document(block.source or _Source(), tools)


def _image(source: _Source) -> Part:
    if not source.url and not source.data:
        return Unshown("an uploaded image")
    return conversation.image(source.url or f"data:{source.media_type};base64,{source.data}")


def _document(source: _Source, tools: Tools) -> Iterable[Part]:
    if source.type == "content":
        return _parts(source.content, tools)
    return [source.data if source.type == "text" else Unshown("a document that is not plain text")]


def _foreign(block: Foreign, in_result: bool) -> Part:
    if block.type == "compaction":
        return block.string("content") or Unshown(block.label)
    if block.type == "search_result" and isinstance(passages := block.get("content"), list):
        texts = (p.get("text", "") if isinstance(p, dict) else p for p in passages)
        return "\n".join([block.string("title"), block.string("source"), *map(text_of, texts)])
    return block.as_text if in_result else block.as_part
