"""Plays an endless puppet in vLLM's protocol, faster than a real vLLM can on a CPU.

    python -m bench.fast_vllm FOLDER STEPS_A_SECOND --port PORT

As in vLLM, a step gives each running request one event with one token.
"""

import asyncio
import sys
import time
from itertools import pairwise

import orjson
import uvloop
from aiohttp import web

from bench.arms import ENDLESS
from tests.support import puppet
from thinkcap_backends.text.tokenizer_files import TokenizerFiles


def _event(**fields):
    return b"data: %b\n\n" % orjson.dumps({"id": "cmpl-0", "model": "puppet", **fields})


class Engine:
    def __init__(self, folder, pace):
        self._folder, self._pace = folder, pace
        self._files = TokenizerFiles(folder, None)
        pieces, _ = self._files.vocabulary()
        index = {piece: token for token, piece in enumerate(pieces)}
        thought, answer = ([index[p.encode()] for p in c] for c in (ENDLESS, puppet.ANSWER))
        self._next = dict([*pairwise(thought), *pairwise(answer)])
        self._answer, self._end = answer[0], answer[-1]
        self._events = [
            _event(choices=[{"index": 0, "text": piece.decode("latin-1"), "token_ids": [token]}])
            for token, piece in enumerate(pieces)
        ]
        self._step = None

    async def models(self, _):
        own = {"id": "puppet", "owned_by": "vllm", "root": self._folder, "max_model_len": 32_768}
        return web.json_response({"data": [own]})

    async def tokenize(self, request):
        if text := (await request.json()).get("prompt"):
            return web.json_response({"tokens": self._files.encode(text)})
        raise web.HTTPNotFound

    async def complete(self, request):
        body = await request.json()
        if not body.get("stream"):
            raise web.HTTPBadRequest
        response, token = web.StreamResponse(), body["prompt"][-1]
        await response.prepare(request)
        for _ in range(body["max_tokens"]):
            await self._next_step()
            token = self._next.get(token, self._answer)
            await response.write(self._events[token])
            if token == self._end:
                break
        await response.write_eof(_event(choices=[{"token_ids": [], "finish_reason": "stop"}]))
        return response

    def _next_step(self):
        if self._step is None or self._step.done():
            self._step = asyncio.ensure_future(asyncio.sleep(-time.monotonic() % (1 / self._pace)))
        return self._step


if __name__ == "__main__":
    engine, app = Engine(sys.argv[1], float(sys.argv[2])), web.Application()
    app.router.add_get("/v1/models", engine.models)
    app.router.add_post("/tokenize", engine.tokenize)
    app.router.add_post("/v1/completions", engine.complete)
    port, loop = int(sys.argv[-1]), uvloop.new_event_loop()
    web.run_app(app, host="127.0.0.1", port=port, loop=loop, backlog=1024, access_log=None)
