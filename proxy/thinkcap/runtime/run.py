"""A run: one turn, the task that drives it, and the events that come of it."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any, Protocol

from thinkcap.config.terms import Terms
from thinkcap.core.events import CallEnd, CallStart, Emit, Event, Outcome, Reason, Text, joined
from thinkcap.runtime.ledger import Ledger
from thinkcap.runtime.suspended import Suspended
from thinkcap.runtime.usage import Spent
from thinkcap.turn.limits import Limits
from thinkcap_backends.pool.lease import Lease

_SAID = Text | CallStart | CallEnd
_MOST_UNJOINED = 128


class Steerable(Protocol):
    """What can be seen and done from outside a turn, over ids or on a chat route."""

    @property
    def thought_tokens(self) -> int: ...
    @property
    def limits(self) -> Limits | None: ...
    @property
    def is_thinking(self) -> bool: ...
    @property
    def may_think(self) -> bool: ...
    def cut(self, reason: Reason) -> None: ...


@dataclass(eq=False)
class Run:
    """Owns one turn and its events. A connection or a recording subscribes to it."""

    id: str
    owner: str = ""
    model: str = ""
    build: str | None = None
    thinking_field: str = field(default="reasoning_content", kw_only=True)
    prompt_tokens: int = 0
    started: float = field(default_factory=time.monotonic)
    turn: Steerable | None = None
    ledger: Ledger | None = None
    outcome: Outcome | None = None
    cut_for: Reason | None = field(default=None, init=False)
    """Why it has been told to answer now."""
    preset: str | None = field(default=None, kw_only=True)
    holder: str = field(default="", kw_only=True)
    """Stands for the key itself, since the name in `owner` may pass to another."""
    kind: str = field(default="other", init=False)
    terms: Terms | None = field(default=None, init=False)
    """Once an engine has been found."""
    lease: Lease | None = field(default=None, init=False)
    in_background: bool = field(default=False, init=False)
    """No client waits for it on a connection."""
    retryable: bool = field(default=False, init=False)
    resumes: Suspended | None = field(default=None, init=False)
    """The abandoned turn that this one is a retry of, until it goes on from there."""
    inherited: Spent = field(default=Spent(), init=False)
    """What that turn had spent, which has been counted already."""
    suspend: Callable[[], Suspended | None] | None = field(default=None, init=False)
    """Set once the turn has begun, if it is retryable."""
    _said: list[Event] = field(default_factory=list, init=False)
    _unjoined: list[Event] = field(default_factory=list, init=False)
    _subscribers: tuple[Emit, ...] = field(default=(), init=False)
    _task: asyncio.Task[None] | None = field(default=None, init=False)

    @property
    def name(self) -> str:
        """What the response calls the model."""
        return self.preset or self.model

    @property
    def waiting(self) -> bool:
        if self.turn is None or (self.lease and not self.lease.place.running):
            return True
        if self.ledger and self.lease and self.lease.is_crowded_out:
            return self.ledger.first_token_at is None
        return self.ledger is not None and self.ledger.seated_at is None

    @property
    def thought_tokens(self) -> int:
        return self.turn.thought_tokens if self.turn else 0

    @property
    def budget(self) -> int | None:
        return self.turn.limits.thinking if self.turn and self.turn.limits else None

    @property
    def said(self) -> list[Event]:
        """The thought, the answer and the calls so far. Only a run that can be suspended has it."""
        self._join()
        return self._said

    def start(self, respond: Callable[[Emit], Coroutine[Any, Any, Outcome]]) -> asyncio.Task[None]:
        """`respond` drives the turn, and hands each batch of events to its argument."""

        async def run() -> None:
            self.outcome = await respond(self._publish)
            self._publish([self.outcome])

        self._task = asyncio.create_task(run())
        return self._task

    def subscribe(self, subscriber: Emit) -> None:
        self._subscribers += (subscriber,)

    def unsubscribe(self, subscriber: Emit) -> None:
        """When the last one leaves, this is what stops the engine."""
        self._subscribers = tuple(other for other in self._subscribers if other is not subscriber)
        if self._task and not self._subscribers:
            self._task.cancel()

    def _publish(self, events: list[Event]) -> None:
        if self.suspend:
            self._unjoined += events
            if len(self._unjoined) > _MOST_UNJOINED:
                self._join()
        # A direct call lets a subscriber write to its socket with no switch of tasks.
        for subscriber in self._subscribers:
            subscriber(events)

    def _join(self) -> None:
        """An event for each token would take twenty times the memory of the text."""
        self._said += joined(event for event in self._unjoined if isinstance(event, _SAID))
        self._unjoined.clear()

    def attach(self, turn: Steerable, ledger: Ledger) -> None:
        self.turn, self.ledger = turn, ledger
        if self.cut_for:
            turn.cut(self.cut_for)

    def answer_now(self, reason: Reason = "request") -> bool:
        """False if there is no thinking left to end."""
        if self.turn and not self.turn.may_think:
            return False
        self.cut_for = self.cut_for or reason
        if self.turn:
            self.turn.cut(reason)
        return True
