"""Gathers a dialect's history into chat messages, and takes whatever it holds."""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import orjson
import pydantic_core

from thinkcap.core.jsontext import is_json
from thinkcap.dialects import conversation, limits
from thinkcap.dialects.wire import invalid
from thinkcap.model.prompt.history import content_of, note
from thinkcap_backends.leg import Json

_MOST_WARNINGS = 8


@dataclass(frozen=True)
class Unshown:
    """A part of a message that no model here can be shown, such as a PDF."""

    name: str


Part = str | Json | Unshown
"""Text, media in the form of a chat's content part, or neither."""


class MessageList:
    """The messages of one request, and warnings about what could not go into them as it came."""

    def __init__(self, field: str) -> None:
        """`field` is the request's name for its history, for errors."""
        self._field = field
        self._messages: list[Json] = []
        self._warnings: dict[str, None] = {}
        self._reply: _Reply | None = None
        self._unshown_in_question: str | None = None

    @property
    def warnings(self) -> tuple[str, ...]:
        return tuple(self._warnings)

    @property
    def has_a_reply(self) -> bool:
        return bool(self._reply) or any(m["role"] == "assistant" for m in self._messages)

    def say(self, role: str, parts: Iterable[Part], **fields: str) -> None:
        """Add a whole message. `fields` that are empty are left off."""
        self.end_reply()
        listed = list(parts)
        follows_a_result = bool(self._messages) and self._messages[-1]["role"] == "tool"
        unshown = (part.name for part in listed if isinstance(part, Unshown))
        is_question = role == "user" and not follows_a_result
        self._unshown_in_question = next(unshown, None) if is_question else None
        message = {"role": role, "content": content_of(map(self._shown, listed))}
        message |= {key: value for key, value in fields.items() if value}
        self._messages.append(message)

    def result(self, call_id: str, parts: Iterable[Part], name: str = "") -> None:
        self.say("tool", parts, tool_call_id=call_id, name=name)

    def think(self, text: str) -> None:
        self._open_reply().thoughts.append(text)

    def answer(self, parts: Iterable[Part], *, separator: str = "", name: str = "") -> None:
        """Add to the assistant's message. A note there would teach the model to write notes."""
        reply = self._open_reply()
        reply.separator, reply.name = separator, name or reply.name
        for part in parts:
            if isinstance(part, str):
                reply.texts.append(part)
            else:
                self.leave_out(part.name if isinstance(part, Unshown) else "the assistant's media")

    def call(self, call_id: str, name: str, arguments: Any) -> None:
        call = conversation.call(call_id, name, arguments)
        text = call["function"]["arguments"]
        limits.check_arguments(text, self._field)
        if not _is_usable(text, self._field):
            self.warn("a call's arguments were no whole JSON object, and were mended")
            call = conversation.call(call_id, name, _mended(text))
        self._open_reply().calls.append(call)

    def end_reply(self) -> None:
        """What the assistant says after this begins a message of its own."""
        if self._reply:
            self._messages.append(self._reply.message())
        self._reply = None

    def leave_out(self, name: str) -> None:
        self.warn(f"{name} was left out")

    def warn(self, warning: str) -> None:
        if len(self._warnings) < _MOST_WARNINGS:
            self._warnings[warning] = None

    def finish(self) -> list[Json]:
        """The past is taken as it is, but a new question that cannot be shown is refused."""
        self.end_reply()
        if name := self._unshown_in_question:
            problem = f"the last message holds {name}, which the model cannot read: send its text"
            raise invalid(self._field, problem)
        if not self._messages:
            raise invalid(self._field, "it holds nothing that the model can read")
        return self._messages

    def _open_reply(self) -> "_Reply":
        self._unshown_in_question = None
        self._reply = self._reply or _Reply()
        return self._reply

    def _shown(self, part: Part) -> str | Json:
        if not isinstance(part, Unshown):
            return part
        self.leave_out(part.name)
        return note(part.name)


class _Reply:
    """An assistant's message, which some dialects send as several items."""

    def __init__(self) -> None:
        self.texts: list[str] = []
        self.thoughts: list[str] = []
        self.calls: list[Json] = []
        self.separator = self.name = ""

    def message(self) -> Json:
        optional = {
            "reasoning_content": "".join(self.thoughts),
            "tool_calls": self.calls,
            "name": self.name,
        }
        message = {"role": "assistant", "content": self.separator.join(self.texts)}
        return message | {key: value for key, value in optional.items() if value}


def _is_usable(arguments: str, field: str) -> bool:
    """Templates want an object, and one that is shallow enough to walk through."""
    try:
        parsed = orjson.loads(arguments)
    except orjson.JSONDecodeError as error:
        if "depth" in error.msg and arguments.count("[") == arguments.count("]") > 1:
            # No stream of ours leaves this: the brackets of a call that broke off stay open.
            raise invalid(field, "the arguments of a call are nested too deeply") from None
        # Only Python's parser takes half an emoji, which the guard replaces later.
        parsed = json.loads(arguments) if "surrogate" in error.msg and is_json(arguments) else None
    return isinstance(parsed, dict) and not limits.is_too_deep(parsed)


def _mended(arguments: str) -> str:
    """As much of an object as was written, or else the text as its one member."""
    with suppress(ValueError):
        begun = pydantic_core.from_json(
            arguments, allow_inf_nan=False, allow_partial="trailing-strings"
        )
        if isinstance(begun, dict) and not limits.is_too_deep(begun):
            return json.dumps(begun, ensure_ascii=False, allow_nan=False)
    return json.dumps({"arguments": arguments}, ensure_ascii=False)
