"""How long the requests of one turn are.

A stream gets slower with each token of its request, so a very long thought is split. Where a stream
cannot be stopped cleanly, a live cut waits for its end, so it should be short. But on a hybrid
model each request leaves a checkpoint, and too many would push out those of the prompt. So a turn
has only so many requests to spend, and they grow just enough to reach its limit.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from thinkcap_backends.engines.llama_server.checkpoints import KEPT
from thinkcap_backends.leg import Leg

TAIL = 7
"""The last tokens before a cut that we make ourselves, which are fetched without a stream."""
LONGEST_WHOLE = 8192
"""The most tokens in the request for a final leg, unless its ending is due sooner."""
USUAL_LEG = 2040
_WORTH_WAITING_SECONDS = 1.5
_SEEDED_PACE = 0.025  # seconds for a token
_FOR_THE_ANSWER = 6  # checkpoints, for the cut, a call and the next prompt's primer
_ONCE_FULL = 16  # Once a conversation has more than a slot keeps, its oldest are lost anyway.
_FOR_A_MESSAGE = 3  # checkpoints at most, which is what the first leg of a seeded turn is charged
_LAST_RESORT = 3  # legs
_FOR_A_PROBE = 2  # checkpoints: where the thought pauses, and where its paragraph ends


def worth_waiting_for(seconds_per_token: float, sampling: Mapping[str, Any]) -> int:
    """How many tokens a live cut may take to come about."""
    # Each leg has a seed of its own, so the lengths of seeded legs may not depend on a measurement.
    pace = _SEEDED_PACE if _is_seeded(sampling) else seconds_per_token or _SEEDED_PACE
    return max(int(_WORTH_WAITING_SECONDS / pace), TAIL + 1)


@dataclass
class Pacing:
    """Spends the checkpoints that one turn's prompt has left free, if the model needs any."""

    spare: float = math.inf
    for_later_turns: float = 0
    first_charge: int | None = None

    @classmethod
    def within(cls, checkpoints: Sequence[int], first: Leg) -> Self:
        """`checkpoints` are the places in the prompt that have one."""
        seeded = _is_seeded(first.sampling)
        # A seeded turn has to count the same whether or not its last message is cached.
        used = sum(
            not seeded or place <= max(first.branch_points, default=0) for place in checkpoints
        )
        spare = _ONCE_FULL if used > KEPT else KEPT - used - _FOR_THE_ANSWER
        # The next prompt frees this turn's checkpoints only if it leaves the thinking out.
        kept = max(spare * 2 // 3, 0) if first.lasting else 0
        return cls(spare, kept, _FOR_A_MESSAGE if seeded else None)

    def spend(self, checkpoints: int) -> None:
        self.spare -= self.first_charge or checkpoints
        self.first_charge = None

    @property
    def probes(self) -> float:
        """How many the turn can still afford, and yet reach its limit afterwards."""
        return max(self.spare - max(self.for_later_turns, _LAST_RESORT), 0) / _FOR_A_PROBE

    def length(self, leg: Leg, made: int, hurried: int | None, *, crowded: bool) -> int:
        """For a leg that follows `made` tokens. `hurried` is the length that a live cut wants."""
        if leg.grammar is not None or leg.aside:
            return leg.limit
        if leg.final:
            is_short = leg.ending and leg.ending.after <= LONGEST_WHOLE
            return leg.limit if crowded or is_short else min(leg.limit, LONGEST_WHOLE)
        length = limit = leg.horizon or max(leg.limit - TAIL * leg.exact, 1)
        if not crowded:
            length = _stretched(
                USUAL_LEG, made, limit, self.spare if self.spare > 0 else _LAST_RESORT
            )
        if hurried and not crowded and (legs := self.spare - self.for_later_turns) > 0:
            # A remainder of less than half a leg is not worth a checkpoint of its own.
            wish = limit if limit < 1.5 * hurried else hurried
            length = min(length, _stretched(wish, made, limit, legs))
        return min(length, leg.limit)


def _stretched(wish: int, made: int, limit: int, legs: float) -> int:
    """The wish, or more if that many legs, each longer by the same factor, need it to be."""
    start = max(made, wish)
    needed = math.ceil(start * ((1 + limit / start) ** (1 / legs) - 1))
    return min(max(wish, needed), limit)


def _is_seeded(sampling: Mapping[str, Any]) -> bool:
    return "seed" in sampling and sampling.get("temperature", 1) > 0
