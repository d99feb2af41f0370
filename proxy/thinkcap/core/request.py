"""The one request type, into which every dialect translates."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from thinkcap_backends.leg import Json


@dataclass(frozen=True)
class Thinking:
    """What a request says about thinking. None leaves it to the server's settings."""

    budget: int | None = None
    effort: str | None = None
    wrap_up: str | None = None
    hidden: bool = False
    grace: int | None = None
    deadline: float | None = None
    floor: int = 0
    loop: bool | None = None


@dataclass(frozen=True)
class Request:
    """What a client asks for, for one choice."""

    messages: Sequence[Json] = ()
    """In OpenAI's chat format. A last message from the assistant is continued."""
    prompt: str | Sequence[int] | None = None
    """Instead of messages, a prompt that no template touches."""
    model: str | None = None
    thinking: Thinking = Thinking()
    max_tokens: int | None = None
    stop: tuple[str, ...] = ()
    tools: Sequence[Json] = ()
    tool_choice: Literal["auto", "none", "required"] = "auto"
    tool_name: str | None = None
    """The one tool that `required` allows."""
    parallel_calls: bool = True
    schema: Any = None
    grammar: str | None = None
    variables: Mapping[str, Any] = field(default_factory=dict)
    """For the chat template."""
    sampling: Mapping[str, Any] = field(default_factory=dict)
    """For the engine, under llama.cpp's names."""
    needs_native: str | None = None
    """What, if anything, cannot travel as token ids."""
    owner: str = ""
    """Stands for the client's key."""
    detached: bool = field(default=False, kw_only=True)
    """Its turn goes on if the client hangs up."""
    warnings: tuple[str, ...] = ()
    """What the client sent that the model is not shown as it came, for the response's `warning`."""
