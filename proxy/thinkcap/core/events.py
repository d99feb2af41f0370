"""What a turn tells its client, in no particular dialect."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import Literal

from thinkcap_backends.leg import Json

Reason = Literal[
    "model",
    "budget",
    "reserve",
    "request",
    "deadline",
    "loop",
    "eos",
    "confident",
    "load",
    "shutdown",
]
Finish = Literal["stop", "length", "tool_calls"]


@dataclass(slots=True)
class Thought:
    """More of the thinking."""

    text: str


@dataclass(slots=True)
class Answer:
    """More of the answer."""

    text: str


@dataclass(slots=True)
class Markup:
    """A marker, or the white space around one. Only a raw completion shows it."""

    text: str


@dataclass(slots=True)
class CallStart:
    """A tool call begins."""

    id: str
    name: str


@dataclass(slots=True)
class CallArguments:
    """More of the open call's arguments, as JSON."""

    text: str


@dataclass(slots=True)
class CallEnd:
    """The open call is whole. One that never gets this follows again as an `Answer`."""


@dataclass(slots=True)
class Logprobs:
    """The log probabilities of the tokens that have just arrived."""

    entries: list[Json]


@dataclass(slots=True)
class Progress:
    """How far the engine has read the prompt. The fields have llama-server's names."""

    total: int
    cache: int
    processed: int
    time_ms: int


@dataclass(slots=True)
class Pace:
    """The timings of a turn that is still running."""

    timings: Json


@dataclass(frozen=True, slots=True)
class Finding:
    """What `auto` would have done to a thought that was left whole."""

    exit_at: int | None
    """The length at which it would have ended the thought, if at all."""
    same: bool | None
    """Whether the call, value or short answer would have been. None if they cannot be compared."""
    tokens_saved: int
    """The thinking after the exit, less the cost of the probes. So it may be negative."""
    seconds_saved: float


@dataclass(slots=True)
class Outcome:
    """The last event of a turn."""

    finish: Finish = "stop"
    stop_string: str | None = None
    prompt_tokens: int = 0
    cached_tokens: int = 0
    completion_tokens: int = 0
    reasoning_tokens: int = 0
    wrap_up_tokens: int = 0
    mode: Literal["ids", "text", "native"] = "ids"
    budget: int | None = None
    ended_by: Reason | None = None
    overrun: int = 0
    reused: int | None = None
    read: int | None = None
    reread: int = 0
    """Tokens that the engine had to read again, over all legs."""
    warnings: tuple[str, ...] = ()
    timings: Json = field(default_factory=dict)
    prompt: str | None = None
    """The text that the engine read, if that was asked for."""
    probes: int = 0
    probe_tokens: int = 0
    """All that the engine read and made for them."""
    why_no_probes: str | None = None
    """If the turn wanted any."""
    audit: Finding | None = None
    remakes: int = 0
    """How often a value that broke a promise was made again."""

    def warn(self, *warnings: str | None) -> None:
        self.warnings += tuple(filter(None, warnings))


Text = Thought | Answer | Markup | CallArguments
Event = Text | CallStart | CallEnd | Logprobs | Progress | Pace | Outcome
Emit = Callable[[list[Event]], None]
"""Takes the events that have arrived together."""


def joined(events: Iterable[Event]) -> Iterator[Event]:
    """Neighbouring text of one kind becomes one event."""
    for kind, run in groupby(events, type):
        if issubclass(kind, Text):
            yield kind("".join(event.text for event in run if isinstance(event, Text)))
        else:
            yield from run


def append(events: list[Event], event: Event) -> None:
    """Add an event, joining text to text of the same kind. Others may hold the old one too."""
    if events and isinstance(event, Text):
        last = events[-1]
        if type(last) is type(event):
            events[-1] = type(last)(last.text + event.text)
            return
    events.append(event)
