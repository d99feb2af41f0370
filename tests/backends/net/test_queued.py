"""A server with a queue of its own may keep a request silent for long, and still be well."""

import asyncio
from contextlib import aclosing

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server

from thinkcap_backends.errors import EngineLost
from thinkcap_backends.net.http import Http

STALL = 0.4
EVENT = b'data: {"n": 1}\n\n'


async def wait_behind_another(*, queued, other_moves):
    """One request gets its only event after the other has run for three stalls."""
    free = asyncio.Event()

    async def busy(request):
        await (response := web.StreamResponse()).prepare(request)
        for _ in range(60):
            await asyncio.sleep(STALL / 20)
            await response.write(EVENT * other_moves)
        free.set()
        return response

    async def waiting(_):
        await free.wait()
        return web.Response(body=EVENT)

    async def read(path, **options):
        async with aclosing(http.events(path, {}, **options)) as stream:
            return [event async for events in stream for event in events]

    app = web.Application()
    app.add_routes([web.post("/busy", busy), web.post("/waiting", waiting)])
    async with Server(app) as server:
        http = Http(str(server.make_url("")), None, STALL)
        other = asyncio.create_task(read("/busy", patience=60))
        try:
            return await read("/waiting", queued=queued)
        finally:
            await other
            await http.close()


def test_a_queued_request_has_not_stalled_while_another_moves():
    assert asyncio.run(wait_behind_another(queued=True, other_moves=True)) == [{"n": 1}]


@pytest.mark.parametrize(("queued", "other_moves"), [(True, False), (False, True)])
def test_any_other_silence_is_a_stall(queued, other_moves):
    with pytest.raises(EngineLost):
        asyncio.run(wait_behind_another(queued=queued, other_moves=other_moves))
