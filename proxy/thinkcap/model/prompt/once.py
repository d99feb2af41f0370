"""Lets the first choice of a request do a piece of work, while the others wait for its result."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from thinkcap.core.request import Request
from thinkcap_backends.errors import Rejected

T = TypeVar("T")


@dataclass
class _Work(Generic[T]):
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    result: T | Rejected | None = None


async def awaited_once(request: Request, key: Hashable, make: Callable[[], Awaitable[T]]) -> T:
    """A refusal holds for all the choices. After any other failure, the next one tries again."""
    work = request.once(key, _Work[T])
    async with work.lock:
        if work.result is None:
            try:
                work.result = await make()
            except Rejected as refusal:
                # A copy has no traceback, which would tie the large texts into a cycle.
                work.result = Rejected(str(refusal), param=refusal.param)
                raise
    if isinstance(work.result, Rejected):
        raise work.result
    return work.result
