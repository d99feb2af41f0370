"""llama-server's own chat route, with its own budget."""

from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass

from thinkcap_backends.chat_route import HandedOn
from thinkcap_backends.engines.llama_server.client import Client
from thinkcap_backends.leg import Json


@dataclass(frozen=True)
class NativeRoute:
    """Writes a handed-on request in llama-server's fields."""

    client: Client
    send: Callable[[Json, int], AsyncGenerator[list[Json], None]]
    can_cut: bool

    def stream(self, request: HandedOn, room: int) -> AsyncGenerator[list[Json], None]:
        return self.send(_body(request), room)

    async def cut(self, stream_id: str) -> bool:
        return await self.client.end_reasoning(stream_id)


def _body(request: HandedOn) -> Json:
    wrap_up = f"\n\n{request.wrap_up}" if request.wrap_up and request.budget else ""
    body = {
        **request.sampling,
        "messages": request.messages,
        "chat_template_kwargs": request.variables,
        "stop": request.stop,
        "max_tokens": request.max_tokens,
        "stream_options": {"include_usage": True},
        "reasoning_budget_tokens": request.budget,
        "thinking_budget_tokens": request.budget,  # the older name
        "reasoning_budget_message": wrap_up,
        "reasoning_control": True,
    }
    if request.tools:
        body |= {"tools": request.tools, "tool_choice": request.tool_choice}
        if not request.parallel_calls:
            body["parallel_tool_calls"] = False
    if request.schema is not None:
        body["response_format"] = {"type": "json_schema", "json_schema": {"schema": request.schema}}
    if request.grammar:
        body["grammar"] = request.grammar
    return body
