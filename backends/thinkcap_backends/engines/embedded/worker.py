"""The child process: it takes commands on stdin, and ends when that closes."""

import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

import orjson

from thinkcap_backends.engines.embedded.options import PULSES_PER_TIMEOUT, EmbeddedOptions
from thinkcap_backends.errors import Failure, Rejected
from thinkcap_backends.leg import Json, Leg
from thinkcap_backends.protocol import Chat

if TYPE_CHECKING:
    from thinkcap_backends.engines.embedded.runner import Runner


class Worker:
    """Runs legs in one thread, and renders and tokenizes in others."""

    _runner: "Runner"

    def __init__(self) -> None:
        self._pipe = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)  # whatever native code prints must stay out of the pipe
        self._writing = threading.Lock()

    def serve(self, options: EmbeddedOptions) -> None:
        generating, answering = ThreadPoolExecutor(1), ThreadPoolExecutor(2)
        generating.submit(self._load, options)
        threading.Thread(target=self._pulse, args=[options.stall_timeout], daemon=True).start()
        for line in sys.stdin.buffer:
            command = orjson.loads(line)
            match command["op"]:
                case "generate":
                    self._runner.stopping = self._runner.aborting = False
                    generating.submit(self._generate, Leg(**command["leg"]))
                case "stop":
                    self._runner.stopping = True
                case "abort":
                    self._runner.stopping = self._runner.aborting = True
                case _:
                    answering.submit(self._answer, command)
        os._exit(0)  # the proxy is gone, so do not wait for native code

    def _send(self, message: Any) -> None:
        line = orjson.dumps(message, option=orjson.OPT_APPEND_NEWLINE)
        with self._writing:
            self._pipe.write(line)
            self._pipe.flush()

    def _pulse(self, stall_timeout: float) -> None:
        """Tell the proxy that silence is no stall: the model is loading, idle or reading."""
        while True:
            time.sleep(stall_timeout / PULSES_PER_TIMEOUT)
            if not hasattr(self, "_runner") or time.monotonic() < self._runner.quiet_until:
                self._send(None)

    def _load(self, options: EmbeddedOptions) -> None:
        try:
            # Loading the native library can fail too, and the proxy should hear why.
            from thinkcap_backends.engines.embedded.model import LoadedModel
            from thinkcap_backends.engines.embedded.runner import Runner

            self._model = LoadedModel(options)
            self._runner = Runner(self._model, options.cache_ram)
            self._send(self._model.describe())
        except Exception as error:
            self._send({"error": str(error)})

    def _generate(self, leg: Leg) -> None:
        try:
            self._send(self._runner.run(leg, self._send))
        except Exception as error:
            blame = {"param": error.param} if isinstance(error, Rejected) else {}
            self._send({"error": _explain(error), **blame})

    def _answer(self, command: Json) -> None:
        """Every call gets a reply, even one whose result cannot be sent, or it would hang."""
        try:
            self._send({"call": command["call"], "result": self._result(command)})
        except Exception as error:
            self._send({"call": command["call"], "error": _explain(error)})

    def _result(self, command: Json) -> object:
        if command["op"] == "render":
            return self._model.render(Chat(**command["chat"]))
        return [self._model.tokenize(text) for text in command["texts"]]


def _explain(error: Exception) -> str:
    text = str(error) if isinstance(error, Failure) else f"the embedded engine failed: {error!r}"
    return text.encode(errors="replace").decode()


if __name__ == "__main__":
    Worker().serve(EmbeddedOptions(**orjson.loads(sys.argv[1])))
