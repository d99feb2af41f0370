"""The child process: it takes commands on stdin, and ends when that closes."""

import os
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any

import orjson

from thinkcap_backends.engines.embedded.faults import told
from thinkcap_backends.engines.embedded.options import EmbeddedOptions
from thinkcap_backends.leg import Json, Leg
from thinkcap_backends.media import Placed
from thinkcap_backends.protocol import Chat

if TYPE_CHECKING:
    from thinkcap_backends.engines.embedded.runner import Runner


class Worker:
    """Runs the model in one thread, and renders and tokenizes in others."""

    _runner: "Runner"

    def __init__(self) -> None:
        self._pipe = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)  # whatever native code prints must stay out of the pipe
        self._writing = threading.Lock()
        self._commands: SimpleQueue[Json] = SimpleQueue()

    def serve(self, options: EmbeddedOptions) -> None:
        answering = ThreadPoolExecutor(2)
        threading.Thread(target=self._work, args=[options]).start()
        threading.Thread(target=self._pulse, args=[options.pulse_seconds], daemon=True).start()
        for line in sys.stdin.buffer:
            if "call" in (command := orjson.loads(line)):
                answering.submit(self._answer, command)
            else:
                self._commands.put(command)
        os._exit(0)  # the proxy is gone, so do not wait for native code

    def _send(self, message: Any) -> None:
        line = orjson.dumps(message, option=orjson.OPT_APPEND_NEWLINE)
        with self._writing:
            self._pipe.write(line)
            self._pipe.flush()

    def _pulse(self, seconds: float) -> None:
        """Tell the proxy that silence is no stall: the model is loading, idle or reading."""
        while True:
            time.sleep(seconds)
            if not hasattr(self, "_runner") or time.monotonic() < self._runner.quiet_until:
                self._send(None)

    def _work(self, options: EmbeddedOptions) -> None:
        try:
            self._load(options)
        except Exception as error:
            self._send({"error": str(error)})
            return
        try:
            self._run()
        except Exception:  # The proxy starts another worker, on which every turn goes on.
            traceback.print_exc()
            os._exit(1)

    def _load(self, options: EmbeddedOptions) -> None:
        # Loading the native library can fail too, and the proxy should hear why.
        from thinkcap_backends.engines.embedded.model import LoadedModel
        from thinkcap_backends.engines.embedded.runner import Runner

        self._model = LoadedModel(options)
        self._runner = Runner(self._model, options.cache_ram)
        self._send(self._model.describe())

    def _run(self) -> None:
        runner, commands, is_busy = self._runner, self._commands, False
        while True:
            if not is_busy:
                self._obey(commands.get())
            while not commands.empty():
                self._obey(commands.get())
            is_busy = runner.step()
            if runner.messages:
                self._send(runner.messages)
                runner.messages.clear()

    def _obey(self, command: Json) -> None:
        runner, turn = self._runner, command["turn"]
        match command["op"]:
            case "generate":
                (channel, leg), *probes = command["legs"]
                media = tuple(Placed(**each) for each in command["media"])
                runner.generate(turn, channel, Leg(**leg, media=media))
                for channel, leg in probes:
                    runner.fork(turn, channel, Leg(**leg))
            case "join":
                runner.join(turn, kept=command["kept"])
            case "stop":
                runner.stop(turn)
            case "leave":
                runner.leave(turn)

    def _answer(self, command: Json) -> None:
        """Every call gets a reply, even one whose result cannot be sent, or it would hang."""
        try:
            self._send({"call": command["call"], "result": self._result(command)})
        except Exception as error:
            self._send({"call": command["call"], **told(error)})

    def _result(self, command: Json) -> object:
        if command["op"] == "render":
            return self._model.render(Chat(**command["chat"]))
        if command["op"] == "measure":
            assert self._model.projector
            return self._model.projector.measure(command["data"])
        return [self._model.tokenize(text) for text in command["texts"]]


if __name__ == "__main__":
    Worker().serve(EmbeddedOptions(**orjson.loads(sys.argv[1])))
