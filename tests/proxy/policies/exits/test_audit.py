"""An audited turn thinks on, and notes what its exit would have done."""

import pytest

from tests.support.puppet import ATTENTION, EOS
from tests.support.scripts import (
    CALL,
    NOTE,
    REPLY,
    WEATHER,
    becomes_sure,
    long_thought,
    would_close,
)
from thinkcap.policies.exits.audit import same_short_answer

ENGINES = pytest.mark.parametrize("backend", ["embedded", "current"])
AUDITED = "--budget", "auto", "--audit", 1


def finding_of(proxy, **fields):
    """The reply has to be the one that no budget gives."""
    audited = proxy.ask(**fields)
    finding = proxy.ended().outcome.audit
    whole = proxy.ask(reasoning_effort="max", thinkcap={"confidence": False}, **fields)
    assert (audited.thought, audited.answer) == (whole.thought, whole.answer)
    assert (audited.calls, audited.report["ended_by"]) == (whole.calls, "model")
    assert proxy.ended().outcome.audit is None
    return audited, finding


@ENGINES
def test_it_notes_the_exit_that_auto_takes_and_what_that_saves(serve_on, backend):
    script = would_close(0, [*CALL, EOS], arch=ATTENTION)
    cut = serve_on(backend, script).ask("auto", tools=[WEATHER])
    whole, finding = finding_of(serve_on(backend, script, *AUDITED), tools=[WEATHER])
    assert (finding.exit_at, finding.same) == (cut.thinking, True)
    rejected = whole.report["probe_tokens"] - len([*CALL, EOS])
    assert finding.tokens_saved == whole.thinking - cut.thinking - rejected > 0
    assert (whole.report["probes"], finding.seconds_saved > 0) == (cut.report["probes"], True)


def test_a_call_that_changes_after_the_exit_is_different(serve_on):
    script = would_close(9, [*CALL, EOS], [[CALL[2], '"Rome"}', CALL[4]]])
    whole, finding = finding_of(
        serve_on("embedded", script, *AUDITED, "--confidence", 0.9), tools=[WEATHER]
    )
    assert (whole.calls, finding.same) == ([("weather", '{"city": "Rome"}')], False)


def test_a_value_is_compared(serve_on):
    proxy = serve_on("embedded", would_close(0, ['{"note": ', '"hi"}', EOS]), *AUDITED)
    assert finding_of(proxy, json_schema=NOTE)[1].same is True


def test_a_short_answer_is_compared_and_prose_is_not(serve_on):
    _, boxed = finding_of(serve_on("embedded", becomes_sure(3000, at=500), *AUDITED))
    _, prose = finding_of(serve_on("embedded", would_close(0), *AUDITED))
    assert (boxed.same, prose.same, prose.exit_at) == (True, None, 80)


def test_a_thought_with_no_exit_has_only_cost_its_probes(serve_on):
    whole, finding = finding_of(serve_on("embedded", becomes_sure(1000), *AUDITED))
    assert (finding.exit_at, finding.same) == (None, None)
    assert finding.tokens_saved == -whole.report["probe_tokens"] < 0


@pytest.mark.parametrize("backend", ["embedded", "b9222"])
def test_it_has_no_fallback_but_keeps_the_limits_that_someone_set(serve_on, backend):
    proxy = serve_on(backend, long_thought(600), *AUDITED, "--auto-limit", 200)
    assert finding_of(proxy)[1].exit_at in (199, 200)
    capped = serve_on(backend, long_thought(600), *AUDITED, "--max-budget", 300).ask()
    assert (capped.thinking, capped.answer) == (300, REPLY)


def test_it_makes_no_soft_landing(serve_on):
    def thinking(share):
        proxy = serve_on("embedded", would_close(7), "--audit", share, "--confidence", 0.99999)
        return proxy.ask(350).thinking

    assert (thinking(0), thinking(1)) == (320, 350)


def test_a_share_of_the_turns_is_audited(serve_on, monkeypatch):
    monkeypatch.setattr("thinkcap.server.orders.random.random", iter([0.2, 0.3]).__next__)
    proxy = serve_on("embedded", would_close(0), "--budget", "auto", "--audit", 0.25)
    assert [proxy.ask().report["ended_by"] for _ in range(2)] == ["model", "confident"]


@pytest.mark.parametrize(
    ("early", "reply", "same"),
    [
        ("42", "The answer is 42.", True),
        ("1060", r"It is $\boxed{1,060.0}$, for 7 reasons.", True),
        (r"\dfrac{1}{2}", r"So \boxed{\frac{1} {2}}", True),
        ("42", r"Not 42, but \boxed{41}", False),
        ("42", "The answer is 142.", False),
        ("42", "It is 42, after 3 steps.", None),
        ("42", "Forty-two.", None),
        ("0.5", r"\boxed{\frac12}", None),
        ("x+1", r"\boxed{1+x}", None),
    ],
)
def test_short_answers_differ_only_where_that_is_plain(early, reply, same):
    assert same_short_answer(early, reply) is same
