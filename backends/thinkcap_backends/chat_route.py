"""An engine's own chat route, for requests that token ids cannot carry."""

from collections.abc import AsyncGenerator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from thinkcap_backends.leg import Json


@dataclass(frozen=True)
class HandedOn:
    """A whole request, with the limits that the engine is asked to keep by itself."""

    messages: list[Json]
    variables: Mapping[str, Any]
    sampling: Mapping[str, Any]
    stop: tuple[str, ...]
    max_tokens: int
    budget: int
    wrap_up: str
    tools: list[Json]
    tool_choice: Literal["auto", "none", "required"]
    parallel_calls: bool
    schema: Any
    grammar: str | None
    fills_context: bool = False
    """`max_tokens` is no wish of the client's, but what the text leaves of the context."""


class ChatRoute(Protocol):
    """What an engine offers if it can serve a chat by itself."""

    @property
    def can_cut(self) -> bool:
        """Whether `cut` works."""

    def stream(self, request: HandedOn, room: int) -> AsyncGenerator[list[Json], None]:
        """Hold a slot and `room` cells, and yield chunks in OpenAI's format."""

    async def cut(self, stream_id: str) -> bool:
        """Make a running stream end its thinking, and return whether it will."""
