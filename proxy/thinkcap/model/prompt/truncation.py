"""Leaves out the oldest exchanges of a conversation that is too long, as Ollama's apps expect."""

from collections.abc import Awaitable, Callable
from dataclasses import replace

from thinkcap.core.request import Aside, Request, is_aside
from thinkcap.model.prompt.build import Prompt
from thinkcap_backends.errors import ContextExceeded
from thinkcap_backends.leg import Json

_ROOM_FOR_A_REPLY = 512
_BEARABLE_ROOM = 256  # A short thought does less harm than the loss of a message.


async def truncated(
    request: Request, context: int, build: Callable[[Request], Awaitable[Prompt]]
) -> Prompt:
    """System messages, and all from the latest question on, are always kept."""
    messages = request.messages
    questions = [n for n, m in enumerate(messages) if m["role"] == "user" and not is_aside(m)]
    starts, wanted = [0, *questions[1:]], request.max_tokens or context

    async def built_from(start: int) -> Prompt:
        kept = [m for n, m in enumerate(messages) if n >= start or _instructs(m)]
        prompt = await build(replace(request, messages=kept))
        warning = f"the oldest {len(messages) - len(kept)} messages did not fit, and were left out"
        return replace(prompt, warning=warning) if start else prompt

    async def if_within(longest: int, start: int) -> Prompt | None:
        try:
            prompt = await built_from(start)
        except ContextExceeded:
            return None
        return prompt if len(prompt.ids) <= longest else None

    if whole := await if_within(context - min(_BEARABLE_ROOM, wanted), 0):
        return whole
    best, low, high = await built_from(starts[-1]), 0, len(starts) - 1
    # Where a long system prompt leaves little room, the past and the reply get half of it each.
    longest = max(context - min(_ROOM_FOR_A_REPLY, wanted), (len(best.ids) + context) // 2)
    while low < high:
        middle = (low + high) // 2
        if longer := await if_within(longest, starts[middle]):
            best, high = longer, middle
        else:
            low = middle + 1
    return best


def _instructs(message: Json) -> bool:
    """For many templates, a later system message has become an aside in the user's role."""
    return message["role"] == "system" or isinstance(message, Aside)
