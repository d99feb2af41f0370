"""Leaves out the oldest exchanges of a conversation that is too long, as Ollama's apps expect."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace

from thinkcap.core.request import Request
from thinkcap.model.prompt.build import Prompt
from thinkcap_backends.errors import ContextExceeded

_ROOM_FOR_A_REPLY = 512


async def truncated(
    request: Request, context: int, build: Callable[[Request], Awaitable[Prompt]]
) -> Prompt:
    """System messages and all from the latest question on are always kept."""
    messages, longest = request.messages, context - min(_ROOM_FOR_A_REPLY, context // 4)
    starts = [0, *[n for n, message in enumerate(messages) if message["role"] == "user"][1:]]

    async def from_(start: int) -> Prompt:
        kept = [m for n, m in enumerate(messages) if n >= start or m["role"] == "system"]
        prompt = await build(replace(request, messages=kept))
        warning = f"the oldest {len(messages) - len(kept)} messages did not fit, and were left out"
        return replace(prompt, warning=warning) if start else prompt

    low, high, tried, fitting = 0, len(starts) - 1, 0, None
    while low < high:  # The whole conversation is tried first, because it usually fits.
        prompt = None
        with suppress(ContextExceeded):
            prompt = await from_(starts[tried])
        if prompt and len(prompt.ids) <= longest:
            high, fitting = tried, prompt
        else:
            low = tried + 1
        tried = (low + high) // 2
    return fitting or await from_(starts[high])
