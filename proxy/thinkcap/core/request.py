"""The one request type, into which every dialect translates."""

import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, Literal, TypeVar, cast

from thinkcap_backends.leg import Json
from thinkcap_backends.protocol import LoadOptions

T = TypeVar("T")

_REMINDERS = re.compile(r"\s*(<system-reminder>(?>.*?</system-reminder>)\s*)++", re.DOTALL)


@dataclass(frozen=True)
class Wishes:
    """What a request says about thinking. None leaves it to the server's settings."""

    budget: int | None = None
    effort: str | None = None
    wrap_up: str | None = None
    hidden: bool = False
    grace: int | None = None
    deadline: float | None = None
    floor: int = 0
    loop: bool | Literal["all"] | None = None
    auto: bool = False
    """In place of a budget: think until the model is sure."""
    unasked: bool = False
    """Its API thinks only when asked to, and the request has not asked."""
    confidence: float | bool | None = None


class Aside(dict[str, Any]):
    """A message in the user's role that is no new question, such as an agent's reminder."""


def is_aside(message: Json) -> bool:
    # Agents that have only the user's role for a reminder put it between tags.
    content = message.get("content")
    tagged = isinstance(content, str) and bool(_REMINDERS.fullmatch(content))
    return isinstance(message, Aside) or (tagged and message["role"] == "user")


@dataclass(frozen=True)
class Request:
    """What a client asks for, for one choice."""

    messages: Sequence[Json] = ()
    """In OpenAI's chat format. A last message from the assistant is continued."""
    prompt: str | Sequence[int] | None = None
    """Instead of messages, a prompt that no template touches."""
    model: str | None = None
    thinking: Wishes = Wishes()
    max_tokens: int | None = None
    """With 0, the engine only reads the prompt into its cache."""
    stop: tuple[str, ...] = ()
    tools: Sequence[Json] = ()
    tool_choice: Literal["auto", "none", "required"] = "auto"
    tool_name: str | None = None
    """The one tool that `required` allows."""
    parallel_calls: bool = True
    strict_tools: frozenset[str] = frozenset()
    """A call to one of these has to be valid under its schema."""
    unlisted_tools: frozenset[str] = frozenset()
    """The prompt's list of tools leaves these out. The history shows those that have been found."""
    schema: Any = None
    strict: bool = True
    """The answer has to be valid under `schema`."""
    grammar: str | None = None
    variables: Mapping[str, Any] = field(default_factory=dict)
    """For the chat template."""
    sampling: Mapping[str, Any] = field(default_factory=dict)
    """For the engine, under llama.cpp's names."""
    needs_native: str | None = None
    """What, if anything, cannot travel as token ids."""
    load: LoadOptions | None = None
    truncates: bool = False
    """If the conversation is too long, its oldest exchanges are to be left out."""
    owner: str = ""
    """Stands for the client's key."""
    cache_scope: str = ""
    """Requests may share cached prompts only if this is the same. It is empty if all may."""
    streamed: bool = False
    audit_draw: float = 1
    """Drawn for each client's request, from 0 to 1. It is audited if this is within the share."""
    preset: str | None = field(default=None, kw_only=True)
    """The one that the client named. `model` is then the preset's own."""
    warnings: tuple[str, ...] = ()
    """What the client sent that the model is not shown as it came, for the response's `warning`."""
    allowed_tools: frozenset[str] | None = None
    """The model sees all the tools, but may call only these."""
    continues: Literal["auto", "content", "reasoning_content"] | None = None
    """The part of the last message to continue, even on an engine that would answer it."""
    reports: frozenset[Literal["progress", "timings", "prompt"]] = frozenset()
    """What the client wants to be told beside the reply."""
    shared: dict[Hashable, Any] | None = field(default=None, compare=False, repr=False)
    """The choices of one request keep here what has to be worked out only once."""

    @property
    def latest_results(self) -> list[Json]:
        """Of tools, if the conversation ends with any. Reminders that follow them do not count."""
        said = (m for m in reversed(self.messages) if not is_aside(m) and m["role"] != "system")
        return list(takewhile(lambda message: message["role"] == "tool", said))

    @property
    def kind(self) -> Literal["tools", "schema", "other"]:
        if self.tools and self.tool_choice != "none":
            return "tools"
        return "schema" if self.schema is not None or self.grammar else "other"

    @property
    def listed_tools(self) -> list[Json]:
        return [t for t in self.tools if t["function"]["name"] not in self.unlisted_tools]

    @property
    def callable_tools(self) -> list[Json]:
        allowed = {self.tool_name} if self.tool_name else self.allowed_tools
        return [t for t in self.tools if allowed is None or t["function"]["name"] in allowed]

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """What `make` gave the first choice of this request that asked with this key."""
        shared = {} if self.shared is None else self.shared
        if key not in shared:
            shared[key] = make()
        return cast(T, shared[key])
