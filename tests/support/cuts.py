"""What a cut inserts on a puppet, and what a clean one looks like."""

from tests.support.scripts import REPLY
from thinkcap.config.sections import DEFAULT_WRAP_UP

# The puppet's tokenizer gives a token for each byte, for each marker and for each pair of newlines.
INSERTED = 1 + len(DEFAULT_WRAP_UP) + 3
BY_LEGS = {"thinkcap": {"min_tokens": 1}}
"""A floor changes nothing for a long thought, but the server cannot be left to end it."""
CLOSING = f"\n\n{DEFAULT_WRAP_UP}"


def assert_clean_cut(result, thinking, ended_by="budget"):
    assert (result.thinking, result.answer, result.finish) == (thinking, REPLY, "stop")
    assert (result.report["ended_by"], result.report.get("reread")) == (ended_by, None)
    # An engine that writes the closing itself has nothing to read.
    assert result.report["read"] in (0, INSERTED + 1)


HEADING = "\n**Final Answer**\n"
ASKED = HEADING + "\\boxed"
