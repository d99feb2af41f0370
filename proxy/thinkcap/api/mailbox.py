"""Where turns leave their events, so that an engine never waits for a client."""

import asyncio

from thinkcap import events
from thinkcap.events import Event, Thought
from thinkcap_backends.errors import Failure

# Text is joined while it waits, so only log probabilities can come to this many.
_MOST_WAITING = 8192


class ClientTooSlow(Failure):
    code = "client_too_slow"


class Mailbox:
    def __init__(self, choices: int, *, hide_thinking: bool, streamed: bool) -> None:
        self.waiting: list[list[Event]] = [[] for _ in range(choices)]
        self.opened = False
        """A token has come, so it is too late for anything to be wrong with the request."""
        self._hide_thinking = hide_thinking
        self._streamed = streamed
        self._waiter: asyncio.Future[None] | None = None
        self._rung = False

    def put(self, choice: int, arrived: list[Event]) -> None:
        waiting = self.waiting[choice]
        for event in arrived:
            if not (self._hide_thinking and isinstance(event, Thought)):
                events.append(waiting, event)
        if self._streamed:
            if len(waiting) > _MOST_WAITING:
                raise ClientTooSlow("the client has stopped reading its stream")
            self.opened = True
            self.ring()

    def ring(self, *_: object) -> None:
        self._rung = True
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    async def wait(self) -> None:
        if not self._rung:
            self._waiter = asyncio.get_running_loop().create_future()
            await self._waiter
        self._rung = False

    def take(self) -> list[list[Event]]:
        taken, self.waiting = self.waiting, [[] for _ in self.waiting]
        return taken
