"""Stops a stream without losing what is in flight.

The control route only ends a thinking block that the server's own budget tracks. So the leg
declares a block that starts at the first full stop and whose closing tag is the end-of-turn token.
"""

from dataclasses import dataclass

from thinkcap_backends.leg import Json
from thinkcap_backends.llama_server.client import Client

START_TAG = "."
_WORTH_WAITING = 48  # tokens, for a leg to end or to become drainable


@dataclass(frozen=True)
class Drain:
    start_token: int
    end_token: int
    end_tag: str

    @property
    def fields(self) -> Json:
        return {
            "verbose": True,  # without it `/v1/completions` has no ids
            "reasoning_control": True,
            "reasoning_budget_tokens": -1,
            "reasoning_budget_message": "",
            "reasoning_budget_start_tag": START_TAG,
            "reasoning_budget_end_tags": [self.end_tag],
        }


class Brake:
    """Brings one stream to a clean stop, if that can be done soon."""

    def __init__(self, client: Client, drain: Drain | None) -> None:
        self._client = client
        self._drain = drain
        self._armed = self._draining = False
        self._give_up_at: int | None = None

    def watch(self, ids: list[int]) -> None:
        """Look at arriving ids, and remove the end token that a drain forced."""
        if self._drain is None:
            return
        self._armed = self._armed or self._drain.start_token in ids
        if self._draining and ids[-1:] == [self._drain.end_token]:
            ids.pop()

    async def pull(self, stream_id: str, left: int) -> bool:
        """Ask for a stop with `left` tokens to go. False means that only hanging up will do."""
        if self._draining:
            return True
        if self._armed:  # any earlier, the route says `success` and does nothing
            self._draining = await self._client.end_reasoning(stream_id)
            return True
        if self._give_up_at is None:
            self._give_up_at = left - _WORTH_WAITING if self._drain else left
        return left > self._give_up_at or left <= _WORTH_WAITING
