"""A turn, as a message and its events."""

from collections.abc import Iterator, Sequence

import orjson

from thinkcap.core.events import Event, Outcome
from thinkcap.dialects.dialect import BlockWriter
from thinkcap.dialects.errors import anthropic_error
from thinkcap.dialects.reply import Block, Reply, report
from thinkcap.dialects.sealed import seal
from thinkcap_backends.errors import Failure
from thinkcap_backends.leg import Json

_STOP_REASONS = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use"}
_DELTAS = {
    "thought": ("thinking_delta", "thinking"),
    "answer": ("text_delta", "text"),
    "call": ("input_json_delta", "partial_json"),
}
# Clients drop a thinking block that has no signature, even if it has all of its text.
_SIGNATURE = "dGhpbmtjYXA="


class MessageWriter(BlockWriter):
    """Writes a turn as Anthropic's message, or as its stream of events."""

    id_prefix = "msg_"

    def __init__(self, *, omits_thinking: bool) -> None:
        """An omitted thought is an empty block, whose signature brings it back in the next step."""
        super().__init__()
        self._omits_thinking = omits_thinking

    def whole(self, choices: Sequence[list[Event]]) -> Json:
        reply = Reply(choices[0])
        content = [self._content(block, empty=False) for block in reply.whole_blocks]
        outcome = reply.outcome
        ending = {"usage": _usage(outcome), "thinkcap": report(outcome), **_stop(outcome)}
        return self._message() | {"content": content} | ending

    def begin(self) -> bytes:
        return self.frame({"type": "message_start", "message": self._message()})

    def ping(self) -> bytes:
        return self.frame({"type": "ping"})

    def fail(self, failure: Failure) -> bytes:
        return self.frame(anthropic_error(failure))

    def opened(self, block: Block) -> Iterator[Json]:
        content = self._content(block, empty=True)
        yield {"type": "content_block_start", "index": block.index, "content_block": content}

    def grown(self, block: Block, text: str) -> Iterator[Json]:
        kind, field = _DELTAS[block.kind]
        if not self._is_omitted(block):
            yield _delta(block, {"type": kind, field: text})

    def closed(self, block: Block) -> Iterator[Json]:
        if block.kind == "thought":
            yield _delta(block, {"type": "signature_delta", "signature": self._signature(block)})
        yield {"type": "content_block_stop", "index": block.index}

    def finished(self, outcome: Outcome) -> Iterator[Json]:
        figures = {"usage": _usage(outcome), "thinkcap": report(outcome)}
        yield {"type": "message_delta", "delta": _stop(outcome), **figures}
        yield {"type": "message_stop"}

    def _message(self) -> Json:
        return {
            "id": self.id,
            "type": "message",
            "role": "assistant",
            "model": self.run.name,
            "content": [],
            "stop_reason": None,
            "stop_sequence": None,
            "usage": {"input_tokens": self.run.prompt_tokens, "output_tokens": 0},
        }

    def _is_omitted(self, block: Block) -> bool:
        return self._omits_thinking and block.kind == "thought"

    def _signature(self, block: Block) -> str:
        return seal(block.text) if self._is_omitted(block) else _SIGNATURE

    def _content(self, block: Block, *, empty: bool) -> Json:
        text = "" if empty or self._is_omitted(block) else block.text
        if block.kind == "thought":
            signature = "" if empty else self._signature(block)
            return {"type": "thinking", "thinking": text, "signature": signature}
        if block.kind == "answer":
            return {"type": "text", "text": text}
        arguments = orjson.Fragment(text or "{}")  # Parsing would round a long number.
        return {"type": "tool_use", "id": block.call_id, "name": block.name, "input": arguments}


def _delta(block: Block, delta: Json) -> Json:
    return {"type": "content_block_delta", "index": block.index, "delta": delta}


def _stop(outcome: Outcome) -> Json:
    reason = _STOP_REASONS[outcome.finish]
    if outcome.stop_string and reason == "end_turn":
        reason = "stop_sequence"
    return {"stop_reason": reason, "stop_sequence": outcome.stop_string}


def _usage(outcome: Outcome) -> Json:
    return {
        "input_tokens": outcome.prompt_tokens - outcome.cached_tokens,
        "cache_read_input_tokens": outcome.cached_tokens,
        "cache_creation_input_tokens": 0,
        "output_tokens": outcome.completion_tokens,
        "output_tokens_details": {"thinking_tokens": outcome.reasoning_tokens},
    }
