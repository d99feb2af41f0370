"""How `tune` marks a reply."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from thinkcap.commands.tune import maths
from thinkcap.commands.tune.scoring import answer_in, mark

CALL = json.dumps([{"name": "add", "arguments": '{"a": 1, "b": 2.0}'}])


def is_right(reply, expected, question=""):
    return mark(reply, expected, question).right


@pytest.mark.parametrize(
    ("reply", "expected", "right"),
    [
        (r"9 * 2 = 18, so \boxed{18}. That took 2 steps.", "18", True),
        ("**Answer:** He made **$70,000** in 3 years.", "70000", True),
        (r"\boxed{\$70,\!000}", "work\n#### 70,000", True),
        ("It is 18.00.", "18", True),
        ("18 is wrong. The answer is 19.", "18", False),
        ("It is -18", "18", False),
        ("The answer is: PARIS.", "Paris", True),
        ("Not Paris.\nThe answer is Rome", "Paris", False),
        ("", "0", False),
    ],
)
def test_scoring(reply, expected, right):
    assert is_right(reply, expected) is right


def test_a_number_from_the_question_is_not_taken_for_the_answer():
    assert is_right("He pays $64 for the 16 glasses.", "64", "What do 16 glasses cost?")
    assert is_right("He pays $16 for the 16 glasses.", "16", "What do 16 glasses cost?")


def test_agreement():
    assert is_right(r"So \boxed{5}", answer_in("The answer is 5."))
    assert not is_right("The answer is 6.", answer_in("The answer is 5."))


@pytest.mark.parametrize("extra", [True, False])
@pytest.mark.parametrize(
    ("reply", "right", "wrong"),
    [
        ("The answer is B, a prime.", "B", "A"),
        ("A prime is needed.\nAnswer: **(c)**", "C", "A"),
        ("The answer is a prime: D.", "(D)", "A"),
        ("B) 7\n\nA composite would not do.", "B", "A"),
        ("I think it is not A but C", "C.", "A"),
        (r"So \boxed{\text{A}}", "A", "B"),
        ("The answer is A because B is even.", "A", "B"),
        ("The correct answer is b.", "b", "a"),
        (r"\boxed{\dfrac{1}{2}}", "0.5", "2"),
        (r"\boxed{-\frac34}", "-3/4", "3/4"),
        (r"It comes to $\frac{1}{2}$ of a cup.", r"\frac{1}{2}", "2"),
        ("The answer is 1/2.", ".5", "1"),
        (r"The answer is $2\sqrt{3}$.", r"2 \sqrt{3}", "3"),
        (r"\boxed{\frac{\sqrt{2}}{2}}", r"\dfrac{\sqrt2}{2}", "2"),
        (r"\boxed{2^{10}}", "2^{10}", "10"),
        (r"\boxed{x = 12 \text{ cm}^2}", "12", "2"),
        (r"\boxed{(3, 4)}", "(3,4)", "4"),
        ("The answer is 18, not 19.", "18", "19"),
        ("Answer: 3 * 6 = 18 eggs", "18 eggs", "3"),
        ("It grew by 25%.", "25 %", "-25"),
        ('{"label": "spam", "why": "not ham"}', "spam", "ham"),
        (
            '```json\n{"why": "ham is unlikely given its 3 links", "kind": "spam"}\n```',
            "Spam",
            "ham",
        ),
        ('{"steps": 3, "answer": 7}', "7", "3"),
        ('Here: {"b": [1, 2], "a": 1.0}', '{"a": 1, "b": [1, 2]}', '{"a": true, "b": [1, 2]}'),
        ('{"a": 1, "b": 2}', '{"b": 2, "a": 1}', '{"a": 1}'),
        ("The answer is Rome, not Paris.", "Rome", "Paris"),
        ("Answer: spam. It only looks like ham.", "spam", "ham"),
        ("It isn't ham, it's spam", "spam", "ham"),
        (CALL, "add", "a"),
        (
            CALL,
            '{"name": "add", "arguments": {"b": 2, "a": 1}}',
            '{"name": "add", "arguments": {}}',
        ),
    ],
)
def test_a_reply_has_one_answer(monkeypatch, extra, reply, right, wrong):
    if not extra:
        monkeypatch.setattr(maths, "find_spec", lambda _: None)
    assert (is_right(reply, right), is_right(reply, wrong)) == (True, False)
    assert is_right(reply + " ", answer_in(reply))


@pytest.mark.parametrize(
    ("reply", "expected"),
    [("The answer is A or B.", "A"), ("Answer: ham or spam", "ham"), ("a 1", '{"a": 1}')],
)
def test_a_guess_among_several_is_wrong(reply, expected):
    assert not is_right(reply, expected)


def test_the_library_knows_equal_formulas():
    assert is_right(r"\boxed{\frac{\sqrt{2}}{2}}", r"\frac{1}{\sqrt{2}}")
    assert is_right(r"\boxed{2^{10}}", "1,024")


@given(*[st.text('AB a01.,/-{}[]"$\\:\n').map(lambda t: t.replace("B", r"\boxed{"))] * 2)
def test_any_reply_gets_a_mark(reply, expected):
    assert mark(reply, expected).right in (True, False)


@given(st.fractions(max_denominator=99), st.fractions(max_denominator=99))
def test_a_fraction_equals_only_itself(given, expected):
    reply = rf"So \boxed{{\frac{{{given.numerator}}}{{{given.denominator}}}}}."
    assert is_right(reply, str(given))
    assert is_right(reply, str(expected)) == (given == expected)
