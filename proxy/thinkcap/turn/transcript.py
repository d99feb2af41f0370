"""A turn's ids, which only grow, and the counts that go with them."""

import math
from collections.abc import Sequence

from thinkcap.model.script import Insert
from thinkcap.turn.limits import Limits
from thinkcap.turn.reader import Reader


class Transcript:
    """What has been said in one turn, by the model or by us. Only the `Turn` writes to it."""

    def __init__(self, prompt: Sequence[int], limits: Limits, reader: Reader) -> None:
        self.ids = list(prompt)
        self.prompt_tokens = len(self.ids)
        self.limits = limits
        self.reader = reader
        self.closings = 0
        """How often we have closed a thinking block."""
        self.thought_at_closing = 0
        self.nudges = 0
        """How often we have made the model think on."""
        self.prods = 0
        """How often we have made it go on when it had given no answer."""
        self.wrap_up_tokens = 0
        """All that stands before the reply and is no thinking, if we have inserted any of it."""
        self.spare_probes = math.inf
        """How many more the engine can take back at no cost."""

    @property
    def completion_tokens(self) -> int:
        return len(self.ids) - self.prompt_tokens

    @property
    def room(self) -> int:
        """What is left of `max_tokens`."""
        return self.limits.max_tokens - self.completion_tokens

    @property
    def thought_tokens(self) -> int:
        return self.reader.thought_tokens

    @property
    def recent_thought(self) -> str:
        return self.reader.recent_thought

    @property
    def whole_calls(self) -> Sequence[str]:
        return self.reader.sent.whole

    def write(self, insert: Insert, *, as_thought: bool) -> None:
        self.ids += insert.ids
        (self.reader.quote if as_thought else self.reader.write)(insert.text)
        self.note_insertion()

    def note_insertion(self) -> None:
        if not self.reader.replied:
            self.wrap_up_tokens = self.completion_tokens - self.thought_tokens

    def note_closing(self) -> None:
        self.reader.settle()
        self.closings += 1
        self.thought_at_closing = self.thought_tokens
