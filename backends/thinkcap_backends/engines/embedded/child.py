"""The proxy's end of the pipes to the worker process.

Both ways, a message is a line of JSON. From the worker, a list holds what one step has to say to
each leg, an object answers a call, and a null is its pulse.
"""

import asyncio
import itertools
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from typing import Any

import orjson
import structlog

from thinkcap_backends.engines.embedded.options import EmbeddedOptions
from thinkcap_backends.errors import EngineLost, Rejected, SetupError
from thinkcap_backends.leg import Json

_LONGEST_LINE = 1 << 30
_PULSES_TO_WORRY = 5
_STARTING_SECONDS = 60  # Python and the native libraries load before the first pulse can be sent

log = structlog.get_logger()


class Child:
    """The worker process. It is killed if it shows no sign of life for the stall timeout."""

    def __init__(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdin and process.stdout
        self._process, self._stdin, self._stdout = process, process.stdin, process.stdout
        self._numbers = itertools.count()
        self._calls: dict[int, asyncio.Future[Json | None]] = {}
        self._channels: dict[int, asyncio.Queue[list[Any] | None]] = {}
        self._listener: asyncio.Task[None] | None = None
        self._watcher: asyncio.Task[None] | None = None
        self._missed_pulses = 0
        self._fate: str | None = None

    @classmethod
    async def start(cls, options: EmbeddedOptions) -> tuple["Child", Json]:
        """The worker, once its model is loaded, and its description of that model."""
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "thinkcap_backends.engines.embedded.worker"),
            orjson.dumps(asdict(options)),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            limit=_LONGEST_LINE,
            start_new_session=True,  # Ctrl-C is for the proxy, which lets turns finish
        )
        child = cls(process)
        try:
            hello = await child._hello(options.stall_timeout + _STARTING_SECONDS)
            if "error" in hello:
                raise SetupError(f"cannot load {options.path}: {hello['error']}")
        except BaseException:
            await child.close()
            raise
        if warning := hello["warning"]:
            log.warning(warning)
        child._listener = asyncio.create_task(child._listen())
        child._watcher = asyncio.create_task(
            child._watch(options.stall_timeout, options.pulse_seconds)
        )
        return child, hello

    @property
    def alive(self) -> bool:
        return self._listener is not None and self._fate is None

    @property
    def is_silent(self) -> bool:
        return self._missed_pulses > _PULSES_TO_WORRY

    async def close(self) -> None:
        self._end("was stopped")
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
            raise self._loss()
        if "error" in message:
            raise Rejected(message["error"])
        return message["result"]

    @contextmanager
    def channel(self) -> Iterator[int]:
        """A number for one leg's messages. Those that come after it has closed are dropped."""
        self._channels[number := next(self._numbers)] = asyncio.Queue()
        try:
            yield number
        finally:
            del self._channels[number]

    async def output(self, channel: int) -> list[Any]:
        """A leg's next messages."""
        queue = self._channels[channel]
        messages = await queue.get() if self.alive or not queue.empty() else None
        if messages is None:
            raise self._loss()
        return messages

    async def _hello(self, patience: float) -> Json:
        crashed = b'{"error": "the engine crashed; it may have run out of memory"}'
        hello: Json | None = None
        try:
            while hello is None:
                line = await asyncio.wait_for(self._stdout.readline(), patience)
                hello = orjson.loads(line or crashed)
        except TimeoutError:
            return {"error": "the engine froze"}
        return hello

    async def _listen(self) -> None:
        unfinished = b""
        while chunk := await self._stdout.read(1 << 20):
            *lines, unfinished = (unfinished + chunk).split(b"\n")
            output: defaultdict[int, list[Any]] = defaultdict(list)
            for message in map(orjson.loads, lines):
                if isinstance(message, dict):
                    # This is no sign of life, because other threads answer beside a stuck leg.
                    self._answer(message["call"], message)
                    continue
                self._missed_pulses = 0
                for channel, said in message or ():
                    output[channel].append(said)
            for channel, messages in output.items():
                if self.alive and channel in self._channels:
                    self._channels[channel].put_nowait(messages)
        self._end("crashed")

    async def _watch(self, stall_timeout: float, pulse_seconds: float) -> None:
        # Counting pulses, and not seconds, keeps a pause of the proxy itself from being blamed.
        while self._missed_pulses * pulse_seconds <= stall_timeout:
            self._missed_pulses += 1
            await asyncio.sleep(pulse_seconds)
        log.warning("the embedded engine is frozen, so it is killed", stall_timeout=stall_timeout)
        self._end(f"stalled for {stall_timeout:g} s")

    def _end(self, fate: str) -> None:
        """Kill the process, and wake everyone who waits for it."""
        if self._fate is not None:
            return
        self._fate = fate
        with suppress(ProcessLookupError):
            self._process.kill()
        if self._watcher:
            self._watcher.cancel()
        for queue in self._channels.values():
            queue.put_nowait(None)
        for number in self._calls:
            self._answer(number, None)

    def _answer(self, number: int, message: Json | None) -> None:
        if (reply := self._calls.get(number)) and not reply.done():
            reply.set_result(message)

    def _loss(self) -> EngineLost:
        return EngineLost(f"the embedded engine {self._fate}")
