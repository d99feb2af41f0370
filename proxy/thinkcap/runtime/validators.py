"""The processes that check values against schemas."""

import asyncio
import json
import pickle
import subprocess
import sys
import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from thinkcap.runtime import validator
from thinkcap.runtime.validator import Finding

Job = tuple[Any, str]
"""A schema, and the JSON text to check against it."""

_MOST_PROCESSES = 4
_GIVEN_UP = Finding(False, "was not checked, since the check failed or ran past its limits")


class _Process:
    """One validator. It ends by itself when it is idle, takes too long, or loses its parent."""

    def __init__(self) -> None:
        self._process = subprocess.Popen(
            (sys.executable, "-P", validator.__file__),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # Ctrl-C is for the proxy, which lets turns finish
        )
        self._used = time.monotonic()
        # Unless somebody waits for it, a process that has ended by itself lingers as a zombie.
        threading.Thread(target=self._process.wait, daemon=True).start()

    @property
    def usable(self) -> bool:
        fresh = time.monotonic() - self._used < validator.IDLE_SECONDS * 0.9
        return fresh and self._process.poll() is None

    def findings(self, jobs: list[Job]) -> list[Finding | None]:
        assert self._process.stdin and self._process.stdout
        self._process.stdin.write(pickle.dumps(jobs))
        self._process.stdin.flush()
        found = json.loads(self._process.stdout.readline())
        self._used = time.monotonic()
        return [each and Finding(*each) for each in found]

    def close(self) -> None:
        with suppress(OSError), self._process:
            self._process.kill()


class _Validators:
    """A few processes, started as they are needed, so that one slow check delays no other."""

    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(_MOST_PROCESSES, "validation")
        self._idle: deque[_Process] = deque()
        self._warm_until = 0.0

    def warm_up(self) -> None:
        """Start a process while the model writes, so that the reply does not wait for that."""
        if (now := time.monotonic()) > self._warm_until:
            self._warm_until = now + validator.IDLE_SECONDS / 4
            self._threads.submit(lambda: self._idle.append(self._take()))

    async def findings(self, jobs: list[Job]) -> list[Finding | None]:
        return await asyncio.wrap_future(self._threads.submit(self._ask, jobs))

    def _ask(self, jobs: list[Job]) -> list[Finding | None]:
        process = None
        try:
            process = self._take()
            found = process.findings(jobs)
        except (OSError, ValueError, RecursionError):
            if process:
                process.close()
            return [_GIVEN_UP] * len(jobs)
        self._idle.append(process)
        return found

    def _take(self) -> _Process:
        with suppress(IndexError):
            while not (process := self._idle.pop()).usable:
                process.close()
            return process
        return _Process()


validators = _Validators()
