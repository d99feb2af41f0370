"""OpenAI's chat completions."""

from typing import Annotated, Any, Literal

from pydantic import Field

from thinkcap.core.request import Request
from thinkcap.core.values import Count, Lower
from thinkcap.dialects import conversation
from thinkcap.dialects.chat_history import Message, transcribe
from thinkcap.dialects.chat_writer import ChatWriter
from thinkcap.dialects.choices import ChoicesBody
from thinkcap.dialects.conversation import ToolChoice
from thinkcap.dialects.dialect import Order, choices_of
from thinkcap.dialects.sampling import read_sampling
from thinkcap.dialects.thinking import read_thinking
from thinkcap.dialects.wire import FAIL_FAST, Wire, invalid, validate
from thinkcap_backends.leg import Json

# llama-server's options that only its own chat route can honour, with their harmless values.
_NATIVE_ONLY: dict[str, tuple[Any, ...]] = {
    "reasoning_format": ("auto", "deepseek"),
    "t_max_predict_ms": (0, -1),
    "n_indent": (0,),
    "grammar_lazy": (False,),
}


class _Function(Wire):
    name: str = Field(min_length=1)
    description: str | None = None
    parameters: Json | None = None
    strict: bool = False


class _Tool(Wire):
    type: Literal["function"] = "function"
    function: _Function


class _Allowed(Wire):
    mode: Annotated[ToolChoice, Lower] = "auto"
    tools: Annotated[list[_Tool], FAIL_FAST]


class _AllowedChoice(Wire):
    type: Literal["allowed_tools"]
    allowed_tools: _Allowed


class _Body(ChoicesBody):
    messages: list[Message] = Field(min_length=1, fail_fast=True)
    tools: list[_Tool] = Field(default_factory=list, fail_fast=True)
    tool_choice: Annotated[ToolChoice, Lower] | _Tool | _AllowedChoice = "auto"
    parallel_tool_calls: bool = True
    logprobs: bool = False
    top_logprobs: Annotated[Count, Field(le=100)] | None = None
    continue_final_message: bool | Literal["content", "reasoning_content"] = False
    add_generation_prompt: bool | None = None

    @property
    def choice(self) -> tuple[ToolChoice, str | None]:
        """The kind of choice, and the one tool that it names."""
        if isinstance(given := self.tool_choice, _Tool):
            return "required", given.function.name
        return given.allowed_tools.mode if isinstance(given, _AllowedChoice) else given, None

    @property
    def continues(self) -> Literal["auto", "content", "reasoning_content"] | None:
        part, last = self.continue_final_message, self.messages[-1]
        if part is False:
            return None
        if self.add_generation_prompt:
            raise invalid("continue_final_message", "it excludes add_generation_prompt")
        if last.role != "assistant" or last.tool_calls:
            problem = "the last message has to be the assistant's, and without calls"
            raise invalid("continue_final_message", problem)
        return "auto" if part is True else part


def read(raw: Json) -> Order:
    body = validate(_Body, raw)
    thinking, variables = read_thinking(raw)
    message_list = transcribe(body.messages)
    messages = message_list.finish()
    functions = (tool.function for tool in body.tools)
    tools = [conversation.tool(f.name, f.description, f.parameters) for f in functions]
    choice, named = body.choice
    conversation.check_choice(tools, choice, named)
    if body.grammar and tools and choice != "none":
        raise invalid("grammar", "it cannot be combined with tools")
    if raw.get("functions"):
        raise invalid("functions", "send them as tools")
    if body.top_logprobs and not body.logprobs:
        raise invalid("top_logprobs", "it needs logprobs: true")

    sampling = read_sampling(raw, _Body.model_fields)
    alternatives = 20 if body.top_logprobs is None else body.top_logprobs
    if body.logprobs:
        sampling["n_probs"] = max(alternatives, 1)  # With 0, engines give no figure at all.
    options = [n for n, harmless in _NATIVE_ONLY.items() if raw.get(n) not in (None, *harmless)]
    if body.add_generation_prompt is False and messages[-1]["role"] != "assistant":
        sampling["add_generation_prompt"] = False
        options.append("add_generation_prompt: false")
    request = Request(
        messages,
        model=body.model,
        thinking=thinking,
        max_tokens=body.most_tokens,
        stop=body.stop,
        tools=tools,
        tool_choice=choice,
        tool_name=named,
        parallel_calls=body.parallel_tool_calls,
        strict_tools=frozenset(t.function.name for t in body.tools if t.function.strict),
        schema=body.answer_schema,
        strict=body.response_format.is_strict,
        grammar=body.grammar or None,
        variables=variables,
        sampling=sampling,
        needs_native=options[0] if options else conversation.media_in(messages),
        warnings=message_list.warnings,
        continues=body.continues,
        reports=body.reports,
    )
    if isinstance(body.tool_choice, _AllowedChoice):
        allowed = body.tool_choice.allowed_tools.tools
        request = conversation.allowing(request, (tool.function.name for tool in allowed))
    return Order(
        choices_of(request, body.n),
        ChatWriter(body, alternatives if body.logprobs else None),
        body.stream,
    )
