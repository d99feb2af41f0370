"""A Responses request, as a chat."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from thinkcap.core.request import Request
from thinkcap.core.values import Lower
from thinkcap.dialects import conversation
from thinkcap.dialects.choices import Format
from thinkcap.dialects.conversation import ToolChoice
from thinkcap.dialects.dialect import Order
from thinkcap.dialects.responses.writer import ResponseWriter, ToolName
from thinkcap.dialects.sampling import read_sampling
from thinkcap.dialects.thinking import read_thinking
from thinkcap.dialects.wire import MaxTokens, Stops, TextAsParts, Wire, invalid, validate
from thinkcap_backends.leg import Json

_NEEDS_STORAGE = ("previous_response_id", "conversation", "background")
_FREE_TEXT = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}


class _Part(Wire):
    type: Literal[
        "text",
        "input_text",
        "output_text",
        "reasoning_text",
        "summary_text",
        "refusal",
        "input_image",
    ]
    text: str = ""
    refusal: str = ""
    image_url: str = ""

    @property
    def value(self) -> str | Json:
        is_image = self.type == "input_image"
        return conversation.image(self.image_url) if is_image else self.text or self.refusal


Parts = Annotated[list[_Part], TextAsParts, Field(default_factory=list)]


class _Item(Wire):
    type: Literal[
        "message",
        "reasoning",
        "function_call",
        "function_call_output",
        "custom_tool_call",
        "custom_tool_call_output",
    ] = "message"
    role: Annotated[Literal["system", "developer", "user", "assistant"], Lower] = "user"
    content: Parts
    summary: Parts
    output: Parts
    call_id: str = ""
    name: str = ""
    namespace: str | None = None
    arguments: str | Json = "{}"
    input: str = ""


class _Tool(Wire):
    type: str = "function"
    name: str = ""
    description: str = ""
    parameters: Json | None = None
    format: Json = Field(default_factory=dict)
    tools: list["_Tool"] = Field(default_factory=list)


class _NamedChoice(Wire):
    type: Literal["function", "custom"]
    name: str


class _Text(Wire):
    format: Format = Format()


def _as_items(given: Any) -> Any:
    return [{"content": given}] if isinstance(given, str) else given


class _Body(Wire):
    model: str | None = None
    stream: bool = False
    instructions: str = ""
    input: Annotated[list[_Item], Field(min_length=1), BeforeValidator(_as_items)]
    tools: list[_Tool] = Field(default_factory=list)
    tool_choice: Annotated[ToolChoice, Lower] | _NamedChoice = "auto"
    parallel_tool_calls: bool = True
    max_output_tokens: MaxTokens = None
    text: _Text = _Text()
    stop: Stops = ()
    extra_params: Json = Field(default_factory=dict)


def read(raw: Json) -> Order:
    for name in filter(raw.get, _NEEDS_STORAGE):
        raise invalid(name, "thinkcap stores nothing, so send the whole conversation as input")
    body = validate(_Body, raw)
    raw = body.extra_params | raw
    thinking, variables = read_thinking(raw)
    messages = _messages(body)
    offered = dict(_tools(body.tools))
    tools = list(offered.values())
    named = body.tool_choice.name if isinstance(body.tool_choice, _NamedChoice) else None
    choice: ToolChoice = (
        "required" if isinstance(body.tool_choice, _NamedChoice) else body.tool_choice
    )
    conversation.check_choice(tools, choice, named)
    request = Request(
        messages,
        model=body.model,
        thinking=thinking,
        max_tokens=body.max_output_tokens,
        stop=body.stop,
        tools=tools,
        tool_choice=choice,
        tool_name=named,
        parallel_calls=body.parallel_tool_calls,
        schema=body.text.format.wanted,
        variables=variables,
        sampling=read_sampling(raw, _Body.model_fields),
        needs_native=conversation.media_in(messages),
    )
    return Order([request], ResponseWriter(raw, offered), body.stream)


def _tools(tools: list[_Tool], namespace: str | None = None) -> Iterator[tuple[ToolName, Json]]:
    """Hosted tools, such as web search, are left out: nothing here could run them."""
    for tool in tools:
        name = ToolName(tool.name, namespace, custom=tool.type == "custom")
        if tool.type in ("function", "custom") and not tool.name:
            raise invalid("tools", "a tool has no name")
        if tool.type == "function":
            yield name, conversation.tool(name.flat, tool.description, tool.parameters)
        elif tool.type == "custom":
            description = f"{tool.description}\n{tool.format.get('definition', '')}".strip()
            yield name, conversation.tool(name.flat, description, _FREE_TEXT)
        elif tool.type == "namespace":
            yield from _tools(tool.tools, tool.name)


def _messages(body: _Body) -> list[Json]:
    messages: list[Json] = []
    if body.instructions:
        messages.append({"role": "system", "content": body.instructions})
    for item in body.input:
        parts = item.content or item.summary or item.output
        content = conversation.content_of(part.value for part in parts)
        if item.type.endswith("_output"):
            messages.append({"role": "tool", "tool_call_id": item.call_id, "content": content})
        elif item.type == "message" and item.role != "assistant":
            messages.append({"role": item.role, "content": content})
        else:  # the items of one response make one message
            if not messages or messages[-1]["role"] != "assistant":
                messages.append({"role": "assistant", "content": ""})
            _extend(messages[-1], item, "".join(part.text or part.refusal for part in parts))
    return conversation.with_one_system_message(messages)


def _extend(message: Json, item: _Item, text: str) -> None:
    if item.type == "message":
        message["content"] += text
    elif item.type == "reasoning":
        message["reasoning_content"] = message.get("reasoning_content", "") + text
    else:
        arguments = item.arguments if item.type == "function_call" else {"input": item.input}
        call = conversation.call(item.call_id, ToolName(item.name, item.namespace).flat, arguments)
        message.setdefault("tool_calls", []).append(call)
