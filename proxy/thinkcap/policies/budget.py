"""The budget, and the reserve that is kept for the answer."""

from thinkcap.turn.policy import Bound, Policy, TurnView


class Budget(Policy):
    """Bounds the thinking by the budget, or sooner if the answer would be left too little room."""

    def review(self, turn: TurnView) -> Bound:
        limits = turn.limits
        left = limits.thinking - turn.thought_tokens
        # Markers, nudges and an earlier part of the answer use up room too, without being thought.
        spare = turn.room - limits.reserve // 2
        return Bound(min(left, spare), limits.reason if left <= 0 else "reserve", firm=False)
