"""The child process: it takes commands on stdin, and ends when that closes."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import orjson

from thinkcap_backends.embedded.options import EmbeddedOptions
from thinkcap_backends.errors import Failure, Rejected
from thinkcap_backends.leg import Json, Leg
from thinkcap_backends.protocol import Chat


class Worker:
    def __init__(self) -> None:
        self._pipe = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)  # whatever native code prints must stay out of the pipe
        self._writing = threading.Lock()

    def serve(self, options: EmbeddedOptions) -> None:
        generating, answering = ThreadPoolExecutor(1), ThreadPoolExecutor(2)
        generating.submit(self._load, options)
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

    def _load(self, options: EmbeddedOptions) -> None:
        try:
            # Loading the native library can fail too, and the proxy should hear why.
            from thinkcap_backends.embedded.model import Model
            from thinkcap_backends.embedded.runner import Runner

            self._model = Model(options)
            self._runner = Runner(self._model)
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
