"""A turn whose client hung up, ready to go on if the client tries again."""

from dataclasses import dataclass

from thinkcap.core.events import Event, Text
from thinkcap.model.prompt.build import Prompt
from thinkcap.turn.transitions import Turn
from thinkcap_backends.protocol import ModelCard

_BYTES_PER_TOKEN = 96  # An id is an object with a place in two lists, and a prompt has its text.
_BYTES_OF_A_TURN = 64 << 10  # Most of it is what the loop policies remember.


@dataclass(frozen=True)
class Suspended:
    """The very turn, with its counts and policies, and all that it had said."""

    turn: Turn
    prompt: Prompt
    events: list[Event]
    identity: tuple[str, ...]
    clock: float | None

    @property
    def size(self) -> int:
        text = sum(len(event.text) for event in self.events if isinstance(event, Text))
        grammar = len(self.turn.brief.grammar or "")
        return _BYTES_OF_A_TURN + _BYTES_PER_TOKEN * len(self.turn.ids) + 2 * text + grammar

    def fits(self, card: ModelCard) -> bool:
        most = self.turn.prompt_tokens + self.turn.limits.max_tokens
        return card.identity == self.identity and most <= card.context
