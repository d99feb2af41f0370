"""Where a thought may end once its budget is spent and its grace is not."""

import re

from thinkcap.turn.policy import Leeway, Policy, TurnView

STOPS = (".", "!", "?", "\n", "。", "！", "？")
_END = re.compile(r"""(?:[.!?。！？]["')\]*]*|\n)\s*\Z""")
_NUMBER_AND_POINT = re.compile(r"\d\.\Z")


class Grace(Policy):
    """Lets a thought run a little past its budget, to the end of a sentence or a line."""

    def review(self, turn: TurnView) -> Leeway | None:
        limits, thought = turn.limits, turn.recent_thought
        if turn.thought_tokens >= limits.thinking and at_an_end(thought):
            return None
        most = min(limits.thinking + limits.grace, limits.ceiling)
        left = min(most - turn.thought_tokens, turn.room - limits.reserve // 2)
        return Leeway(left, STOPS, in_doubt(thought))


def at_an_end(thought: str) -> bool:
    return bool(_END.search(thought)) and not in_doubt(thought)


def in_doubt(thought: str) -> bool:
    """Only the next token shows whether a point after a digit ends the sentence."""
    return bool(_NUMBER_AND_POINT.search(thought))
