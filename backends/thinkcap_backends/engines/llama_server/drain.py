"""Stops a leg that has no ending, without losing what is in flight or waiting for its limit.

The control route only ends a thinking block that the server's own budget tracks. So the leg
declares a block that starts at a common token and whose closing tag is the end-of-turn token.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from thinkcap_backends.engines.llama_server.client import Client
from thinkcap_backends.leg import Json
from thinkcap_backends.text.vocabulary import Vocabulary

START_TAG = "."
CONTROLLED = {"reasoning_control": True, "verbose": True}
"""Only a stream of `/v1/completions` can be controlled, and only a verbose one has ids."""
_RECENT = 128
_COMMON = 3  # times among the recent tokens


@dataclass(frozen=True)
class Drain:
    """The thinking block that a leg declares so that the control route can end it."""

    start_token: int
    end_token: int
    end_tag: str
    start_tag: str = START_TAG

    @property
    def fields(self) -> Json:
        return CONTROLLED | {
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
