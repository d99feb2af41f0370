"""A run and its subscribers."""

import asyncio

import pytest

from thinkcap.core.events import Answer, Outcome, Thought
from thinkcap.runtime.run import Run
from thinkcap.server.outlet import ClientTooSlow, Outlet

WORDS = [Thought("a"), Thought("b"), Answer("c")]


async def respond(emit):
    for event in WORDS:
        emit([event])
        await asyncio.sleep(0)
    return Outcome()


async def test_a_run_ends_when_its_last_subscriber_leaves():
    run, one, two = Run("id"), [].extend, [].extend
    run.subscribe(one)
    run.subscribe(two)
    task = run.start(respond)
    await asyncio.sleep(0)
    run.unsubscribe(one)
    assert not task.cancelling()
    run.unsubscribe(two)
    with pytest.raises(asyncio.CancelledError):
        await task
    assert run.events == []


async def test_a_detached_run_goes_on_and_is_resumed_by_number():
    run, before, after = Run("id", detached=True), [], []
    run.subscribe(first := before.extend)
    task = run.start(respond)
    await asyncio.sleep(0)
    run.unsubscribe(first)
    await asyncio.sleep(0)
    run.subscribe(after.extend, first=len(before))
    await task
    assert (before, after) == (WORDS[:1], [*WORDS[1:], Outcome()])


async def test_joining_text_for_one_subscriber_leaves_the_log_alone():
    run, outlet = Run("id", detached=True), Outlet(1, hide_thinking=False)
    run.subscribe(lambda events: outlet.put(0, events))
    await run.start(respond)
    assert outlet.waiting[0][0] == Thought("ab")
    assert run.events[:2] == [Thought("a"), Thought("b")]


@pytest.mark.parametrize("detached", [False, True])
async def test_a_client_that_stops_reading_ends_only_a_run_that_is_not_detached(detached):
    def stuck(_):
        raise ClientTooSlow("it has stopped reading")

    run = Run("id", detached=detached)
    run.subscribe(stuck)
    await asyncio.wait([task := run.start(respond)])
    assert (task.exception() is None, run.outcome is not None) == (detached, detached)
