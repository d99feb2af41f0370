"""What the turn's own tests have in common."""

from tests.support.toy import SPECIAL, toy

CLOSING = "\n\nTime.\n</think>\n\n"
OSLO = [("weather", '{"city": "Oslo"}')]


def spelling_toy():
    """Its `</think>` is no token of its own."""
    return toy(special=SPECIAL[2:])
