"""Starts the embedded engine, and starts it again if it dies or freezes."""

import asyncio
import time

from thinkcap_backends.engines.embedded.engine import EmbeddedEngine
from thinkcap_backends.engines.embedded.options import EmbeddedOptions
from thinkcap_backends.leg import Json
from thinkcap_backends.protocol import Engine


class Embedded:
    """The source that offers the embedded engine."""

    name = "embedded"
    kind = "llama.cpp"

    def __init__(self, options: EmbeddedOptions) -> None:
        self.models: list[Json] = []
        self._options = options
        self._engine: EmbeddedEngine | None = None
        self._starting = asyncio.Lock()

    @property
    def is_silent(self) -> bool:
        return self._engine is not None and self._engine.child.is_silent

    async def check(self) -> Engine:
        async with self._starting:
            if self._engine is None:
                self._engine = await EmbeddedEngine.start(self._options)
                card = self._engine.card
                listing = {"id": card.name, "object": "model", "owned_by": "thinkcap"}
                self.models = [
                    listing | {"created": int(time.time()), "meta": {"n_ctx": card.context}}
                ]
        await self._engine.revive()
        return self._engine

    async def engine(self, model: str | None) -> Engine:
        return await self.check()

    async def close(self) -> None:
        if self._engine:
            await self._engine.child.close()
