"""The proxy's end of the pipes to the worker process.

Both ways, a message is a line of JSON. A bare number from the worker is a token.
"""

import asyncio
import itertools
import sys
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import orjson

from thinkcap_backends.embedded.options import EmbeddedOptions
from thinkcap_backends.errors import EngineLost, Rejected, SetupError
from thinkcap_backends.leg import Json

_LONGEST_LINE = 1 << 30


class Child:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdin and process.stdout
        self._process, self._stdin, self._stdout = process, process.stdin, process.stdout
        self._numbers = itertools.count()
        self._calls: dict[int, asyncio.Future[Json | None]] = {}
        self._output: asyncio.Queue[list[Any] | None] = asyncio.Queue()
        self._listener: asyncio.Task[None] | None = None

    @classmethod
    async def start(cls, options: EmbeddedOptions) -> tuple["Child", Json]:
        """The worker, once its model is loaded, and its description of that model."""
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "thinkcap_backends.embedded.worker"),
            orjson.dumps(asdict(options)),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            limit=_LONGEST_LINE,
            start_new_session=True,  # Ctrl-C is for the proxy, which lets turns finish
        )
        child = cls(process)
        try:
            crashed = b'{"error": "the engine crashed; it may have run out of memory"}'
            hello = orjson.loads(await child._stdout.readline() or crashed)
            if "error" in hello:
                raise SetupError(f"cannot load {options.path}: {hello['error']}")
        except BaseException:
            await child.close()
            raise
        child._listener = asyncio.create_task(child._listen())
        return child, hello

    @property
    def alive(self) -> bool:
        return self._listener is not None and not self._listener.done()

    async def close(self) -> None:
        with suppress(ProcessLookupError):
            self._process.kill()
        await self._process.wait()

    def send(self, operation: str, **arguments: Any) -> None:
        if self.alive and not self._stdin.is_closing():
            self._stdin.write(orjson.dumps({"op": operation, **arguments}) + b"\n")

    async def call(self, operation: str, **arguments: Any) -> Any:
        number = next(self._numbers)
        reply = self._calls[number] = asyncio.get_running_loop().create_future()
        try:
            self.send(operation, call=number, **arguments)
            message = await reply if self.alive else None
        finally:
            del self._calls[number]
        if message is None:
            raise _crash()
        if "error" in message:
            raise Rejected(message["error"])
        return message["result"]

    async def output(self) -> list[Any]:
        """The running leg's next messages."""
        messages = await self._output.get() if self.alive or not self._output.empty() else None
        if messages is None:
            raise _crash()
        return messages

    async def _listen(self) -> None:
        unfinished = b""
        while chunk := await self._stdout.read(1 << 20):
            *lines, unfinished = (unfinished + chunk).split(b"\n")
            output = []
            for message in map(orjson.loads, lines):
                if isinstance(message, dict) and "call" in message:
                    self._answer(message["call"], message)
                else:
                    output.append(message)
            if output:
                self._output.put_nowait(output)
        self._output.put_nowait(None)
        for number in self._calls:
            self._answer(number, None)

    def _answer(self, number: int, message: Json | None) -> None:
        if (reply := self._calls.get(number)) and not reply.done():
            reply.set_result(message)


def _crash() -> EngineLost:
    return EngineLost("the embedded engine crashed")
