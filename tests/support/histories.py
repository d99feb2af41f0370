"""Histories in each dialect, and the prompts that they give."""

import asyncio

from tests.support.images import IMAGE
from tests.support.scripts import WEATHER
from tests.support.toy import toy_for
from thinkcap.dialects import chat
from thinkcap.dialects.messages import reader as messages
from thinkcap.dialects.responses import reader as responses
from thinkcap.model.prompt.fallback import render
from thinkcap.model.prompt.history import fitted
from thinkcap_backends.protocol import Chat

CHAT, MESSAGES, RESPONSES = "/v1/chat/completions", "/v1/messages", "/v1/responses"
READERS = {CHAT: chat.read, MESSAGES: messages.read, RESPONSES: responses.read}
TOOLS = {
    CHAT: WEATHER,
    MESSAGES: {"name": "weather", "input_schema": WEATHER["function"]["parameters"]},
    RESPONSES: {"type": "function", **WEATHER["function"]},
}
PICTURE = IMAGE[0]["content"][0]


def said(role, *parts, **fields):
    return {"role": role, "content": list(parts), **fields}


def text(words, kind="text"):
    return {"type": kind, "text": words}


def called(arguments="{}", call_id="c", **fields):
    call = {"id": call_id, "function": {"name": "weather", "arguments": arguments}}
    return {"role": "assistant", "tool_calls": [call], **fields}


def used(*content):
    call = {"type": "tool_use", "id": "c", "name": "weather", "input": {}}
    outcome = {"type": "tool_result", "tool_use_id": "c", "content": list(content)}
    return [said("assistant", call), said("user", outcome)]


def item(kind, **fields):
    return {"type": kind, **fields}


def body(route, history, **fields):
    return {"input" if route == RESPONSES else "messages": history, **fields}


def shown(template, route, history, **fields):
    """The prompt that this template gives for a request, and the warnings."""
    engine = toy_for(template)
    request = READERS[route](body(route, history, **fields)).requests[0]
    request = fitted(request, engine.card, engine.profile.traits.appended_roles)
    rendered = asyncio.run(render(engine, Chat(request.messages, request.tools)))
    return rendered.text, "; ".join(filter(None, [*request.warnings, rendered.warning]))
