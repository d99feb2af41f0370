"""A proxy in a thread of the test's own process, with the official clients pointed at it."""

import argparse
import asyncio
import tempfile
import threading
from concurrent.futures import Future
from contextlib import AsyncExitStack, closing
from dataclasses import dataclass
from functools import cached_property

import anthropic
import openai
from aiohttp import web

from tests.support.engines import fetch, wait_for
from thinkcap.commands.engines import open_service, prepare
from thinkcap.config.load import add_flags, load
from thinkcap.server.app import App
from thinkcap.server.state import State

QUESTION = [{"role": "user", "content": "What is six times seven?"}]


def settings_from(*flags, environment=None):
    parser = argparse.ArgumentParser()
    add_flags(parser)
    return load(parser.parse_args(list(map(str, flags))), environment or {})


@dataclass
class Result:
    thought: str
    answer: str
    calls: list
    finish: str
    usage: object
    report: dict

    @property
    def thinking(self):
        return self.usage.completion_tokens_details.reasoning_tokens


class Proxy:
    def __init__(self, *flags, upstream=None):
        self.upstream = upstream
        self._folder = tempfile.TemporaryDirectory()
        self._settings = settings_from("--state", self._folder.name, *flags)

    def __enter__(self):
        started = Future()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve(started)))
        self._thread.start()
        self.url = started.result()
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._done.set)
        self._thread.join()
        self._folder.cleanup()

    async def _serve(self, started):
        self._loop, self._done = asyncio.get_running_loop(), asyncio.Event()
        try:
            async with AsyncExitStack() as stack:
                self.state = stack.enter_context(closing(State.open(self._settings)))
                opening = open_service(self._settings, prepare(self._settings))
                service = await stack.enter_async_context(opening)
                self.app, self.pool = App(service, self.state), service.pool
                runner = web.AppRunner(
                    self.app.application(), handler_cancellation=True, shutdown_timeout=0.1
                )
                await runner.setup()
                await web.TCPSite(runner, "127.0.0.1", 0).start()
                watching = asyncio.create_task(service.pool.watch(service.profile, lambda _: None))
                started.set_result(f"http://127.0.0.1:{runner.addresses[0][1]}")
                await self._done.wait()
                watching.cancel()
                await runner.cleanup()
        except Exception as error:
            started.set_exception(error)

    @cached_property
    def openai(self):
        return openai.OpenAI(base_url=self.url + "/v1", api_key="none", max_retries=0)

    @cached_property
    def anthropic(self):
        return anthropic.Anthropic(base_url=self.url, api_key="none", max_retries=0)

    @property
    def running(self):
        return list(self.app.activity.running)

    @property
    def recent(self):
        """The turns of all keys that have ended, the oldest first."""
        turns = (ended for own in self.app.activity.histories.values() for ended in own.turns)
        return sorted(turns, key=lambda ended: ended.at)

    def ended(self):
        """The latest turn, which is noted a moment after its client has the reply."""
        wait_for(lambda: not self.running)
        return self.recent[-1]

    def get(self, path, **options):
        return fetch(self.url + path, **options)

    def post(self, path, body, **options):
        return fetch(self.url + path, body, **options)

    def chat(self, headers=None, **fields):
        return self.post("/v1/chat/completions", {"messages": QUESTION, **fields}, headers=headers)

    def answer_now(self, response_id, **options):
        body = {"id": response_id, "action": "reasoning_end"}
        return self.post("/v1/chat/completions/control", body, **options).json

    def create(self, budget=None, messages=QUESTION, stream=False, **fields):
        body = {"temperature": 0, "reasoning_budget_tokens": budget, **fields}
        return self.openai.chat.completions.create(
            model="any", messages=messages, stream=stream, extra_body=body
        )

    def ask(self, budget=None, **fields):
        response = self.create(budget, **fields)
        choice = response.choices[0]
        calls = [(c.function.name, c.function.arguments) for c in choice.message.tool_calls or ()]
        thought = getattr(choice.message, "reasoning_content", "")
        return Result(
            thought,
            choice.message.content,
            calls,
            choice.finish_reason,
            response.usage,
            response.thinkcap,
        )

    def stream(self, budget=None, on_thought=None, **fields):
        """`on_thought(id)` is called once, when some thinking has arrived."""
        result = Result("", "", [], None, None, None)
        for chunk in self.create(
            budget, stream=True, stream_options={"include_usage": True}, **fields
        ):
            result.usage = chunk.usage
            for choice in chunk.choices:
                _add_delta(result, choice.delta)
                if choice.finish_reason:
                    result.finish, result.report = choice.finish_reason, chunk.thinkcap
            if on_thought and len(result.thought) > 200:
                on_thought(chunk.id)
                on_thought = None
        return result


def _add_delta(result, delta):
    thought = getattr(delta, "reasoning_content", "")
    assert not (thought and delta.content)
    result.thought += thought
    result.answer += delta.content or ""
    for call in delta.tool_calls or ():
        if call.id:
            result.calls.append((call.function.name, ""))
        name, arguments = result.calls[call.index]
        result.calls[call.index] = name, arguments + call.function.arguments
