"""A llama-server that has a projector takes some prompts only as text.

Those are prompts with media, and those for the one route whose streams can be controlled. The
server tokenizes such a text again, and may not come to the ids that the model wrote.
"""

import re
from collections.abc import Sequence

from thinkcap_backends.engines.llama_server.client import Client
from thinkcap_backends.engines.text_mode import WORD_JOINER
from thinkcap_backends.errors import EngineError, Rejected
from thinkcap_backends.leg import Json
from thinkcap_backends.media import Medium, Placed, around, between
from thinkcap_backends.text.vocabulary import Vocabulary

COUNTING_ROUTE = "/v1/chat/completions/input_tokens"


class Projector:
    """Writes ids as the text that the server will make those ids of."""

    def __init__(self, client: Client, vocabulary: Vocabulary, marker: str) -> None:
        self._client, self._vocabulary, self._marker = client, vocabulary, marker
        self._around_a_medium: int | None = None
        special = "|".join(map(re.escape, vocabulary.special_ids))
        self._padding = re.compile(f"(\\A|{special}) " if vocabulary.pads else "(?!)()")

    async def measure(self, medium: Medium) -> int:
        body = {"messages": [{"role": "user", "content": [medium.as_part]}]}
        try:
            count: int = (await self._client.post(COUNTING_ROUTE, body))["input_tokens"]
        except EngineError as error:
            raise Rejected(str(error)) from error
        if self._around_a_medium is None:
            text = (await self._client.post("/apply-template", body))["prompt"]
            ids = await self._client.tokenize_each(text.split(self._marker))
            self._around_a_medium = len(self._vocabulary.prefix) + sum(map(len, ids))
        return count - self._around_a_medium

    async def spells_alike(self, ids: Sequence[int]) -> bool:
        [again] = await self._client.tokenize_each([self.text(ids)])
        return [*self._vocabulary.prefix, *again] == list(ids)

    def text(self, ids: Sequence[int]) -> str:
        return self._spell(ids[len(self._vocabulary.prefix) :])

    def prompt(self, ids: Sequence[int], media: Sequence[Placed]) -> Json:
        # Only a primer ends inside a medium, and any ids will do for that.
        if split := around(media, len(ids)):
            ids = [*ids[: split.start], *[min(self._vocabulary.ends)] * (len(ids) - split.start)]
        whole = [each for each in media if each.end <= len(ids)]
        first, *rest = between(ids, whole)
        texts = [self.text(first), *map(self._spell, rest)]
        return {
            "prompt_string": self._marker.join(texts),
            "multimodal_data": [each.data for each in whole],
        }

    def _spell(self, ids: Sequence[int]) -> str:
        """The server would pad a text a second time, and take a quoted marker for a medium."""
        text = self._padding.sub(r"\1", self._vocabulary.text(ids))
        return text.replace(self._marker, self._marker[0] + WORD_JOINER + self._marker[1:])
