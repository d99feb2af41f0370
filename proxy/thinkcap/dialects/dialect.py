"""What a dialect provides: requests out of a body, and a writer for what comes of them."""

import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import orjson

from thinkcap.core import seeds
from thinkcap.core.events import Answer, CallArguments, Event, Outcome, Pace, Progress, Thought
from thinkcap.core.request import Request
from thinkcap.dialects import limits
from thinkcap.dialects.reply import Block, Reply
from thinkcap.runtime.run import Run
from thinkcap_backends.errors import Failure
from thinkcap_backends.leg import Json


class Writer(ABC):
    """Writes one response, either as a stream or whole."""

    id_prefix: str
    stream_type = "text/event-stream"

    def __init__(self) -> None:
        self.id = self.id_prefix + secrets.token_hex(16)
        self.created = int(time.time())
        self.run = Run(self.id)
        """The run of the first choice. It names the model once an engine has been found."""

    @abstractmethod
    def whole(self, choices: Sequence[list[Event]]) -> Json: ...

    @abstractmethod
    def begin(self) -> bytes: ...

    @abstractmethod
    def write(self, choice: int, events: list[Event]) -> bytes: ...

    @abstractmethod
    def fail(self, failure: Failure) -> bytes: ...

    def ping(self) -> bytes:
        return b": ping\n\n"

    def cancel(self) -> bytes:
        """The end of a stream that was stopped on purpose."""
        return b""

    async def settle(self) -> None:  # noqa: B027
        """Wait until the client may be told that its response is whole, or raise."""

    def end(self) -> bytes:
        return b""


class BlockWriter(Writer):
    """Writes a stream in which each block is announced, filled and closed."""

    def __init__(self) -> None:
        super().__init__()
        self.reply = Reply()

    def write(self, choice: int, events: list[Event]) -> bytes:
        return b"".join(map(self.frame, self._messages(events)))

    def frame(self, message: Json) -> bytes:
        return b"event: %b\n%b" % (message["type"].encode(), data(message))

    def _messages(self, events: list[Event]) -> Iterator[Json]:
        blocks = self.reply.blocks
        for event in events:
            before = len(blocks)
            self.reply.add(event)
            if before and (len(blocks) > before or isinstance(event, Outcome)):
                yield from self.closed(blocks[before - 1])
            if len(blocks) > before:
                yield from self.opened(blocks[-1])
            if isinstance(event, Thought | Answer | CallArguments):
                yield from self.grown(blocks[-1], event.text)
            elif isinstance(event, Outcome):
                yield from self.finished(event)
            elif isinstance(event, Progress | Pace):
                yield from self.watched(event)

    def watched(self, event: Progress | Pace) -> Iterable[Json]:
        """For a dialect in which a client can ask for these."""
        return ()

    @abstractmethod
    def opened(self, block: Block) -> Iterator[Json]: ...

    @abstractmethod
    def grown(self, block: Block, text: str) -> Iterator[Json]: ...

    @abstractmethod
    def closed(self, block: Block) -> Iterator[Json]: ...

    @abstractmethod
    def finished(self, outcome: Outcome) -> Iterator[Json]: ...


@dataclass(frozen=True)
class Order:
    """What one body asks for: its requests, and the way to write their response."""

    requests: list[Request]
    """One for each choice."""
    writer: Writer
    stream: bool


def choices_of(request: Request, count: int) -> list[Request]:
    """The request once for each choice, if it is within the limits."""
    limits.check_request(request)
    if count > 1:
        request = replace(request, shared={})
    if (seed := request.sampling.get("seed")) is None:
        return [request] * count
    each = (seeds.in_range(seed + index) for index in range(count))
    return [replace(request, sampling={**request.sampling, "seed": own}) for own in each]


def data(message: Json) -> bytes:
    return b"data: %b\n\n" % orjson.dumps(message)
