"""Fits a conversation to one model, so that nothing in its past is refused or read again."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from itertools import groupby

from thinkcap.core.request import Aside, Request, is_aside
from thinkcap_backends.leg import Json
from thinkcap_backends.protocol import ModelCard

MEDIA = "an image or a sound"
MEDIA_KINDS = {
    "image_url": ("vision", "an image"),
    "input_audio": ("audio", "a sound"),
    "input_video": ("video", "a video"),
    "video_url": ("video", "a video"),
}
"""For each type of content part, the sense that a model needs for it and what we call it."""
_SYSTEM = ("system", "developer")
_NO_RESULT = "[This call has no result.]"


def fitted(request: Request, card: ModelCard, appended_roles: Collection[str]) -> Request:
    """`appended_roles` can follow a tool's result without changing the prompt before them."""
    if not request.messages:
        return request
    messages, unseen = _without_unseen_media(request.messages, card.senses)
    messages = _with_results_after_their_calls(messages)
    if "system" not in appended_roles:
        messages = with_one_system_message(messages)
    if "user" not in appended_roles:
        messages = _with_asides_in_results(messages)
    warnings = [f"{name} was left out, because this model has no input for it" for name in unseen]
    only_text = all(isinstance(message.get("content") or "", str) for message in messages)
    return replace(
        request,
        messages=_with_a_usable_ending(messages),
        needs_native=None if only_text and request.needs_native == MEDIA else request.needs_native,
        warnings=(*request.warnings, *warnings),
    )


def content_of(parts: Iterable[str | Json]) -> str | list[Json]:
    """Plain text, unless a part is media."""
    listed = list(parts)
    if all(isinstance(part, str) for part in listed):
        return "\n".join(map(str, listed))
    return [{"type": "text", "text": part} if isinstance(part, str) else part for part in listed]


def joined(messages: Sequence[Json], separator: str = "\n\n") -> Json:
    """One message with all that these say, think and call. The first gives the other fields."""
    if len(messages) == 1:
        return messages[0]
    contents = [content for message in messages if (content := message.get("content"))]
    merged = dict(messages[0])
    if all(isinstance(content, str) for content in contents):
        merged["content"] = separator.join(contents)
    else:
        each = ([content] if isinstance(content, str) else content for content in contents)
        merged["content"] = content_of(part for parts in each for part in parts)
    if thought := separator.join(filter(None, (m.get("reasoning_content") for m in messages))):
        merged["reasoning_content"] = thought
    if calls := [call for message in messages for call in message.get("tool_calls", ())]:
        merged["tool_calls"] = calls
    return merged


def note(name: str) -> str:
    """What the model reads in the place of something that it cannot be shown."""
    return f"[{name[0].upper()}{name[1:]} was here, but it cannot be shown.]"


def with_one_system_message(messages: Iterable[Json]) -> list[Json]:
    """Many templates take just one, at the start. Later ones become asides from the user."""
    leading: list[Json] = []
    rest: list[Json] = []
    for message in messages:
        if message["role"] not in _SYSTEM:
            rest.append(message)
        elif rest or not isinstance(message["content"], str):
            rest.append(Aside(message, role="user"))
        else:
            leading.append(message)
    return [joined(leading) | {"role": "system"}, *rest] if leading else rest


def _with_results_after_their_calls(messages: Sequence[Json]) -> list[Json]:
    """Most templates show no ids, so only its place ties a result to its call."""
    ordered: list[Json] = []
    calls: list[Json] = []
    for is_reply, group in groupby(messages, lambda message: message["role"] == "assistant"):
        run = list(group)
        if is_reply:
            calls = [call for message in run for call in message.get("tool_calls", ())]
        ordered += run if is_reply else _in_the_order_of(calls, run)
    return ordered


def _in_the_order_of(calls: list[Json], run: list[Json]) -> list[Json]:
    """What lies between two replies, with the results first, if their ids leave no doubt."""
    places = {call.get("id"): place for place, call in enumerate(calls)}
    results = [message for message in run if message["role"] == "tool"]
    ids = {message.get("tool_call_id") for message in results}
    if not results or len(places) < len(calls) or not ids <= places.keys():
        return run
    # A call that got no result would otherwise seem to have got the next one's.
    skipped = calls[: max(places[each] for each in ids)]
    results += [_no_result(call) for call in skipped if call.get("id") not in ids]
    results.sort(key=lambda message: places[message.get("tool_call_id")])
    return [*results, *(message for message in run if message["role"] != "tool")]


def _no_result(call: Json) -> Json:
    return {"role": "tool", "tool_call_id": call.get("id", ""), "content": _NO_RESULT}


def _with_asides_in_results(messages: Sequence[Json]) -> list[Json]:
    """A user's message would make the template drop the tool loop's thinking, which is cached."""
    groups: list[list[Json]] = []
    early: list[Json] = []  # These came between a call and its result.
    for message in messages:
        previous = groups[-1][0] if groups else {}
        if is_aside(message) and previous.get("role") == "tool":
            groups[-1].append(message)
        elif is_aside(message) and previous.get("tool_calls"):
            early.append(message)
        elif message["role"] == "tool":
            groups.append([message, *early])
            early = []
        else:
            groups += ([each] for each in (*early, message))
            early = []
    return [*map(joined, groups), *early]


def _without_unseen_media(
    messages: Sequence[Json], senses: Collection[str]
) -> tuple[list[Json], list[str]]:
    """The messages, and the names of what was taken out of them."""
    unseen: dict[str, None] = {}

    def shown(part: Json) -> str | Json:
        if part["type"] == "text":
            return str(part["text"])
        sense, name = MEDIA_KINDS.get(part["type"], (None, ""))
        if sense is None or sense in senses:
            return part
        unseen[name] = None
        return note(name)

    result = list(messages)
    # Media in a new question stay, so that whoever sent them gets an error and not a guess.
    for index, message in enumerate(messages[:-1] if ends_in_a_question(messages) else messages):
        if isinstance(content := message.get("content"), list):
            result[index] = type(message)(message, content=content_of(map(shown, content)))
            after_a_result = index and messages[index - 1]["role"] == "tool"
            # With no words of its own, it only carries what the tool's message could not.
            if after_a_result and message["role"] == "user" and not _has_words(content):
                result[index] = Aside(result[index])
    return result, list(unseen)


def _has_words(parts: list[Json]) -> bool:
    return any(part["type"] == "text" and str(part["text"]).strip() for part in parts)


def ends_in_a_question(messages: Sequence[Json]) -> bool:
    """Chat's tool messages cannot hold images, so agents send those on as the user's."""
    roles: list[str] = [message["role"] for message in messages[-2:]]
    return roles[-1] == "user" and roles[0] != "tool"


def _with_a_usable_ending(messages: list[Json]) -> list[Json]:
    """llama-server refuses a conversation that ends in a call, or in two assistant messages."""
    start = len(messages)
    while start and messages[start - 1]["role"] == "assistant":
        start -= 1
    if start == len(messages):
        return messages
    last = joined(messages[start:], separator="")  # Each one continued the one before it.
    return [*messages[:start], last, *map(_no_result, last.get("tool_calls", ()))]
