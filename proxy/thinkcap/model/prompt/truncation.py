"""Leaves out the oldest exchanges of a conversation that is too long, as Ollama's apps expect."""

from collections.abc import Awaitable, Callable
from dataclasses import replace

from thinkcap.core.request import Request
from thinkcap.model.prompt.build import Prompt
from thinkcap_backends.errors import ContextExceeded

_ROOM_FOR_A_REPLY = 512


async def truncated(
    request: Request, context: int, build: Callable[[Request], Awaitable[Prompt]]
) -> Prompt:
    """System messages, and all from the latest question on, are always kept."""
    messages = request.messages
    starts = [0, *[n for n, message in enumerate(messages) if message["role"] == "user"][1:]]

    async def built_from(start: int) -> Prompt:
        kept = [m for n, m in enumerate(messages) if n >= start or m["role"] == "system"]
        prompt = await build(replace(request, messages=kept))
        warning = f"the oldest {len(messages) - len(kept)} messages did not fit, and were left out"
        return replace(prompt, warning=warning) if start else prompt

    async def if_within(longest: int, start: int) -> Prompt | None:
        try:
            prompt = await built_from(start)
        except ContextExceeded:
            return None
        return prompt if len(prompt.ids) <= longest else None

    if whole := await if_within(context - _ROOM_FOR_A_REPLY, 0):
        return whole
    best, low, high = await built_from(starts[-1]), 0, len(starts) - 1
    # Where a long system prompt leaves little room, the past and the reply get half of it each.
    longest = max(context - _ROOM_FOR_A_REPLY, (len(best.ids) + context) // 2)
    while low < high:
        middle = (low + high) // 2
        if longer := await if_within(longest, starts[middle]):
            best, high = longer, middle
        else:
            low = middle + 1
    return best
