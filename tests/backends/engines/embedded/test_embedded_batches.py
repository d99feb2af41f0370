"""Sequences that share a batch, cells or a past each get the logits that they would alone."""

import pytest

from tests.support.puppet import ATTENTION, HYBRID, SLIDING
from tests.support.runner import WITH_ODDS, Rig, ids
from tests.support.scripts import long_thought
from thinkcap_backends.engines.embedded.model import llama
from thinkcap_backends.leg import Leg

ARCHS = pytest.mark.parametrize("arch", [HYBRID, SLIDING, ATTENTION])
ON_AND_ON = {"temperature": 0, "ignore_eos": True}


@pytest.fixture
def runner(model, enter):
    """On a puppet whose logits depend on its whole state."""

    def start(arch=HYBRID, **options):
        return enter(Rig(model(long_thought(50, arch=arch, sway=0.05)), slots=4, **options))

    return start


def leg(prompt, limit, **fields):
    return Leg(prompt, limit, sampling=ON_AND_ON | WITH_ODDS, **fields)


def assert_as_alone(heard, prompt, fresh):
    for count in {0, len(heard.ids) - 1}:
        expected = fresh.fresh_odds(prompt + heard.ids[:count])
        assert heard.odds[count] == pytest.approx(expected, abs=0.02)


@ARCHS
def test_turns_that_begin_alike_read_that_once(runner, arch):
    engine, system = runner(arch), ids(0, 1500)
    prompts = [[*system, n // 2, *ids(n // 2, 200)] for n in range(4)]
    turns = [engine.start(n, leg(prompt, 20, opens=True)) for n, prompt in enumerate(prompts)]
    assert sum(engine.finish(turn).read for turn in turns) == 1500 + 2 * (201 + 1)
    fresh = runner(arch)
    for prompt, turn in zip(prompts, turns, strict=True):
        assert_as_alone(turn, prompt, fresh)


@ARCHS
@pytest.mark.parametrize("cache_ram", [None, 0])
def test_turns_that_outgrow_the_context_all_end(runner, arch, cache_ram):
    engine, fresh = runner(arch, context=512, cache_ram=cache_ram), runner(arch)
    prompts = [[n, *ids(n, 200)] for n in range(3)]
    turns = [engine.start(n, leg(prompt, 120, opens=True)) for n, prompt in enumerate(prompts)]
    for n, turn in enumerate(turns):
        assert len(engine.finish(turn).ids) == 120
        engine.runner.leave(n)
        assert_as_alone(turn, prompts[n], fresh)
    read_again = [turn.end["report"]["read_again"] > 0 for turn in turns]
    assert read_again[:2] == [False, cache_ram == 0]


@ARCHS
def test_a_turn_goes_on_from_either_side_of_a_fork_and_reads_nothing_again(runner, arch):
    engine, fresh, said = runner(arch), runner(arch), ids(0, 3000)
    said += engine.finish(engine.start(0, leg(said, 1, opens=True))).ids
    for n in range(12):
        asked, kept = said[:-1] + ids(n, 3), n % 3 == 0
        thought = engine.start(0, leg(said, 100))
        probe = engine.finish(engine.start(0, leg(asked, 5), forks=True))
        assert (thought.read, probe.read, len(thought.ids), len(probe.ids)) == (1, 3, 5, 5)
        assert_as_alone(thought, said, fresh)
        assert_as_alone(probe, asked, fresh)
        engine.runner.join(0, kept=kept)
        said = asked + probe.ids if kept else said + thought.ids


def test_a_probe_is_dropped_if_the_thought_ends_first(runner):
    engine, said = runner(), ids(0, 30)
    said += engine.finish(engine.start(0, leg(said, 1))).ids
    thought = engine.start(0, leg(said, 3))
    probe = engine.finish(engine.start(0, leg([*said, 1], 9), forks=True))
    assert (len(thought.ids), len(probe.ids), probe.end.get("broken_off")) == (3, 3, True)


def test_a_probe_with_no_sequence_to_copy_is_dropped_and_the_thought_goes_on(runner):
    engine, said = runner(), ids(0, 30)
    thought = engine.start(0, leg(said, 9))
    probe = engine.finish(engine.start(0, leg([*said, 1], 9), forks=True))
    assert (len(engine.finish(thought).ids), probe.read, probe.end["broken_off"]) == (1, 0, True)


@pytest.mark.parametrize("bad", [Leg([10**6], 1), Leg([1], 1, grammar="x"), Leg([1], 10**6)])
def test_a_leg_that_cannot_run_harms_no_other(runner, bad):
    engine = runner()
    good, refused = engine.start(0, leg([1], 5)), engine.start(1, bad)
    assert (len(engine.finish(good).ids), "param" in refused.end) == (5, True)
    engine.runner.leave(1)


def test_after_a_batch_that_failed_nothing_of_it_is_used(runner, monkeypatch):
    engine, prompt = runner(), ids(0, 50)
    with monkeypatch.context() as patch:
        patch.setattr(llama, "llama_decode", lambda *_: -3)
        assert "status -3" in engine.alone(leg(prompt, 1)).end["error"]
    assert engine.reads(leg([*prompt, 1], 1)) == 51
