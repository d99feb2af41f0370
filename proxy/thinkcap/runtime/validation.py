"""Checks a finished answer and each call against its schema, which no grammar holds in full."""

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
from dataclasses import replace
from typing import Any

from thinkcap.core.events import Answer, CallArguments, CallEnd, CallStart, Emit, Event, Outcome
from thinkcap.core.request import Request
from thinkcap.runtime import validator

Job = tuple[Any, str]
"""A schema, and the JSON text to check against it."""

_MOST_PROCESSES = 4
_MOST_FAULTS_TOLD = 4


class Validation:
    """Watches one turn's events on their way to the client, and then adds to its `warning`."""

    def __init__(self, request: Request, emit: Emit) -> None:
        self._request = request
        self._emit = emit
        self._answer: list[str] = []
        self._name = ""
        self._arguments: list[str] = []
        self._calls: list[tuple[str, str]] = []

    def emit(self, events: list[Event]) -> None:
        if self._request.tools or self._request.schema is not None:
            for event in events:
                self._note(event)
        self._emit(events)

    def _note(self, event: Event) -> None:
        match event:
            case Answer(text) if self._request.schema is not None:
                if not self._answer:
                    _validators.warm_up()
                self._answer.append(text)
            case CallStart(_, name):
                _validators.warm_up()
                self._name, self._arguments = name, []
            case CallArguments(text):
                self._arguments.append(text)
            case CallEnd():
                self._calls.append((self._name, "".join(self._arguments)))

    async def checked(self, outcome: Outcome) -> Outcome:
        tools = (tool["function"] for tool in self._request.tools)
        schemas = {function["name"]: function.get("parameters", {}) for function in tools}
        faults, subjects, jobs = [], [], []
        for name, text in dict.fromkeys(self._calls):
            if name in schemas:
                subjects.append(f"the call to {name}")
                jobs.append((schemas[name], text or "{}"))
            else:
                faults.append(f"the model called {name[:100]}, which is not one of the tools")
        # An answer that ran out of tokens is not finished, and the finish reason says so.
        if self._request.schema is not None and outcome.finish == "stop":
            subjects.append("the answer")
            jobs.append((self._request.schema, "".join(self._answer)))
        found = await _validators.faults(jobs) if jobs else []
        faults += [f"{what} {fault}" for what, fault in zip(subjects, found, strict=True) if fault]
        told = [outcome.warning, *list(dict.fromkeys(faults))[:_MOST_FAULTS_TOLD]]
        return replace(outcome, warning="; ".join(filter(None, told))) if faults else outcome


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

    def faults(self, jobs: list[Job]) -> list[str | None]:
        assert self._process.stdin and self._process.stdout
        self._process.stdin.write(pickle.dumps(jobs))
        self._process.stdin.flush()
        found: list[str | None] = json.loads(self._process.stdout.readline())
        self._used = time.monotonic()
        return found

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

    async def faults(self, jobs: list[Job]) -> list[str | None]:
        return await asyncio.wrap_future(self._threads.submit(self._ask, jobs))

    def _ask(self, jobs: list[Job]) -> list[str | None]:
        process = None
        try:
            process = self._take()
            found = process.faults(jobs)
        except (OSError, ValueError, RecursionError):
            if process:
                process.close()
            return ["was not checked, since the check failed or ran past its limits"] * len(jobs)
        self._idle.append(process)
        return found

    def _take(self) -> _Process:
        with suppress(IndexError):
            while not (process := self._idle.pop()).usable:
                process.close()
            return process
        return _Process()


_validators = _Validators()
