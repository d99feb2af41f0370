"""What the turns on one llama-server need to know of each other."""

import asyncio
from collections import deque
from collections.abc import Sequence

from thinkcap_backends.errors import Failure
from thinkcap_backends.llama_server.client import Client

_RELEASE_SECONDS = 2
_BLIND_WAIT_SECONDS = 0.25


class Traffic:
    def __init__(self, client: Client, slots: int) -> None:
        self._client = client
        self._recent_prompts: deque[int] = deque(maxlen=4 * slots)
        self.bare_prompts: deque[int] = deque(maxlen=4 * slots)
        """The lengths of prompts that a slot was left holding with nothing after them."""
        self.running = 0
        """Legs that have been sent and have not ended."""
        self.starting = 0
        """Those of them that the server has not yet been seen to start."""
        self.launches = 0
        self.seconds_per_token = 0.0

    def note_prompt(self, prompt: Sequence[int]) -> int:
        self._recent_prompts.append(key := hash(tuple(prompt)))
        return key

    def has_twin(self, prompt_key: int) -> bool:
        return self._recent_prompts.count(prompt_key) > 1

    async def slot_released(self) -> None:
        """Wait until the server notices a hang-up, or the next leg would go to another slot."""
        try:
            async with asyncio.timeout(_RELEASE_SECONDS):
                while await self._busy_slots() > self.running:
                    await asyncio.sleep(0.005)
        except TimeoutError:
            pass  # the other busy slots are not ours
        except Failure:
            await asyncio.sleep(_BLIND_WAIT_SECONDS)  # `/slots` is switched off

    async def _busy_slots(self) -> int:
        return sum(slot["is_processing"] for slot in await self._client.get("/slots"))
