"""Renders a history that the model's template refuses, in a plainer form that it takes."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby

from thinkcap.model.prompt.history import joined, with_one_system_message
from thinkcap_backends.errors import Rejected
from thinkcap_backends.leg import Json
from thinkcap_backends.protocol import Chat, Engine

_ID_LENGTH = 9  # Mistral's templates refuse an id of any other length.
_OPENING = {"role": "user", "content": "Go on."}
_AS_TEXT = "the model's template refuses this history, so its calls and results are shown as text"


@dataclass(frozen=True)
class Rendered:
    """A prompt's text, and the messages that the template took in order to write it."""

    text: str
    messages: Sequence[Json]
    warning: str | None = None


async def render(engine: Engine, chat: Chat) -> Rendered:
    """If no form of the history helps, the request is at fault and gets the first refusal."""
    try:
        return Rendered(await engine.render(chat), chat.messages)
    except Rejected:
        for simplify, warning in ((_tidied, None), (_as_text, _AS_TEXT)):
            messages = simplify(with_one_system_message(chat.messages))
            if messages != chat.messages:
                with suppress(Rejected):
                    text = await engine.render(replace(chat, messages=messages))
                    return Rendered(text, messages, warning)
        raise


def _tidied(messages: list[Json]) -> list[Json]:
    """Loses nothing: roles take turns, and each call is followed by its named result."""
    tidy: list[Json] = []
    calls: dict[str, Json] = {}  # These are still waiting for their results.
    for message in _taking_turns(messages):
        if message["role"] == "tool" and (call := calls.pop(message.get("tool_call_id", ""), None)):
            if "tool_calls" in tidy[-1] or tidy[-1]["role"] != "assistant":
                tidy.append({"role": "assistant", "content": ""})
            tidy[-1] = tidy[-1] | {"tool_calls": [call]}
            tidy.append(message | {"tool_call_id": call["id"], "name": call["function"]["name"]})
            continue
        own = {call.get("id", ""): _with_short_id(call) for call in message.get("tool_calls", ())}
        if calls or len(own) < len(message.get("tool_calls", ())):
            return messages  # A call has no result of its own, so only text can show it.
        calls = own
        tidy.append({key: value for key, value in message.items() if key != "tool_calls"})
    return messages if calls else tidy


def _with_short_id(call: Json) -> Json:
    given = call.get("id", "")
    if len(given) == _ID_LENGTH:
        return call
    return call | {"id": hashlib.sha256(given.encode()).hexdigest()[:_ID_LENGTH]}


def _as_text(messages: list[Json]) -> list[Json]:
    """Only a system prompt, questions and answers, which every template takes."""
    return _taking_turns([plain for message in messages for plain in _in_words(message)])


def _in_words(message: Json) -> Iterator[Json]:
    role, content = message["role"], message.get("content") or ""
    if role == "tool":  # The user's own words may come next, in the same message.
        parts = ("[The result of a call]", content, "[The end of the result]")
        yield from ({"role": "user", "content": part} for part in parts)
    else:
        yield {"role": role, "content": content}
    for function in (call["function"] for call in message.get("tool_calls", ())):
        yield {"role": role, "content": f"[Called {function['name']} with {function['arguments']}]"}


def _taking_turns(messages: list[Json]) -> list[Json]:
    """Joins neighbours of one role, and lets the user speak first."""
    turns: list[Json] = []
    for role, run in groupby(messages, lambda message: message["role"]):
        alike = list(run)
        turns += alike if role == "tool" else [joined(alike)]
    first = 1 if turns and turns[0]["role"] == "system" else 0
    if first == len(turns) or turns[first]["role"] != "user":
        turns.insert(first, _OPENING)
    return turns
