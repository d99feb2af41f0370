"""The embedded model, as the proxy sees it."""

import asyncio
import itertools
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from thinkcap_backends.engines.embedded.child import Child
from thinkcap_backends.engines.embedded.options import EmbeddedOptions
from thinkcap_backends.engines.embedded.seat import EmbeddedSeat
from thinkcap_backends.errors import EngineLost, Unreachable
from thinkcap_backends.leg import Json
from thinkcap_backends.media import Medium
from thinkcap_backends.protocol import Chat, Engine, ModelCard, Seat
from thinkcap_backends.text.vocabulary import Vocabulary


class EmbeddedEngine(Engine):
    """A model in a child process, which runs several turns in one context."""

    why_no_probes = None
    takes_a_cache_salt = True

    def __init__(self, options: EmbeddedOptions, child: Child, hello: Json) -> None:
        super().__init__(_card(options, hello), options.slots)
        self.child = child
        self._options = options
        self._reviving = asyncio.Lock()
        self._turns = itertools.count()
        self._suspects = 0
        """How many turns were running in a crash, and have yet to come back."""
        self._suspect_is_seated = False

    @classmethod
    async def start(cls, options: EmbeddedOptions) -> "EmbeddedEngine":
        return cls(options, *await Child.start(options))

    async def restart(self) -> None:
        """Replace the process, and keep the queue of turns."""
        await self.child.close()
        self.child, hello = await Child.start(self._options)
        if hello["fingerprint"] != self.card.fingerprint:
            self.card = _card(self._options, hello)

    async def revive(self) -> None:
        """Restart the process if it is gone, just once for all who ask."""
        async with self._reviving:
            if not self.child.alive:
                await self.restart()

    async def render(self, chat: Chat) -> str:
        prompt: str = await self._call("render", chat=chat)
        return prompt

    async def tokenize_each(self, texts: Sequence[str]) -> list[list[int]]:
        tokens: list[list[int]] = await self._call("tokenize", texts=texts)
        return tokens

    async def measure(self, medium: Medium) -> int:
        count: int = await self._call("measure", data=medium.data)
        return count

    def admits(self, tokens: int) -> bool:
        """Turns go on one at a time after a crash, so that its cause cannot fail the others."""
        return self.slots.has_room and not self._suspect_is_seated

    @asynccontextmanager
    async def seat(self, prompt: Sequence[int]) -> AsyncIterator[Seat]:
        async with self.slots.take():
            self._suspect_is_seated = is_suspect = self._suspects > 1
            self._suspects = max(self._suspects - 1, 0)
            seat = EmbeddedSeat(self.child, next(self._turns))
            try:
                yield seat
            except EngineLost as loss:
                self._suspects += not isinstance(loss, Unreachable)
                raise
            finally:
                seat.leave()
                self._suspect_is_seated = self._suspect_is_seated and not is_suspect

    async def _call(self, operation: str, **arguments: Any) -> Any:
        """A turn that is still building its prompt has no driver to move it, so try once more."""
        card = self.card
        try:
            return await self.child.call(operation, **arguments)
        except EngineLost:
            await self.revive()
            if self.card is not card:  # the file now holds another model
                raise
        return await self.child.call(operation, **arguments)


def _card(options: EmbeddedOptions, hello: Json) -> ModelCard:
    pieces = [piece.encode("latin-1") for piece in hello["pieces"]]
    return ModelCard(
        name=Path(options.path).name,
        fingerprint=hello["fingerprint"],
        vocabulary=Vocabulary(
            pieces,
            special={token: pieces[token].decode(errors="replace") for token in hello["special"]},
            control=frozenset(hello["control"]),
            ends=frozenset(hello["ends"]),
            prefix=tuple(hello["prefix"]),
            pads=hello["pads"],
        ),
        template=hello["template"],
        context=hello["context"],
        device=hello["device"],
        senses=frozenset(hello["senses"]),
    )
