"""A Messages request, as a chat."""

from dataclasses import replace
from typing import Annotated, Literal

from pydantic import Field

from thinkcap.core.request import Request
from thinkcap.core.values import Limit, Lower
from thinkcap.dialects import conversation
from thinkcap.dialects.choices import Format
from thinkcap.dialects.conversation import ToolChoice
from thinkcap.dialects.dialect import Order, choices_of
from thinkcap.dialects.message_list import MessageList
from thinkcap.dialects.messages.blocks import Blocks, Message, transcribe
from thinkcap.dialects.messages.tools import Tool, Tools
from thinkcap.dialects.messages.writer import MessageWriter
from thinkcap.dialects.sampling import read_sampling
from thinkcap.dialects.thinking import read_thinking
from thinkcap.dialects.wire import Stops, Wire, validate
from thinkcap.model.prompt.history import with_one_system_message
from thinkcap_backends.leg import Json

_CHOICES: dict[str, ToolChoice] = {
    "auto": "auto",
    "none": "none",
    "any": "required",
    "tool": "required",
}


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
    messages: list[Message] = Field(min_length=1, fail_fast=True)
    max_tokens: Limit = None
    stop_sequences: Stops = ()
    tools: list[Tool] = Field(default_factory=list, fail_fast=True)
    tool_choice: _Choice = _Choice()
    output_config: _Output = _Output()
    output_format: Format = Format()
    extra_params: Json = Field(default_factory=dict)


def read(raw: Json) -> Order:
    body = validate(_Body, raw)
    raw = body.extra_params | raw
    thinking, variables = read_thinking(raw, only_if_asked=True)
    message_list = MessageList("messages")
    offer = Tools(body.tools, message_list)
    transcribe(message_list, body.system, body.messages, offer)
    messages, tools = with_one_system_message(message_list.finish()), list(offer.defined.values())
    choice = _CHOICES[body.tool_choice.type]
    named = body.tool_choice.name if body.tool_choice.type == "tool" else None
    on_offer = [tool for name, tool in offer.defined.items() if name not in offer.withdrawn]
    conversation.check_choice(on_offer, choice, named)
    answer_format = body.output_config.format or body.output_format
    # The writer leaves the text out, since it needs the thought for the signature.
    omits, thinking = thinking.hidden, replace(thinking, hidden=False)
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
        strict_tools=frozenset(offer.strict),
        unlisted_tools=conversation.unlisted(tools, offer.deferred),
        schema=answer_format.wanted,
        strict=answer_format.is_strict,
        variables=variables,
        sampling=read_sampling(raw, _Body.model_fields),
        needs_native=conversation.media_in(messages),
        warnings=message_list.warnings,
    )
    if offer.withdrawn:
        request = conversation.allowing(request, offer.defined.keys() - offer.withdrawn)
    return Order(choices_of(request, 1), MessageWriter(omits_thinking=omits), body.stream)
