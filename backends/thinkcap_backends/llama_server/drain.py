"""Ends a stream early without losing what is in flight, which spares waiting for its end.

The control route only ends a thinking block that the server's own budget tracks. So the leg
declares a block that starts at a common token and whose closing tag is the end-of-turn token.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from thinkcap_backends.leg import Json
from thinkcap_backends.llama_server.client import Client
from thinkcap_backends.vocabulary import Vocabulary

START_TAG = "."
_RECENT = 128
_COMMON = 3  # times among the recent tokens
_OVER_ANYWAY = 2  # tokens


@dataclass(frozen=True)
class Drain:
    """The thinking block that a leg declares so that the control route can end it."""

    start_token: int
    end_token: int
    end_tag: str
    start_tag: str = START_TAG

    @property
    def fields(self) -> Json:
        return {
            "verbose": True,  # without it `/v1/completions` has no ids
            "reasoning_control": True,
            "reasoning_budget_tokens": -1,
            "reasoning_budget_message": "",
            "reasoning_budget_start_tag": self.start_tag,
            "reasoning_budget_end_tags": [self.end_tag],
        }

    async def after(
        self, thought: Sequence[int], vocabulary: Vocabulary, client: Client
    ) -> "Drain | None":
        """One that starts at a token which this thought keeps making, whatever its language."""
        counts = Counter(thought[-_RECENT:])
        if counts[self.start_token] >= _COMMON:
            return self
        common = [token for token, count in counts.most_common(3) if count >= _COMMON]
        tags = [vocabulary.text([token]) for token in common]
        # The server tokenizes the tag, which has to give that very token.
        for token, tag, ids in zip(common, tags, await client.tokenize_each(tags), strict=True):
            if ids == [token]:
                return replace(self, start_token=token, start_tag=tag)
        return None


class Brake:
    """Brings one stream to a clean stop, once its block has started."""

    def __init__(self, client: Client, drain: Drain | None) -> None:
        self._client = client
        self._drain = drain
        self._armed = self._draining = False

    def watch(self, ids: list[int]) -> None:
        """Look at arriving ids, and remove the end token that a drain forced."""
        if self._drain is None:
            return
        self._armed = self._armed or self._drain.start_token in ids
        if self._draining and ids[-1:] == [self._drain.end_token]:
            ids.pop()

    async def pull(self, stream_id: str, left: int) -> bool:
        """Ask for a stop with `left` tokens to go, and return whether the stream will soon end."""
        if left <= _OVER_ANYWAY:
            return True
        # Before its block has started, the route says `success` and does nothing.
        if self._armed and not self._draining:
            self._draining = await self._client.end_reasoning(stream_id)
        return self._draining
