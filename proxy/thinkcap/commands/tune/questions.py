"""The user's questions, each a prompt or a whole request."""

import csv
import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from thinkcap.commands.tune.tables import PROMPT_NAMES, read_rows, tidy
from thinkcap.core.jsontext import mended
from thinkcap.core.request import Request
from thinkcap.dialects import chat
from thinkcap.dialects.sampling import SAMPLING_FIELDS
from thinkcap_backends.errors import Rejected, SetupError
from thinkcap_backends.leg import Json

_STRUCTURED = {"messages", "tools", "tool_choice", "response_format", "chat_template_kwargs"}
_OF_A_REQUEST = {*_STRUCTURED, *SAMPLING_FIELDS, "parallel_tool_calls", "grammar", "stop"}
_WHOLE = " "  # marks a whole request, since a prompt is stripped


@dataclass(frozen=True)
class Question:
    """One row of the user's file."""

    prompt: str
    """What its results are stored under: its one message, or else its whole request."""
    answer: str | None = None
    row: Json = field(default_factory=dict, compare=False)
    unused: tuple[str, ...] = field(default=(), compare=False)
    """The row's columns that are neither part of the request nor its answer."""

    @property
    def asked(self) -> str:
        """The text of its last message."""
        return str(request_for(self.prompt).messages[-1].get("content") or "")


def request_for(prompt: str) -> Request:
    """`prompt` is that of a `Question`."""
    if not prompt.startswith(_WHOLE + "{"):
        return Request([{"role": "user", "content": prompt}])
    request = chat.read(json.loads(prompt)).requests[0]
    return replace(request, shared=None)


def read_questions(
    path: Path, *, system: str | None = None, answer_column: str | None = None
) -> list[Question]:
    """`system` is for the rows that have no system message of their own."""
    answer = tidy(answer_column or "answer")
    try:
        questions = [_question(line, row, system, answer) for line, row in read_rows(path)]
    except (ValueError, csv.Error) as error:
        raise SetupError(f"{path}: {error}") from error
    if not questions:
        raise SetupError(f"{path} holds no questions")
    if answer_column and not any(question.answer for question in questions):
        columns = ", ".join(dict.fromkeys(name for question in questions for name in question.row))
        raise SetupError(f"{path} has nothing under {answer_column!r}; it has {columns}")
    return questions


def _question(line: int, row: Json, system: str | None, answer_column: str) -> Question:
    row = json.loads(mended(json.dumps(row, ensure_ascii=False)))
    fields = dict(row)
    answer = fields.pop(answer_column, None)
    if answer is not None and not isinstance(answer, str):
        answer = json.dumps(answer, ensure_ascii=False)
    prompt = next((fields.pop(name) for name in PROMPT_NAMES if name in fields), None)
    own_system = fields.pop("system", None)
    body = {name: _parsed(name, fields.pop(name)) for name in sorted(_OF_A_REQUEST & fields.keys())}
    if not isinstance(prompt, str) and (prompt is not None or "messages" not in body):
        raise ValueError(f"line {line} has no text under 'prompt', and no 'messages'")
    if prompt and not (body or own_system or system):
        return Question(prompt.strip(), answer and answer.strip(), row, tuple(fields))

    messages = body.get("messages", [])
    if isinstance(messages, list):
        roles = {message.get("role") for message in messages[:1] if isinstance(message, dict)}
        opening = own_system or (None if roles & {"system", "developer"} else system)
        body["messages"] = [
            *([{"role": "system", "content": opening}] if opening else ()),
            *messages,
            *([{"role": "user", "content": prompt.strip()}] if prompt else ()),
        ]
    whole = _WHOLE + json.dumps(body, ensure_ascii=False)
    try:
        if media := request_for(whole).needs_native:
            raise ValueError(f"line {line}: a thought about {media} cannot be recorded")
    except Rejected as error:
        raise ValueError(f"line {line}: {error}") from error
    return Question(whole, answer and answer.strip(), row, tuple(fields))


def _parsed(name: str, value: Any) -> Any:
    """A spreadsheet's cell holds JSON as text."""
    if name in _STRUCTURED and isinstance(value, str) and value.lstrip()[:1] in "[{":
        try:
            return json.loads(value)
        except ValueError:
            return value  # the request's own check names the field
    return value
