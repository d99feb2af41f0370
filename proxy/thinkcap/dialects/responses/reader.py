"""A Responses request, as a chat."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from thinkcap.core.request import Request
from thinkcap.core.values import Lower
from thinkcap.dialects import conversation
from thinkcap.dialects.choices import Format
from thinkcap.dialects.conversation import ToolChoice
from thinkcap.dialects.dialect import Order, choices_of
from thinkcap.dialects.message_list import MessageList
from thinkcap.dialects.responses.items import Item, transcribe
from thinkcap.dialects.responses.tools import Tool, Tools
from thinkcap.dialects.responses.writer import ResponseWriter, ToolName
from thinkcap.dialects.sampling import read_sampling
from thinkcap.dialects.telemetry import Watchable
from thinkcap.dialects.thinking import read_thinking
from thinkcap.dialects.wire import FAIL_FAST, MaxTokens, Stops, Wire, invalid, validate
from thinkcap.model.prompt.history import with_one_system_message
from thinkcap_backends.leg import Json


class _NamedChoice(Wire):
    type: Literal["function", "custom"]
    name: str


class _Reference(Wire):
    type: str = "function"
    name: str = ""
    namespace: str | None = None


class _AllowedChoice(Wire):
    type: Literal["allowed_tools"]
    mode: Annotated[ToolChoice, Lower] = "auto"
    tools: Annotated[list[_Reference], FAIL_FAST]


class _Text(Wire):
    format: Format = Format()


def _as_items(given: Any) -> Any:
    return [{"content": given}] if isinstance(given, str) else given


class _Body(Watchable):
    model: str | None = None
    instructions: str = ""
    input: Annotated[list[Item], Field(min_length=1, fail_fast=True), BeforeValidator(_as_items)]
    tools: list[Tool] = Field(default_factory=list, fail_fast=True)
    tool_choice: Annotated[ToolChoice, Lower] | _NamedChoice | _AllowedChoice = "auto"
    parallel_tool_calls: bool = True
    max_output_tokens: MaxTokens = None
    text: _Text = _Text()
    stop: Stops = ()
    include: list[str] = Field(default_factory=list, fail_fast=True)
    extra_params: Json = Field(default_factory=dict)
    # These are named so that they do not go on to the engine.
    store: bool = True
    background: bool = False
    previous_response_id: str | None = None

    @property
    def choice(self) -> tuple[ToolChoice, str | None]:
        """The kind of choice, and the one tool that it names."""
        if isinstance(given := self.tool_choice, _NamedChoice):
            return "required", given.name
        return given.mode if isinstance(given, _AllowedChoice) else given, None


def read(raw: Json) -> Order:
    """`input` has to hold the whole history by now. `stored.py` sees to that."""
    if raw.get("conversation"):
        raise invalid("conversation", "there are none here: use previous_response_id")
    body = validate(_Body, raw)
    # The body's own fields do nothing inside `extra_params`, so they must not be echoed either.
    raw = {k: v for k, v in body.extra_params.items() if k not in _Body.model_fields} | raw
    thinking, variables = read_thinking(raw)
    message_list = MessageList("input")
    offer = Tools(body.tools, message_list)
    transcribe(message_list, body.instructions, body.input, offer)
    messages, tools = with_one_system_message(message_list.finish()), list(offer.defined.values())
    choice, named = body.choice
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
        strict_tools=frozenset(offer.strict),
        unlisted_tools=conversation.unlisted(tools, offer.found_later),
        schema=body.text.format.wanted,
        strict=body.text.format.is_strict,
        variables=variables,
        sampling=read_sampling(raw, _Body.model_fields),
        needs_native=conversation.media_in(messages),
        warnings=message_list.warnings,
        reports=body.reports,
    )
    if isinstance(body.tool_choice, _AllowedChoice):
        own = (tool for tool in body.tool_choice.tools if tool.type in ("function", "custom"))
        request = conversation.allowing(request, (ToolName(t.name, t.namespace).flat for t in own))
    return Order(choices_of(request, 1), ResponseWriter(raw, offer.defined), body.stream)
