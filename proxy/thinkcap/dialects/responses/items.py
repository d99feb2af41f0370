"""The items of a Responses history. Those of one response make one assistant's message."""

from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Literal, get_args

from pydantic import BeforeValidator, Field, Tag

from thinkcap.core.values import Lower
from thinkcap.dialects import conversation
from thinkcap.dialects.foreign import Foreign, by_type, file_part, text_of
from thinkcap.dialects.message_list import MessageList, Part, Unshown
from thinkcap.dialects.responses.tools import Tools
from thinkcap.dialects.responses.writer import ToolName
from thinkcap.dialects.sealed import unseal
from thinkcap.dialects.wire import FAIL_FAST, TextAsParts, Wire, invalid

_RESULT_MEMBERS = ("output", "outputs", "result", "results", "error")
_WITHOUT_TEXT = (
    *("compaction", "compaction_trigger", "configuration_update", "reasoning_deadline"),
    *("image_generation_call", "mcp_list_tools", "mcp_approval_request", "mcp_approval_response"),
)
_NOT_STORED = "is not stored or has expired: set store to false and send the item itself"

_PartKind = Literal[
    "text", "input_text", "output_text", "reasoning_text", "summary_text", "refusal", "input_image"
]
_ItemKind = Literal[
    "message",
    "reasoning",
    "function_call",
    "function_call_output",
    "custom_tool_call",
    "custom_tool_call_output",
]


class _Part(Wire):
    type: _PartKind
    text: str = ""
    refusal: str = ""
    image_url: str = ""


_AnyPart = Annotated[
    Annotated[_Part, Tag("Known")] | Annotated[Foreign, Tag("Foreign")],
    by_type(get_args(_PartKind)),
]
_Parts = Annotated[list[_AnyPart], FAIL_FAST, TextAsParts, Field(default_factory=list)]


class _Item(Wire):
    type: _ItemKind = "message"
    role: Annotated[Literal["system", "developer", "user", "assistant"], Lower] = "user"
    content: _Parts
    summary: _Parts
    output: _Parts
    encrypted_content: str = ""
    call_id: str = ""
    name: str = ""
    namespace: str | None = None
    arguments: Any = "{}"
    input: str = ""


def _with_its_type(item: Any) -> Any:
    """A reference may leave its type out, as a message may."""
    bare = isinstance(item, dict) and "id" in item and item.keys() <= {"id", "type"}
    return item | {"type": item.get("type") or "item_reference"} if bare else item


Item = Annotated[
    Annotated[_Item, Tag("Known")] | Annotated[Foreign, Tag("Foreign")],
    by_type(get_args(_ItemKind)),
    BeforeValidator(_with_its_type),
]


def transcribe(
    message_list: MessageList, instructions: str, items: list[Item], tools: Tools
) -> None:
    if instructions:
        message_list.say("system", [instructions])
    answered = {_call_id(i) for i in items if isinstance(i, Foreign) and i.type.endswith("_output")}
    for item in items:
        if isinstance(item, _Item):
            _add(message_list, item)
        elif item.type == "item_reference":  # Those that are stored have been replaced by now.
            raise invalid("input", f"the item {item.string('id')[:80]!r} {_NOT_STORED}")
        elif item.type == "tool_search_output":
            message_list.result(_call_id(item), tools.bring(item) or ["No tool was found."])
        elif item.type == "additional_tools":
            if introductions := tools.bring(item):
                message_list.say("system", introductions)
        elif not _add_foreign(message_list, item, answered):
            if item is items[-1]:
                raise invalid("input", f"there is no such thing as {item.label}")
            message_list.leave_out(item.label)


def _add(message_list: MessageList, item: _Item) -> None:
    if item.type.endswith("_output"):
        message_list.result(item.call_id, _parts(item.output or item.content, in_result=True))
    elif item.type == "reasoning":
        # A summary comes last, because another provider's is not the whole thought.
        thought = _text(item.content) or unseal(item.encrypted_content) or _text(item.summary)
        message_list.think(thought)
        if item.encrypted_content and not thought:
            message_list.leave_out("another provider's encrypted thinking")
    elif item.type != "message":
        arguments = item.arguments if item.type == "function_call" else {"input": item.input}
        message_list.call(item.call_id, ToolName(item.name, item.namespace).flat, arguments)
    elif item.role == "assistant":
        message_list.answer(_parts(item.content))
    else:
        message_list.say(item.role, _parts(item.content))


def _add_foreign(message_list: MessageList, item: Foreign, answered: set[str]) -> bool:
    """Shows the work of any other tool as a call and a result. False if the item is unknown."""
    if item.type in _WITHOUT_TEXT:
        message_list.leave_out(item.label)
    elif item.type == "current_time_reminder":
        message_list.say("system", [f"The time is {item.string('current_time')}."])
    elif item.type.endswith("_output"):
        message_list.result(_call_id(item), [_outcome(item)])
    elif item.type.endswith("_call") or item.type == "program":
        asked = {key: value for key, value in item.substance.items() if key not in _RESULT_MEMBERS}
        name = item.string("name") or item.type.removesuffix("_call")
        message_list.call(_call_id(item), name, asked.get("arguments") or asked)
        if _call_id(item) not in answered:  # A hosted tool's item holds its own result.
            message_list.result(_call_id(item), [_outcome(item)])
    else:
        return False
    return True


def _call_id(item: Foreign) -> str:
    # A search that the server ran has no call id, and its output has another id than the call.
    shared_by_both = "search" if item.type.startswith("tool_search") else item.string("id")
    return item.string("call_id") or shared_by_both


def _outcome(item: Foreign) -> str:
    members = item.substance
    found = next(filter(None, map(members.get, _RESULT_MEMBERS)), None)
    return text_of(found or item.string("status") or "completed")


def _text(parts: Iterable[_Part | Foreign]) -> str:
    return "".join(part for part in _parts(parts) if isinstance(part, str))


def _parts(parts: Iterable[_Part | Foreign], *, in_result: bool = False) -> Iterator[Part]:
    for part in parts:
        if isinstance(part, _Part) and part.type == "input_image":
            url = part.image_url
            yield conversation.image(url) if url else Unshown("an uploaded image")
        elif isinstance(part, _Part):
            yield part.text or part.refusal
        elif part.type == "input_file":
            yield file_part(part.get("file_data"))
        else:
            yield part.as_text if in_result and not part.type.startswith("input_") else part.as_part
