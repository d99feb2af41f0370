"""A turn as Ollama writes it: one object, or a line of JSON for each piece."""

import time
from abc import abstractmethod
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import groupby

import orjson

from thinkcap.core.events import Answer, CallEnd, Event, Logprobs, Markup, Outcome, Thought
from thinkcap.dialects.dialect import Writer
from thinkcap.dialects.errors import ollama_error
from thinkcap.dialects.ollama import context
from thinkcap.dialects.ollama.options import Body
from thinkcap.dialects.reply import Block, Reply, report
from thinkcap_backends.errors import Failure
from thinkcap_backends.leg import Json

_LOGPROB_FIELDS = ("token", "logprob", "bytes")


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")


class Lines(Writer):
    """What chat and generate share. Ollama leaves out every field that is empty but the text."""

    id_prefix = "ollama-"
    stream_type = "application/x-ndjson"

    def __init__(self, body: Body) -> None:
        super().__init__()
        self.reply = Reply()
        self._model, self._alternatives = body.model, body.top_logprobs
        self._unloads = body.keep_alive == 0
        self._began = time.monotonic()
        self._calls = 0
        self._blank = self.said("", "", [])

    @abstractmethod
    def said(self, answer: str, thought: str, calls: list[Json]) -> Json: ...

    def loaded(self) -> Json:
        """The reply to a request that asks for no turn."""
        return self._piece() | {"done": True, "done_reason": "unload" if self._unloads else "load"}

    def whole(self, choices: Sequence[list[Event]]) -> Json:
        return self._piece(self._fields(choices[0])) | self.ending(self.reply.outcome)

    def begin(self) -> bytes:
        return b""

    def write(self, choice: int, events: list[Event]) -> bytes:
        """Clients show either the thinking or the answer of a line, so none has both."""
        lines = []
        for _, alike in groupby(events, lambda event: isinstance(event, Thought)):
            if (fields := self._fields(list(alike))) != self._blank:
                lines.append(self._piece(fields))
        if isinstance(outcome := events[-1], Outcome):
            lines.append(self._piece() | self.ending(outcome))
        return b"".join(map(_line, lines))

    def ping(self) -> bytes:
        return _line(self._piece())

    def fail(self, failure: Failure) -> bytes:
        return _line(ollama_error(failure))

    def ending(self, outcome: Outcome) -> Json:
        now, ledger = time.monotonic(), self.run.ledger
        seated = (ledger and ledger.seated_at) or self._began
        first = (ledger and ledger.first_token_at) or now
        return {
            "done": True,
            "done_reason": "length" if outcome.finish == "length" else "stop",
            "total_duration": _nanoseconds(now - self._began),
            "load_duration": _nanoseconds(seated - self._began),
            "prompt_eval_count": outcome.prompt_tokens,
            "prompt_eval_duration": _nanoseconds(first - seated),
            "eval_count": outcome.completion_tokens,
            "eval_duration": _nanoseconds(now - first),
            "thinkcap": report(outcome),
        }

    def answer_in(self, event: Event) -> str:
        return event.text if isinstance(event, Answer) else ""

    def _piece(self, fields: Json | None = None) -> Json:
        envelope = {"model": self._model or self.run.name, "created_at": timestamp(time.time())}
        return envelope | (fields or self._blank) | {"done": False}

    def _fields(self, events: list[Event]) -> Json:
        calls = []
        for event in events:
            self.reply.add(event)
            if isinstance(event, CallEnd):
                calls.append(self._call(self.reply.blocks[-1]))
        thought = "".join(event.text for event in events if isinstance(event, Thought))
        entries = [e for event in events if isinstance(event, Logprobs) for e in event.entries]
        said = self.said("".join(map(self.answer_in, events)), thought, calls)
        return said | _present(logprobs=list(map(self._logprob, entries)))

    def _call(self, block: Block) -> Json:
        # As text, a number keeps every digit. JSON has line breaks only between its values.
        arguments = orjson.Fragment(block.text.replace("\n", " ").replace("\r", " ") or "{}")
        function = {"index": self._calls, "name": block.name, "arguments": arguments}
        self._calls += 1
        return {"id": block.call_id, "function": function}

    def _logprob(self, entry: Json) -> Json:
        own, *others = (
            {name: each.get(name) for name in _LOGPROB_FIELDS}
            for each in (entry, *entry["top_logprobs"][: self._alternatives])
        )
        return own | _present(top_logprobs=others)


class ChatLines(Lines):
    """The reply of `/api/chat`."""

    def said(self, answer: str, thought: str, calls: list[Json]) -> Json:
        more = _present(thinking=thought, tool_calls=calls)
        return {"message": {"role": "assistant", "content": answer, **more}}


class GenerateLines(Lines):
    """The reply of `/api/generate`."""

    def __init__(self, body: Body, asked: list[Json] | None) -> None:
        """`asked` is the conversation so far, or None for a raw prompt."""
        super().__init__(body)
        self._asked = asked
        self._keeps_space = asked is None

    def said(self, answer: str, thought: str, calls: list[Json]) -> Json:
        return {"response": answer, **_present(thinking=thought)}

    def answer_in(self, event: Event) -> str:
        """The space with which a raw prompt is continued is a part of the text."""
        if isinstance(event, Markup):
            self._keeps_space &= event.text.isspace()
            return event.text if self._keeps_space else ""
        return super().answer_in(event)

    def ending(self, outcome: Outcome) -> Json:
        if self._asked is None:
            return super().ending(outcome)
        answer = {"role": "assistant", "content": self.reply.text("answer")}
        return super().ending(outcome) | {"context": context.packed([*self._asked, answer])}


def _present(**fields: object) -> Json:
    return {name: value for name, value in fields.items() if value}


def _line(message: Json) -> bytes:
    return orjson.dumps(message, option=orjson.OPT_APPEND_NEWLINE)


def _nanoseconds(seconds: float) -> int:
    """Clients divide by these, so none is zero."""
    return max(int(seconds * 1e9), 1)
