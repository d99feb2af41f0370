"""Sends the choices of one client's request as one, so that the server reads their prompt once."""

import asyncio
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass, field

from thinkcap_backends.engines.llama_server.client import Events
from thinkcap_backends.errors import Failure
from thinkcap_backends.leg import Json, Leg


@dataclass(eq=False)
class SharedChoice:
    """One seat's part of a shared stream. The first choice sends the request."""

    index: int
    group: list["SharedChoice"]
    listens: bool = True
    queue: asyncio.Queue[list[Json] | Failure] = field(default_factory=asyncio.Queue)
    task: asyncio.Task[None] | None = None

    @property
    def borrows(self) -> bool:
        """Whether an earlier choice is still there, among whose cells the prompt is counted."""
        return any(choice.listens for choice in self.group[: self.index])

    async def events(self, send: Callable[[Json], Events], body: Json) -> Events:
        if self.index == 0:
            self.task = asyncio.create_task(
                self._share_out(send(body | {"n_cmpl": len(self.group)}))
            )
        while events := await self.queue.get():
            if isinstance(events, Failure):
                raise events
            yield events

    def leave(self) -> None:
        """The server can only be hung up on as a whole, which the last choice to leave does."""
        self.listens, task = False, self.group[0].task
        if task and not any(choice.listens for choice in self.group):
            task.cancel()
        elif self.index == 0 and not task:  # The others get nothing, and try again by themselves.
            self._tell_all([])

    async def _share_out(self, stream: Events) -> None:
        try:
            async with aclosing(stream):
                async for events in stream:
                    for event in events:
                        self.group[event["index"]].queue.put_nowait([event])
        except Failure as failure:
            self._tell_all(failure)
        finally:
            self._tell_all([])

    def _tell_all(self, last: list[Json] | Failure) -> None:
        for choice in self.group:
            choice.queue.put_nowait(last)


class Choices:
    """Groups the first legs that differ in nothing but their seed."""

    def __init__(self) -> None:
        self._gathering: dict[Hashable, list[SharedChoice]] = {}

    @asynccontextmanager
    async def join(self, leg: Leg) -> AsyncIterator[SharedChoice | None]:
        if leg.choice_of is None or not (leg.opens and leg.final):
            yield None
            return
        key = leg.choice_of, len(leg.ids), leg.ending
        group = self._gathering.setdefault(key, [])
        group.append(choice := SharedChoice(len(group), group))
        try:
            await asyncio.sleep(0)  # They were all set going in this pass of the event loop.
            self._gathering.pop(key, None)
            yield choice if len(group) > 1 else None
        finally:
            self._gathering.pop(key, None)
            choice.leave()
