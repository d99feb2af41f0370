"""A Messages request, as a chat."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import Field

from thinkcap.core.request import Request
from thinkcap.core.values import Lower
from thinkcap.dialects import conversation
from thinkcap.dialects.choices import Format
from thinkcap.dialects.conversation import ToolChoice
from thinkcap.dialects.dialect import Order
from thinkcap.dialects.messages.writer import MessageWriter
from thinkcap.dialects.sampling import read_sampling
from thinkcap.dialects.thinking import read_thinking
from thinkcap.dialects.wire import MaxTokens, Stops, TextAsParts, Wire, invalid, validate
from thinkcap_backends.leg import Json

# Claude Code opens its system prompt with this, and changes it each time, which spoils any cache.
_BILLING_HEADER = "x-anthropic-billing-header:"
_CHOICES: dict[str, ToolChoice] = {
    "auto": "auto",
    "none": "none",
    "any": "required",
    "tool": "required",
}


class _Source(Wire):
    type: str = ""
    media_type: str = ""
    data: str = ""
    url: str = ""


class _Block(Wire):
    type: Literal[
        "text",
        "image",
        "document",
        "thinking",
        "redacted_thinking",
        "tool_use",
        "tool_result",
        "tool_reference",
    ]
    text: str = ""
    thinking: str = ""
    source: _Source = _Source()
    id: str = ""
    name: str = ""
    tool_name: str = ""
    input: Any = Field(default_factory=dict)
    tool_use_id: str = ""
    content: Annotated[list["_Block"], TextAsParts] = Field(default_factory=list)


Blocks = Annotated[list[_Block], TextAsParts]


class _Message(Wire):
    role: Annotated[Literal["user", "assistant", "system"], Lower]
    content: Blocks


class _Tool(Wire):
    name: str = Field(min_length=1)
    description: str = ""
    input_schema: Json | None = None
    type: str = "custom"


class _Choice(Wire):
    type: Annotated[Literal["auto", "none", "any", "tool"], Lower] = "auto"
    name: str = ""
    disable_parallel_tool_use: bool = False


class _Output(Wire):
    format: Format | None = None


class _Body(Wire):
    model: str | None = None
    stream: bool = False
    system: Blocks = Field(default_factory=list)
    messages: list[_Message] = Field(min_length=1)
    max_tokens: MaxTokens = None
    stop_sequences: Stops = ()
    tools: list[_Tool] = Field(default_factory=list)
    tool_choice: _Choice = _Choice()
    output_config: _Output = _Output()
    output_format: Format = Format()
    extra_params: Json = Field(default_factory=dict)


def read(raw: Json) -> Order:
    body = validate(_Body, raw)
    raw = body.extra_params | raw
    thinking, variables = read_thinking(raw)
    system = "\n".join(_without_billing(block.text) for block in body.system).strip()
    messages = conversation.with_one_system_message(
        [
            *([{"role": "system", "content": system}] if system else []),
            *(translated for message in body.messages for translated in _translate(message)),
        ]
    )
    # A tool of any other type is one that Anthropic's servers define, and has no schema.
    own = (tool for tool in body.tools if tool.type == "custom" or tool.input_schema)
    tools = [conversation.tool(tool.name, tool.description, tool.input_schema) for tool in own]
    choice = _CHOICES[body.tool_choice.type]
    named = body.tool_choice.name if body.tool_choice.type == "tool" else None
    conversation.check_choice(tools, choice, named)
    request = Request(
        messages,
        model=body.model,
        thinking=thinking,
        max_tokens=body.max_tokens,
        stop=body.stop_sequences,
        tools=tools,
        tool_choice=choice,
        tool_name=named,
        parallel_calls=not body.tool_choice.disable_parallel_tool_use,
        schema=(body.output_config.format or body.output_format).wanted,
        variables=variables,
        sampling=read_sampling(raw, _Body.model_fields),
        needs_native=conversation.media_in(messages),
    )
    return Order([request], MessageWriter(), body.stream)


def _without_billing(text: str) -> str:
    return text.partition("\n")[2] if text.startswith(_BILLING_HEADER) else text


def _translate(message: _Message) -> Iterator[Json]:
    results = [block for block in message.content if block.type == "tool_result"]
    for result in results:
        content = conversation.content_of(_parts(result.content))
        yield {"role": "tool", "tool_call_id": result.tool_use_id, "content": content}
    translated: Json = {
        "role": message.role,
        "content": conversation.content_of(_parts(message.content)),
    }
    if thought := "".join(block.thinking for block in message.content):
        translated["reasoning_content"] = thought
    if calls := [block for block in message.content if block.type == "tool_use"]:
        translated["tool_calls"] = [conversation.call(c.id, c.name, c.input) for c in calls]
    if translated["content"] or not results:
        yield translated


def _parts(blocks: list[_Block]) -> Iterator[str | Json]:
    for block in blocks:
        source = block.source
        if block.type in ("text", "tool_reference"):
            yield block.text or block.tool_name
        elif block.type == "image":
            yield conversation.image(source.url or f"data:{source.media_type};base64,{source.data}")
        elif block.type == "document":
            if source.type != "text":
                raise invalid("messages", "a document has to be plain text")
            yield source.data
