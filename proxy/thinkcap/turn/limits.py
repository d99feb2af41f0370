"""How a response's tokens are shared between thinking and answer."""

from dataclasses import dataclass
from functools import cached_property

from thinkcap.core.events import Reason

_LEAST_FOR_THINKING = 64
_USUAL_RESERVE = 512


@dataclass(frozen=True)
class Limits:
    """A turn's terms in tokens, now that the length of its prompt is known."""

    max_tokens: int
    """Already limited to what is left of the context."""
    budget: int | None = None
    grace: int = 0
    floor: int = 0

    @staticmethod
    def least_tokens_for(budget: int) -> int:
        """The smallest `max_tokens` whose reserve leaves this budget whole."""
        return max(
            min(2 * budget, budget + _USUAL_RESERVE), -(-4 * budget // 3), _LEAST_FOR_THINKING
        )

    @cached_property
    def reserve(self) -> int:
        return min(max(_USUAL_RESERVE, self.max_tokens // 4), self.max_tokens // 2)

    @cached_property
    def ceiling(self) -> int:
        """The most thinking that leaves the reserve alone."""
        return self.max_tokens - self.reserve if self.max_tokens >= _LEAST_FOR_THINKING else 0

    @cached_property
    def thinking(self) -> int:
        return self.ceiling if self.budget is None else min(self.budget, self.ceiling)

    @property
    def reason(self) -> Reason:
        return "budget" if self.thinking == self.budget else "reserve"
