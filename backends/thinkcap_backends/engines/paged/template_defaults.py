"""Works out what a server's `--default-chat-template-kwargs` say, which no route tells."""

import asyncio
import re
from collections.abc import Iterator
from itertools import combinations

from thinkcap_backends.engines.paged.model import Ask, ModelFacts
from thinkcap_backends.errors import Failure
from thinkcap_backends.leg import Json
from thinkcap_backends.protocol import Chat

_QUESTION = {"role": "user", "content": "Hello"}
_REPLY = {"role": "assistant", "content": "Hi", "reasoning": "Hm", "reasoning_content": "Hm"}
_SWITCH = re.compile(r"\b\w*(?:thinking|reasoning)\w*\b")
_VALUES = (False, True, "low", "medium", "high")


async def template_defaults(model: ModelFacts, ask: Ask) -> Json | None:
    """The switches under which we render as the server does. None if there are no such."""
    try:
        first, later = [
            (messages, (await ask("/tokenize", {"messages": messages}))["tokens"])
            for messages in ([_QUESTION], [_QUESTION, _REPLY, _QUESTION])
        ]
    except Failure:
        return {}
    found = await asyncio.to_thread(_explanation, model, *first, {})
    if found is None:
        return None
    return await asyncio.to_thread(_explanation, model, *later, found) or found


def _explanation(
    model: ModelFacts, messages: list[Json], ids: list[int], known: Json
) -> Json | None:
    for guess in _guesses(model.source):
        text = model.template.render_as_given(Chat(messages, variables=guess | known))
        if model.files.encode(text) == ids:
            return guess | known
    return None


def _guesses(source: str) -> Iterator[Json]:
    """None of the template's switches, then one, then two."""
    names = sorted(set(_SWITCH.findall(source)) - {"reasoning_content"})
    settings = [(name, value) for name in names for value in _VALUES]
    for count in range(3):
        yield from map(dict, combinations(settings, count))
