"""The server's own chat route, for what token ids cannot carry."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass

from thinkcap_backends.chat_route import HandedOn
from thinkcap_backends.conversation import Conversation
from thinkcap_backends.engines.paged.engine import PagedEngine
from thinkcap_backends.leg import Json, Leg
from thinkcap_backends.sampling import alternatives

_SWITCHES = ("continue_final_message", "add_generation_prompt", "ignore_eos")


@dataclass(frozen=True)
class PagedChat:
    """Writes a handed-on request in the fields that vLLM and SGLang share."""

    engine: PagedEngine
    can_cut = False

    async def stream(self, request: HandedOn, room: int) -> AsyncGenerator[list[Json], None]:
        engine = self.engine
        body = self._body(request) | engine.chat_fields(request)
        async with engine.slots.take():
            with engine.routes.take(Conversation.of("", request.messages)) as route:
                async with aclosing(
                    engine.events("/v1/chat/completions", body, route, room)
                ) as own:
                    async for chunks in own:
                        yield list(map(_as_llama_cpp_has_it, chunks))

    async def cut(self, stream_id: str) -> bool:
        return False

    def _body(self, request: HandedOn) -> Json:
        engine, given = self.engine, request.sampling
        body = {
            **engine.own_fields_of(given),
            **engine.sampling_of(Leg((), 0, sampling=given)),
            **{name: bool(given[name]) for name in _SWITCHES if name in given},
            "messages": list(map(_with_both_names, request.messages)),
            "chat_template_kwargs": request.variables,
            "stop": request.stop,
            "stream_options": {"include_usage": True},
        }
        # Only the server knows how many tokens the media take, and so what is left of the context.
        if not request.fills_context:
            body["max_tokens"] = request.max_tokens
        if count := alternatives(given):
            body |= {"logprobs": True, "top_logprobs": count}
        if request.tools:
            body |= {"tools": request.tools, "tool_choice": request.tool_choice}
            body["parallel_tool_calls"] = request.parallel_calls
        if request.schema is not None:
            named = {"name": "answer", "schema": request.schema}
            body["response_format"] = {"type": "json_schema", "json_schema": named}
        return body


def _with_both_names(message: Json) -> Json:
    """vLLM drops `reasoning_content`, and SGLang knows no other name."""
    thought = message.get("reasoning_content")
    return message | {"reasoning": thought} if thought else message


def _as_llama_cpp_has_it(chunk: Json) -> Json:
    for choice in chunk.get("choices", ()):
        if choice.get("finish_reason") == "abort":  # The reply is not whole, so it has not ended.
            choice["finish_reason"] = None
        delta = choice["delta"]
        delta["reasoning_content"] = delta.get("reasoning") or delta.get("reasoning_content")
        for call in delta.get("tool_calls") or ():
            call["function"] = {k: v for k, v in call["function"].items() if v is not None}
    return chunk
