"""An answer, or the arguments of a call, that goes round in a circle."""

from thinkcap.policies.repetition import TokenLoop
from thinkcap.turn.policy import Policy, Stop, TurnView

_SHORTEST_RUN = 768  # tokens


class ReplyLoop(Policy):
    """Ends a turn whose reply has come to repeat the same tokens, with no difference at all."""

    def __init__(self) -> None:
        self._tokens = TokenLoop(_SHORTEST_RUN)

    def stops(self, token: int, turn: TurnView) -> Stop | None:
        if self._tokens.fires(token):
            return Stop("length", "the reply was ended because it kept repeating itself")
        return None
