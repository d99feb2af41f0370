"""The least that a proxy can do: parse each event, and write it again."""

import sys

import aiohttp
import orjson
import uvloop
from aiohttp import web


async def relay(request):
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    async with request.app["session"].post(
        sys.argv[1] + request.path, json=await request.json()
    ) as reply:
        await response.prepare(request)
        async for line in reply.content:
            if line.startswith(b"data: {"):
                await response.write(b"data: %b\n\n" % orjson.dumps(orjson.loads(line[6:])))
    await response.write_eof(b"data: [DONE]\n\n")
    return response


async def health(_):
    return web.Response()


async def application():
    app = web.Application(client_max_size=32 << 20)
    app["session"] = aiohttp.ClientSession(connector=aiohttp.TCPConnector(force_close=True))
    app.add_routes([web.post("/v1/chat/completions", relay), web.get("/health", health)])
    return app


if __name__ == "__main__":
    web.run_app(
        application(), host="127.0.0.1", port=int(sys.argv[-1]), loop=uvloop.new_event_loop()
    )
