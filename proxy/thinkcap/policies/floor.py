"""The least that the model has to think, which a request asks for with `min_tokens`."""

from thinkcap.turn.policy import Policy, ThinkOn, TurnView

MOST_NUDGES = 8


class Floor(Policy):
    """Has a model that stops thinking too early nudged on, while there is room for that."""

    def __init__(self, nudge_tokens: int) -> None:
        self._nudge_tokens = nudge_tokens

    def review(self, turn: TurnView) -> ThinkOn | None:
        too_early = turn.thought_tokens < turn.limits.floor and turn.nudges < MOST_NUDGES
        has_room = turn.room - turn.limits.reserve > self._nudge_tokens
        return ThinkOn() if too_early and has_room else None
