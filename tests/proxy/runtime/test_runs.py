"""A run and its subscribers."""

import asyncio

import pytest

from thinkcap.core.events import Answer, Outcome, Thought
from thinkcap.runtime.run import Run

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


async def test_what_a_retryable_run_has_said_is_joined_and_leaves_the_subscribers_events_alone():
    run, heard = Run("id"), []
    run.suspend = lambda: None
    run.subscribe(heard.extend)
    await run.start(respond)
    assert (run.said, heard) == ([Thought("ab"), Answer("c")], [*WORDS, Outcome()])
