"""Finds and starts the real engines. The benchmarks use this too."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from collections import deque
from contextlib import suppress
from pathlib import Path

CACHE = Path(os.environ.get("ENGINE_CACHE") or Path.home() / ".cache/thinkcap")
SOURCE = max((p for p in CACHE.glob("llama.cpp-*") if (p / "models").is_dir()), default=None)
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
_LATELY_GIVEN = deque(maxlen=500)


def server_binary(build):
    """`current` has the control route, and `b9222` has not."""
    if build == "b9222":
        return shutil.which(CACHE / "llama.cpp-b9222/bin/llama-server")
    return (SOURCE and shutil.which(SOURCE / "build/bin/llama-server")) or shutil.which(
        "llama-server"
    )


def free_port():
    """A server is slow to bind it, so neither the system nor another worker may give it out."""
    first = 10_000 + 2000 * int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:])
    while True:
        port = first + secrets.randbelow(2000)
        if port not in _LATELY_GIVEN:
            with suppress(OSError), socket.create_server(("127.0.0.1", port)):
                _LATELY_GIVEN.append(port)
                return port


class Reply:
    def __init__(self, response):
        self.status, self.headers = response.status, response.headers
        self.text = response.read().decode(errors="replace")

    @property
    def json(self):
        return json.loads(self.text)

    @property
    def events(self):
        lines = (line for line in self.text.splitlines() if line.startswith("data: {"))
        return [json.loads(line[6:]) for line in lines]


def fetch(url, body=None, headers=None, method=None):
    data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
    headers = {"Content-Type": "application/json", **(headers or {})}
    try:
        with DIRECT.open(urllib.request.Request(url, data, headers, method=method)) as response:
            return Reply(response)
    except urllib.error.HTTPError as error:
        with error:
            return Reply(error)


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.01)
    return result


class Process:
    """A server on a loopback port, which can be killed and started again."""

    def __init__(self, command, ready="/health", port=None, env=None, seconds=60):
        self.port = port or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.command = [*map(str, command), "--port", str(self.port)]
        self._ready, self._env, self._seconds = ready, os.environ | (env or {}), seconds
        self._log = tempfile.TemporaryFile("a+")  # noqa: SIM115

    def start(self):
        self.process = subprocess.Popen(
            self.command, stdout=self._log, stderr=self._log, env=self._env
        )
        try:
            wait_for(self._is_up, self._seconds)
        except BaseException:
            self.kill()
            raise
        return self

    def _is_up(self):
        assert self.process.poll() is None, self.log
        try:
            return fetch(self.url + self._ready).status == 200
        except OSError:
            return False

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.process.terminate()  # a router has children of its own to stop
        try:
            self.process.wait(1)
        except subprocess.TimeoutExpired:
            self.kill()
        self._log.close()

    @property
    def log(self):
        self._log.seek(0)
        return self._log.read()


class LlamaServer(Process):
    def __init__(self, binary, model, *flags, slots=1, context=8192, port=None):
        parallel = (
            ["--parallel", slots, "--ctx-size", context * slots] if slots else ["-c", context]
        )
        source = ["--model", model] if model else []
        super().__init__(
            [binary, *source, "--threads", 1, "--metrics", *parallel, *flags], port=port
        )

    def metric(self, name):
        lines = fetch(self.url + "/metrics").text.splitlines()
        return int(float(next(x for x in lines if x.startswith(f"llamacpp:{name} ")).split()[1]))

    @property
    def tokens_read(self):
        return self.metric("prompt_tokens_total")

    @property
    def loads(self):
        """How often a router has started a model."""
        return self.log.count("spawning server instance with name=")

    @property
    def busy(self):
        return any(slot["is_processing"] for slot in fetch(self.url + "/slots").json)


def python_server(model, context=4096):
    command = [sys.executable, "-m", "llama_cpp.server", "--model", model, "--host", "127.0.0.1"]
    flags = ["--n_ctx", context, "--n_threads", 1, "--n_threads_batch", 1, "--verbose", "false"]
    return Process(command + flags, ready="/v1/models")


def thinkcap(*flags, ready="/ready", env=None, python=sys.executable):
    """Its default state folder is one of its own, and lasts for as long as the object does."""
    folder = tempfile.TemporaryDirectory()
    env = {"STATE_DIRECTORY": folder.name, **(env or {})}
    process = Process([python, "-m", "thinkcap", "serve", *flags], ready=ready, env=env)
    process.folder = folder
    return process
