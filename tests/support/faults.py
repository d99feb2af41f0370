"""Finds the embedded engine's process, and checks a turn that has survived a fault."""

import psutil

from tests.support.cuts import CLOSING
from tests.support.scripts import REPLY, text, words


def assert_whole(result, budget=4000):
    assert (result.thought, result.answer) == (text(words(budget)) + CLOSING, REPLY)
    assert result.thinking == budget


def worker():
    [child] = (c for c in psutil.Process().children() if "embedded.worker" in " ".join(c.cmdline()))
    return child
