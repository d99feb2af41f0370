"""Several clients at once, and clients that misbehave."""

import asyncio
import json
import socket
from concurrent.futures import ThreadPoolExecutor


def at_once(function, items):
    with ThreadPoolExecutor(len(items)) as threads:
        return list(threads.map(function, items))


def open_request(url, route, body, withheld=0):
    client, data = socket.socket(), json.dumps(body).encode()
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    client.connect(("127.0.0.1", int(url.rpartition(":")[2])))
    head = f"POST {route} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(data) + withheld}"
    client.sendall(f"{head}\r\n\r\n".encode() + data)
    return client


async def settle():
    for _ in range(20):
        await asyncio.sleep(0)
