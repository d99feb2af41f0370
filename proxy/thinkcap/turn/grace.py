"""Where a thought may end once its budget is spent and its grace is not."""

import re

STOPS = (".", "!", "?", "\n", "。", "！", "？")
_END = re.compile(r"""(?:[.!?。！？]["')\]*]*|\n)\s*\Z""")
_NUMBER_AND_POINT = re.compile(r"\d\.\Z")


def at_an_end(thought: str) -> bool:
    return bool(_END.search(thought)) and not in_doubt(thought)


def in_doubt(thought: str) -> bool:
    """Only the next token shows whether a point after a digit ends the sentence."""
    return bool(_NUMBER_AND_POINT.search(thought))
