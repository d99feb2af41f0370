"""A turn, as a chat completion and its chunks."""

import secrets
from collections import Counter

import orjson

from thinkcap.core.events import (
    Answer,
    CallArguments,
    CallStart,
    Event,
    Logprobs,
    Outcome,
    Pace,
    Progress,
    Thought,
)
from thinkcap.dialects import conversation
from thinkcap.dialects.choices import ChoicesBody, ChoicesWriter
from thinkcap.dialects.reply import Reply
from thinkcap_backends.leg import Json

_BLANK = secrets.token_hex(16)  # No other string in a chunk can be the same.


class ChatWriter(ChoicesWriter):
    """Writes the choices of a chat as messages, or as deltas."""

    id_prefix = "chatcmpl-"
    whole_object = "chat.completion"
    chunk_object = "chat.completion.chunk"

    def __init__(self, body: ChoicesBody, alternatives: int | None) -> None:
        """`alternatives` is the number for each token, or None without log probabilities."""
        super().__init__(body)
        self._alternatives = alternatives
        self._only_text = alternatives is None and not body.reports
        self._calls: Counter[int] = Counter()
        self._text_frames: dict[tuple[int, type], list[bytes]] = {}

    def choice(self, index: int, events: list[Event]) -> Json:
        reply = Reply(events)
        message: Json = {"role": "assistant", "content": reply.text("answer")}
        if thought := reply.text("thought"):
            message |= self._thinking(thought)
        if calls := [block for block in reply.whole_blocks if block.kind == "call"]:
            message["tool_calls"] = [conversation.call(c.call_id, c.name, c.text) for c in calls]
        logprobs = self._logprobs(reply.logprobs) if reply.logprobs else None
        return {"message": message, "logprobs": logprobs}

    def begin(self) -> bytes:
        delta = {"role": "assistant", "content": None}
        return b"".join(self.chunk(index, {"delta": delta}) for index in range(self.count))

    def write(self, choice: int, events: list[Event]) -> bytes:
        chunks: list[bytes] = []
        fields: Json | None = None  # The latest delta waits, since log probabilities may follow.
        for event in events:
            if self._only_text and not fields and isinstance(event, Thought | Answer):
                chunks.append(self._text_chunk(choice, event))
            elif isinstance(event, Logprobs):
                logprobs = {"logprobs": self._logprobs(event.entries)}
                chunks.append(self.chunk(choice, (fields or {"delta": {}}) | logprobs))
                fields = None
            elif isinstance(event, Pace):
                self.watch(choice, event)
            elif (delta := self._delta(choice, event)) is not None:
                chunks += [self.chunk(choice, fields)] if fields else []
                fields = {"delta": delta}
                if self._alternatives is not None:
                    fields["logprobs"] = self._logprobs([])
                if isinstance(event, Progress | Outcome):
                    chunks.append(self._without_text(choice, event))
                    fields = None
        return b"".join([*chunks, self.chunk(choice, fields)] if fields else chunks)

    def _delta(self, index: int, event: Event) -> Json | None:
        match event:
            case Thought(text):
                return self._thinking(text)
            case Answer(text):
                return {"content": text}
            case CallStart(call_id, name):
                function = {"name": name, "arguments": ""}
                call = {"id": call_id, "type": "function", "function": function}
                self._calls[index] += 1
                return {"tool_calls": [{"index": self._calls[index] - 1, **call}]}
            case CallArguments(text):
                more = {"index": self._calls[index] - 1, "function": {"arguments": text}}
                return {"tool_calls": [more]}
            case Progress() | Outcome():
                return {}
        return None

    def _thinking(self, text: str) -> Json:
        return {"reasoning_content": text, self.run.thinking_field: text}

    def _without_text(self, index: int, event: Progress | Outcome) -> bytes:
        if isinstance(event, Outcome):
            return self.chunk(index, {"delta": {}}, event)
        self.watch(index, event)
        return self.chunk(index, {"delta": {}})

    def _text_chunk(self, index: int, event: Thought | Answer) -> bytes:
        """All of the chunk but its text is the same for each token, so it is encoded once."""
        if (frame := self._text_frames.get((index, type(event)))) is None:
            empty = self.chunk(index, {"delta": self._delta(index, type(event)(_BLANK))})
            frame = self._text_frames[index, type(event)] = empty.split(orjson.dumps(_BLANK))
        return orjson.dumps(event.text).join(frame)

    def _logprobs(self, entries: list[Json]) -> Json:
        if self._alternatives == 0:
            entries = [entry | {"top_logprobs": []} for entry in entries]
        return {"content": entries}
