"""A run: one turn, the task that drives it, and the events that come of it."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any, Protocol

from thinkcap.core.events import Emit, Event, Outcome, Reason
from thinkcap.runtime.ledger import Ledger
from thinkcap.turn.limits import Limits
from thinkcap_backends.errors import Failure


class Steerable(Protocol):
    """What can be seen and done from outside a turn, over ids or on a chat route."""

    @property
    def thought_tokens(self) -> int: ...
    @property
    def limits(self) -> Limits | None: ...
    @property
    def may_think(self) -> bool: ...
    def cut(self, reason: Reason) -> None: ...


@dataclass(eq=False)
class Run:
    """Owns one turn and its events. Connections subscribe to it, and come and go."""

    id: str
    owner: str = ""
    model: str = ""
    build: str | None = None
    prompt_tokens: int = 0
    started: float = field(default_factory=time.monotonic)
    turn: Steerable | None = None
    ledger: Ledger | None = None
    outcome: Outcome | None = None
    _cut_wanted: bool = False
    detached: bool = False
    """It goes on when nobody is listening, and keeps its events for whoever comes later."""
    events: list[Event] = field(default_factory=list, init=False)
    """Numbered by their index. Only a detached run keeps them."""
    _subscribers: tuple[Emit, ...] = field(default=(), init=False)
    _task: asyncio.Task[None] | None = field(default=None, init=False)

    @property
    def waiting(self) -> bool:
        return self.turn is None or (self.ledger is not None and self.ledger.seated_at is None)

    def start(self, respond: Callable[[Emit], Coroutine[Any, Any, Outcome]]) -> asyncio.Task[None]:
        """`respond` drives the turn, and hands each batch of events to its argument."""

        async def run() -> None:
            self.outcome = await respond(self._publish)
            self._publish([self.outcome])

        self._task = asyncio.create_task(run())
        return self._task

    def subscribe(self, subscriber: Emit, first: int = 0) -> None:
        """It gets the kept events from number `first` on, and then each batch as it arrives."""
        if missed := self.events[first:]:
            subscriber(missed)
        self._subscribers += (subscriber,)

    def unsubscribe(self, subscriber: Emit) -> None:
        """When the last one leaves a run that is not detached, this is what stops the engine."""
        self._subscribers = tuple(other for other in self._subscribers if other is not subscriber)
        if self._task and not self._subscribers and not self.detached:
            self._task.cancel()

    def _publish(self, events: list[Event]) -> None:
        if self.detached:
            self.events += events
        # A direct call lets a subscriber write to its socket with no switch of tasks.
        for subscriber in self._subscribers:
            try:
                subscriber(events)
            except Failure:  # its client has stopped reading
                if not self.detached:
                    raise
                self.unsubscribe(subscriber)

    def attach(self, turn: Steerable, ledger: Ledger | None = None) -> None:
        self.turn, self.ledger = turn, ledger
        if self._cut_wanted:
            turn.cut("request")

    def answer_now(self) -> bool:
        """False if there is no thinking left to end."""
        if self.turn and not self.turn.may_think:
            return False
        self._cut_wanted = True
        if self.turn:
            self.turn.cut("request")
        return True
