"""The routes of one model on a llama-server, which may be a router for several."""

from collections.abc import AsyncGenerator, Sequence
from itertools import groupby
from typing import Any
from urllib.parse import urlencode

from thinkcap_backends.http import Http
from thinkcap_backends.leg import Json

_SEPARATOR = -1  # `/tokenize` hands a number in its input back unchanged
NO_PARSER = '{"parsers": [{"type": "epsilon"}], "rules": {}, "root": 0}'
"""Older servers parse even raw output as a chat message, and fail or crash if it begins inside a
character. This parser accepts anything, and costs nothing."""
BLANK = {"prompt": [0], "n_predict": 1, "cache_prompt": False, "chat_parser": NO_PARSER}
"""The cheapest request that takes a slot."""
BLANK_SECONDS = 60
"""Even that has to wait for the batch of another request's prompt."""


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

    def events(self, path: str, body: Json, patience: float) -> AsyncGenerator[list[Json], None]:
        # Its pings would hide a stall, and its progress events tell a long prompt from one.
        streaming = {"stream": True, "return_progress": True, "sse_ping_interval": -1}
        return self.http.events(path, body | streaming | self._address, patience=patience)

    async def tokenize_each(self, texts: Sequence[str]) -> list[list[int]]:
        filled = [text for text in texts if text]
        content = [item for text in filled for item in (_SEPARATOR, text)][1:]
        tokens = (await self.post("/tokenize", {"content": content}))["tokens"] if filled else []
        if len(texts) == 1:
            return [tokens]
        runs = (list(run) for apart, run in groupby(tokens, _SEPARATOR.__eq__) if not apart)
        return [next(runs, []) if text else [] for text in texts]

    async def busy_slots(self) -> list[Json]:
        return [slot for slot in await self.get("/slots") if slot["is_processing"]]

    async def end_reasoning(self, stream_id: str) -> bool:
        body = {"id": stream_id, "action": "reasoning_end"}
        reply = await self.post("/v1/chat/completions/control", body, pooled=False)
        return bool(reply.get("success"))
