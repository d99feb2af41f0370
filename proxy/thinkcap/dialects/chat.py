"""OpenAI's chat completions."""

from collections import Counter
from typing import Annotated, Any, Literal

import orjson
from pydantic import ConfigDict, Field

from thinkcap.core.events import Answer, CallArguments, CallStart, Event, Logprobs, Outcome, Thought
from thinkcap.core.request import Request
from thinkcap.core.values import Count, Lower
from thinkcap.dialects import conversation
from thinkcap.dialects.choices import ChoicesBody, ChoicesWriter
from thinkcap.dialects.conversation import ToolChoice
from thinkcap.dialects.dialect import Order, choices_of
from thinkcap.dialects.reply import Reply
from thinkcap.dialects.sampling import read_sampling
from thinkcap.dialects.thinking import read_thinking
from thinkcap.dialects.wire import TextAsParts, Wire, invalid, validate
from thinkcap_backends.leg import Json

# llama-server's options that only its own chat route can honour, with their harmless values.
_NATIVE_ONLY: dict[str, tuple[Any, ...]] = {
    "reasoning_format": ("auto", "deepseek"),
    "t_max_predict_ms": (0, -1),
    "n_indent": (0,),
    "grammar_lazy": (False,),
}


class _Part(Wire):
    model_config = ConfigDict(extra="allow")

    type: Literal["text", "refusal", "image_url", "input_audio", "input_video", "video_url"]
    text: str | None = None
    refusal: str | None = None

    @property
    def value(self) -> str | Json:
        if self.type in ("text", "refusal"):
            return self.text or self.refusal or ""
        return self.model_dump(exclude_none=True)


class _CalledFunction(Wire):
    name: str
    arguments: str | Json = "{}"


class _Call(Wire):
    id: str = ""
    function: _CalledFunction


class _Message(Wire):
    role: Annotated[Literal["system", "developer", "user", "assistant", "tool"], Lower]
    content: Annotated[list[_Part], TextAsParts] = Field(default_factory=list)
    reasoning_content: str = ""
    reasoning: str = ""
    tool_calls: list[_Call] = Field(default_factory=list)
    tool_call_id: str = ""
    name: str = ""

    def translate(self) -> Json:
        optional = {
            "reasoning_content": self.reasoning_content or self.reasoning,
            "tool_calls": [
                conversation.call(call.id, call.function.name, call.function.arguments)
                for call in self.tool_calls
            ],
            "tool_call_id": self.tool_call_id,
            "name": self.name,
        }
        content = conversation.content_of(part.value for part in self.content)
        return {"role": self.role, "content": content} | {k: v for k, v in optional.items() if v}


class _Function(Wire):
    name: str = Field(min_length=1)
    description: str | None = None
    parameters: Json | None = None


class _Tool(Wire):
    type: Literal["function"] = "function"
    function: _Function


class _Body(ChoicesBody):
    messages: list[_Message] = Field(min_length=1)
    tools: list[_Tool] = Field(default_factory=list)
    tool_choice: Annotated[ToolChoice, Lower] | _Tool = "auto"
    parallel_tool_calls: bool = True
    logprobs: bool = False
    top_logprobs: Annotated[Count, Field(le=100)] | None = None


def read(raw: Json) -> Order:
    body = validate(_Body, raw)
    thinking, variables = read_thinking(raw)
    messages = [message.translate() for message in body.messages]
    functions = (tool.function for tool in body.tools)
    tools = [conversation.tool(f.name, f.description, f.parameters) for f in functions]
    named = body.tool_choice.function.name if isinstance(body.tool_choice, _Tool) else None
    choice: ToolChoice = "required" if isinstance(body.tool_choice, _Tool) else body.tool_choice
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
        sampling["n_probs"] = max(alternatives, 1)  # with none, engines give no figure at all
    options = (n for n, harmless in _NATIVE_ONLY.items() if raw.get(n) not in (None, *harmless))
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
        schema=body.answer_schema,
        grammar=body.grammar or None,
        variables=variables,
        sampling=sampling,
        needs_native=conversation.media_in(messages) or next(options, None),
    )
    return Order(choices_of(request, body.n), _ChatWriter(body, alternatives), body.stream)


class _ChatWriter(ChoicesWriter):
    id_prefix = "chatcmpl-"
    whole_object = "chat.completion"
    chunk_object = "chat.completion.chunk"

    def __init__(self, body: _Body, alternatives: int) -> None:
        super().__init__(body)
        self._alternatives = alternatives
        self._calls: Counter[int] = Counter()
        self._text_frames: dict[tuple[int, type], tuple[bytes, bytes]] = {}

    def choice(self, index: int, events: list[Event]) -> Json:
        reply = Reply(events)
        message: Json = {"role": "assistant", "content": reply.text("answer")}
        if thought := reply.text("thought"):
            message["reasoning_content"] = thought
        if calls := [block for block in reply.whole_blocks if block.kind == "call"]:
            message["tool_calls"] = [conversation.call(c.call_id, c.name, c.text) for c in calls]
        logprobs = self._logprobs(reply.logprobs) if reply.logprobs else None
        return {"message": message, "logprobs": logprobs}

    def begin(self) -> bytes:
        delta = {"role": "assistant", "content": None}
        return b"".join(self.chunk(index, {"delta": delta}) for index in range(self.count))

    def write(self, choice: int, events: list[Event]) -> bytes:
        return b"".join([self._chunk_for(choice, event) for event in events])

    def _chunk_for(self, index: int, event: Event) -> bytes:
        if isinstance(event, Thought | Answer):
            before, after = self._text_frames.get((index, type(event))) or self._frame(index, event)
            return before + orjson.dumps(event.text) + after
        match event:
            case CallStart(call_id, name):
                function = {"name": name, "arguments": ""}
                call = {"id": call_id, "type": "function", "function": function}
                delta: Json = {"tool_calls": [{"index": self._calls[index], **call}]}
                self._calls[index] += 1
            case CallArguments(text):
                more = {"index": self._calls[index] - 1, "function": {"arguments": text}}
                delta = {"tool_calls": [more]}
            case Logprobs(entries):
                return self.chunk(index, {"delta": {}, "logprobs": self._logprobs(entries)})
            case Outcome():
                return self.chunk(index, {"delta": {}}, event)
            case _:
                return b""
        return self.chunk(index, {"delta": delta})

    def _frame(self, index: int, event: Thought | Answer) -> tuple[bytes, bytes]:
        """All of a text's chunk but the text, which is the same for each token."""
        field = "reasoning_content" if isinstance(event, Thought) else "content"
        before, _, after = self.chunk(index, {"delta": {field: ""}}).rpartition(b'""')
        self._text_frames[index, type(event)] = before, after
        return before, after

    def _logprobs(self, entries: list[Json]) -> Json:
        if not self._alternatives:
            entries = [entry | {"top_logprobs": []} for entry in entries]
        return {"content": entries}
