"""The routes of one model on a llama-server, which may be a router for several."""

import asyncio
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing, contextmanager, suppress
from itertools import groupby
from typing import Any
from urllib.parse import urlencode

from thinkcap_backends.errors import BrokenStream, Failure
from thinkcap_backends.leg import Json
from thinkcap_backends.net.http import Http

_SEPARATOR = -1  # `/tokenize` hands a number in its input back unchanged
NO_PARSER = '{"parsers": [{"type": "epsilon"}], "rules": {}, "root": 0}'
"""Older servers parse even raw output as a chat message, and fail or crash if it begins inside a
character. This parser accepts anything, and costs nothing."""
BLANK = {"prompt": [0], "n_predict": 1, "cache_prompt": False, "chat_parser": NO_PARSER}
"""The cheapest request that takes a slot."""
_ONE_BATCH_SECONDS = 60  # Any request may have to wait for a batch of another one's prompt.

Events = AsyncGenerator[list[Json], None]


class Client:
    """Calls llama-server's routes, naming the model wherever a router needs that."""

    def __init__(self, http: Http, model: str | None = None) -> None:
        self.http = http
        self.model = model
        self._address = {"model": model} if model else {}

    async def get(self, path: str, *, patience: float = 0) -> Any:
        query = f"?{urlencode(self._address)}" if self._address else ""
        return await self.http.json(path + query, patience=patience)

    async def post(self, path: str, body: Json, *, patience: float = 0, pooled: bool = True) -> Any:
        return await self.http.json(path, body | self._address, patience=patience, pooled=pooled)

    async def complete(
        self, body: Json, patience: float = _ONE_BATCH_SECONDS, route: str = "/completion"
    ) -> Any:
        with self._waiting_for_a_slot():
            return await self.http.json(
                route, body | self._address, patience=patience, pooled=False, queued=True
            )

    async def events(self, path: str, body: Json, patience: float) -> Events:
        # Its pings would hide a stall, and its progress events tell a long prompt from one.
        body = body | {"stream": True, "return_progress": True, "sse_ping_interval": -1}
        stream = self.http.events(path, body | self._address, patience=patience, queued=True)
        async with aclosing(stream):
            with self._waiting_for_a_slot():
                first = await anext(stream, None)
            if first is None:
                raise BrokenStream(self.http.url)
            yield first
            async for events in stream:
                yield events

    @contextmanager
    def _waiting_for_a_slot(self) -> Iterator[None]:
        """The server is silent while other clients hold its slots, but `/slots` shows them move."""

        async def watch() -> None:
            seen = None
            with suppress(Failure):
                while True:
                    await asyncio.sleep(self.http.stall_seconds / 4)
                    before, seen = seen, await self.slots()
                    self.http.chunks += before not in (None, seen)

        task = asyncio.create_task(watch())
        try:
            yield
        finally:
            task.cancel()

    async def tokenize_each(self, texts: Sequence[str]) -> list[list[int]]:
        filled = [text for text in texts if text]
        content = [item for text in filled for item in (_SEPARATOR, text)][1:]
        tokens = (await self.post("/tokenize", {"content": content}))["tokens"] if filled else []
        if len(texts) == 1:
            return [tokens]
        runs = (list(run) for apart, run in groupby(tokens, _SEPARATOR.__eq__) if not apart)
        return [next(runs, []) if text else [] for text in texts]

    async def slots(self) -> list[Json]:
        """It raises if the server has `--no-slots`."""
        listed: list[Json] = await self.get("/slots")
        return listed

    async def end_reasoning(self, stream_id: str) -> bool:
        body = {"id": stream_id, "action": "reasoning_end"}
        reply = await self.post("/v1/chat/completions/control", body, pooled=False)
        return bool(reply.get("success"))
