"""A loop is found within a few repeats, and honest work is left alone."""

import random
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from thinkcap.policies.loop import Loop


def fires_at(tokens):
    loop = Loop()
    return next((n for n, token in enumerate(tokens, 1) if loop.fires(token, 0)), None)


def tokens_of(text):
    """Cut finer than a real tokenizer would, which only makes an alarm likelier."""
    ids = {}
    return [ids.setdefault(piece, len(ids)) for piece in re.findall(r" ?[A-Za-z]+|\s+|.", text)]


@given(st.integers(1, 1000), st.integers(0, 500), st.sampled_from([2, 50_000]), st.integers(0, 9))
def test_any_period_is_found_within_a_few_repeats(period, lead, alphabet, seed):
    choose = random.Random(seed)
    passage = choose.choices(range(alphabet), k=period)
    found = fires_at([*range(60_000, 60_000 + lead), *passage * (400 // period + 6)])
    # A passage such as 0101 is itself a repetition, and its true period is the shorter one.
    shortest = next(n for n in range(1, period + 1) if passage[n:] + passage[:n] == passage)
    assert 0 <= found - lead - max(384, 4 * shortest) < 16


HONEST = {
    "a table": "".join(f"| {n} | item | yes | 0.00 | none |\n" for n in range(500)),
    "a count": ", ".join(map(str, range(3000))),
    "a times table": "".join(f"{a} x {b} = {a * b}\n" for a in range(30) for b in range(30)),
    "a truth table": "".join(" ".join(f"{n:09b}") + "\n" for n in range(512)),
    "a matrix of zeros": "[0, 0, 0, 0, 0, 0, 0, 0, 0, 0],\n" * 10,
    "similar lines of code": "".join(
        f"    self.field_{n} = data.get('field_{n}', None)\n" for n in range(400)
    ),
    "a passage said three times": "".join(f"Step {n} holds. " for n in range(60)) * 3,
    "this project": "".join(
        p.read_text("utf-8") for p in sorted(Path(__file__).parent.glob("*.py"))
    ),
}


@pytest.mark.parametrize("name", HONEST)
def test_honest_work_is_not_a_loop(name):
    assert fires_at(tokens_of(HONEST[name])) is None
