"""A model that makes the same call over and over."""

from thinkcap.turn.policy import Policy, Stop, TurnView

MOST_COPIES = 4


class RepeatedCalls(Policy):
    """Ends the turn with the last copy that is allowed, since the next would already be sent."""

    def stops(self, token: int, turn: TurnView) -> Stop | None:
        calls = turn.whole_calls
        if len(calls) >= MOST_COPIES and calls.count(calls[-1]) >= MOST_COPIES:
            return Stop("stop", f"the calls were ended after {MOST_COPIES} copies of the same one")
        return None
