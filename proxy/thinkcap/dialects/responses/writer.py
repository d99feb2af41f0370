"""A turn, as a response and its events."""

import asyncio
import itertools
import json
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass

from thinkcap.core.events import Event, Outcome, Pace, Progress
from thinkcap.core.jsontext import mended
from thinkcap.dialects.dialect import BlockWriter
from thinkcap.dialects.errors import Cancelled, openai_error
from thinkcap.dialects.reply import Block, Reply, report
from thinkcap.dialects.responses.echo import echo, summary_asked
from thinkcap.dialects.sealed import seal
from thinkcap_backends.errors import Failure
from thinkcap_backends.leg import Json

_ID_PREFIXES = {"thought": "rs", "answer": "msg", "call": "fc"}
_TEXT_TYPES = {"thought": "reasoning_text", "answer": "output_text"}


@dataclass(frozen=True)
class ToolName:
    """A tool as the client names it. The model sees a namespace as a prefix of the name."""

    name: str
    namespace: str | None = None
    custom: bool = False
    """It takes free text, which the model writes as the one argument `input`."""

    @property
    def flat(self) -> str:
        return f"{self.namespace.rstrip('_')}__{self.name}" if self.namespace else self.name


class ResponseWriter(BlockWriter):
    """Writes a turn as a response, or as its stream of events."""

    id_prefix = "resp_"

    def __init__(self, body: Json, tools: Iterable[ToolName]) -> None:
        super().__init__()
        self.store: Callable[[Json], asyncio.Future[None] | None] = lambda _: None
        """Gets the last state of the response, before any client does."""
        self._storing: asyncio.Future[None] | None = None
        self._last_event: Json | None = None
        self._echo = echo(body)
        self._summarizes = summary_asked(body) is not None
        self._seals = "reasoning.encrypted_content" in (body.get("include") or ())
        self._timings: Json = {}
        self._tools = {tool.flat: tool for tool in tools}
        self._numbers = itertools.count()

    def frame(self, message: Json) -> bytes:
        return super().frame(message | {"sequence_number": next(self._numbers)})

    @staticmethod
    def ending_of(number: int) -> bytes:
        """The last bytes of that event. A text cannot hold them, since JSON escapes a newline."""
        return b'"sequence_number":%d}\n\n' % number

    def whole(self, choices: Sequence[list[Event]]) -> Json:
        reply = Reply(choices[0])
        return self._final(reply.whole_blocks, reply.outcome)

    def begin(self) -> bytes:
        created = {"type": "response.created", "response": self.without_output("in_progress")}
        return self.frame(created) + self.ping()

    def ping(self) -> bytes:
        # Codex CLI gives up on a stream without events, however many comments it has.
        return self.frame(self._in_progress())

    def fail(self, failure: Failure) -> bytes:
        response, self._last_event = self._last(self.failed(failure)), None
        error, failed = response["error"], {"type": "response.failed", "response": response}
        # OpenAI's clients raise only on an event that has an `error` member.
        return self.frame(failed) + self.frame({**error, "type": "error", "error": error})

    async def settle(self) -> None:
        if self._storing:
            await asyncio.shield(self._storing)

    def end(self) -> bytes:
        return self.frame(self._last_event) if self._last_event else b""

    def cancel(self) -> bytes:
        if self._last_event:
            return self.end()
        self._last(self.without_output("cancelled"))
        error = openai_error(Cancelled("the response was cancelled"))["error"]
        return self.frame({**error, "type": "error", "error": error})

    def watched(self, event: Progress | Pace) -> Iterator[Json]:
        if isinstance(event, Pace):
            self._timings = {"timings": event.timings}
        else:
            yield self._in_progress() | {"prompt_progress": asdict(event)}

    def opened(self, block: Block) -> Iterator[Json]:
        yield self._item_event("added", block, "in_progress")
        if block.kind != "call":
            yield self._part_event("added", block, "")

    def grown(self, block: Block, text: str) -> Iterator[Json]:
        if block.kind != "call":
            yield self._text_event("delta", block, delta=text, **self._timings)
        elif not self._tool(block).custom:
            yield self._event("function_call_arguments.delta", block, delta=text)

    def closed(self, block: Block) -> Iterator[Json]:
        if block.kind != "call":
            yield self._text_event("done", block, text=block.text)
            yield self._part_event("done", block, block.text)
        elif self._tool(block).custom:
            yield self._event("custom_tool_call_input.delta", block, delta=_input(block))
            yield self._event("custom_tool_call_input.done", block, input=_input(block))
        else:
            done = {"name": self._tool(block).name, "arguments": block.text}
            yield self._event("function_call_arguments.done", block, **done)
        yield self._item_event("done", block, _status(block))

    def finished(self, outcome: Outcome) -> Iterator[Json]:
        response = self._final(self.reply.blocks, outcome)
        kind = f"response.{response['status']}"
        # This event says that the response is stored, so it waits for `end`.
        self._last_event = {"type": kind, "response": response, "timings": outcome.timings}
        return iter(())

    def failed(self, failure: Failure) -> Json:
        return self.without_output("failed") | {"error": openai_error(failure)["error"]}

    def _in_progress(self) -> Json:
        return {"type": "response.in_progress", "response": self.without_output("in_progress")}

    def without_output(self, status: str) -> Json:
        return self._echo | {
            "id": self.id,
            "object": "response",
            "created_at": self.created,
            "model": self.run.name,
            "status": status,
            "completed_at": int(time.time()) if status == "completed" else None,
            "usage": None,
            "error": None,
            "incomplete_details": None,
            "output": [],
        }

    def _final(self, blocks: list[Block], outcome: Outcome) -> Json:
        cut_short = outcome.finish == "length"
        response = self.without_output("incomplete" if cut_short else "completed") | {
            "incomplete_details": {"reason": "max_output_tokens"} if cut_short else None,
            "output": [self._item(block, _status(block)) for block in blocks],
            "usage": {
                "input_tokens": outcome.prompt_tokens,
                "input_tokens_details": {
                    "cached_tokens": outcome.cached_tokens,
                    "cache_write_tokens": 0,
                },
                "output_tokens": outcome.completion_tokens,
                "output_tokens_details": {"reasoning_tokens": outcome.reasoning_tokens},
                "total_tokens": outcome.prompt_tokens + outcome.completion_tokens,
            },
            "thinkcap": report(outcome),
        }
        return self._last(response)

    def _last(self, response: Json) -> Json:
        self._storing = self.store(response)
        return response

    def _tool(self, block: Block) -> ToolName:
        return self._tools.get(block.name) or ToolName(block.name)

    def _item_id(self, block: Block) -> str:
        return f"{_ID_PREFIXES[block.kind]}_{self.id.removeprefix(self.id_prefix)}_{block.index}"

    def _item(self, block: Block, status: str) -> Json:
        item = {"id": self._item_id(block), "status": status}
        empty = status == "in_progress"
        if block.kind != "call":
            content = [] if empty else [_part(block, block.text)]
            if block.kind == "thought":
                summary = [_summary(block.text)] if self._summarizes and not empty else []
                if self._seals and not empty:
                    item["encrypted_content"] = seal(block.text)
                return item | {"type": "reasoning", "summary": summary, "content": content}
            return item | {"type": "message", "role": "assistant", "content": content}
        tool = self._tool(block)
        item |= {"call_id": block.call_id, "name": tool.name}
        if tool.namespace:
            item["namespace"] = tool.namespace
        if tool.custom:
            return item | {"type": "custom_tool_call", "input": "" if empty else _input(block)}
        return item | {"type": "function_call", "arguments": "" if empty else block.text}

    def _item_event(self, stage: str, block: Block, status: str) -> Json:
        kind = f"response.output_item.{stage}"
        return {"type": kind, "output_index": block.index, "item": self._item(block, status)}

    def _is_summary(self, block: Block) -> bool:
        """A thought streams as its summary or as its content. Both would show it twice."""
        return self._summarizes and block.kind == "thought"

    def _part_event(self, stage: str, block: Block, text: str) -> Json:
        if self._is_summary(block):
            return self._event(f"reasoning_summary_part.{stage}", block, part=_summary(text))
        return self._event(f"content_part.{stage}", block, part=_part(block, text))

    def _text_event(self, stage: str, block: Block, **fields: object) -> Json:
        if self._is_summary(block):
            return self._event(f"reasoning_summary_text.{stage}", block, **fields)
        return self._event(f"{_TEXT_TYPES[block.kind]}.{stage}", block, **fields, logprobs=[])

    def _event(self, kind: str, block: Block, **fields: object) -> Json:
        place = {"item_id": self._item_id(block), "output_index": block.index}
        index = "summary_index" if self._is_summary(block) else "content_index"
        part = {} if block.kind == "call" else {index: 0}
        return {"type": f"response.{kind}", **place, **part, **fields}


def _status(block: Block) -> str:
    return "completed" if block.whole else "incomplete"


def _part(block: Block, text: str) -> Json:
    part: Json = {"type": _TEXT_TYPES[block.kind], "text": text}
    return part if block.kind == "thought" else part | {"annotations": [], "logprobs": []}


def _summary(text: str) -> Json:
    """A local model's thinking is no secret, so the summary is all of it."""
    return {"type": "summary_text", "text": text}


def _input(block: Block) -> str:
    with suppress(ValueError, KeyError):
        return mended(str(json.loads(block.text)["input"]))
    return block.text
