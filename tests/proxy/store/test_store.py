"""The store's bounds, and the tape that readers follow."""

import asyncio
from dataclasses import dataclass

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.clients import settle
from thinkcap.store.store import Keepsake, Store
from thinkcap.store.tape import Tape


@dataclass
class Thing(Keepsake):
    size: int = 0
    running: bool = False

    def trim(self):
        self.size = 0


@given(
    st.lists(
        st.tuples(
            st.sampled_from("ab"), st.integers(0, 5), st.integers(0, 1_200_000), st.booleans()
        )
    )
)
def test_it_stays_within_its_memory_and_never_drops_what_is_running(steps):
    async def play():
        store, latest = Store(60, 1), {}
        for owner, name, size, running in steps:
            store.put(owner, name, latest.setdefault((owner, name), Thing(size, running)))
            kept = {(o, n): thing for o in "ab" for n, thing in store.all(o, Thing).items()}
            assert sum(thing.size for thing in kept.values()) <= store.size <= 1e6
            assert all(thing is latest[place] for place, thing in kept.items())
            assert all(place in kept for place, thing in latest.items() if thing.running)

    asyncio.run(play())


async def test_the_key_that_holds_the_most_loses_what_it_used_longest_ago():
    store = Store(60, 1)
    store.put("modest", 0, Thing(100_000))
    for name in range(9):
        store.put("greedy", name, Thing(250_000))
        store.get("greedy", 0, Thing)
    assert (list(store.all("modest", Thing)), sorted(store.all("greedy", Thing))) == (
        [0],
        [0, 7, 8],
    )
    assert store.get("modest", 8, Thing) is None


async def test_a_running_one_that_takes_most_of_the_room_gives_way_before_a_result_does():
    store = Store(60, 1)
    store.put("", "result", Thing(100_000))
    store.put("", "running", Thing(950_000, running=True))
    assert [thing.size for thing in store.all("", Thing).values()] == [100_000, 0]


async def test_a_shorter_time_applies_to_what_is_kept_already_but_not_to_what_is_running():
    store, running = Store(60, 1), Thing(running=True)
    store.put("", "ended", Thing())
    store.put("", "running", running)
    store.bound(0.001, 1)
    await asyncio.sleep(0.01)
    assert list(store.all("", Thing)) == ["running"]
    running.running = False
    store.update("", "running", running)
    await asyncio.sleep(0.01)
    assert store.size == 0


async def test_what_was_deleted_does_not_come_back_when_it_ends():
    store, thing = Store(60, 1), Thing(running=True)
    store.put("", 0, thing)
    store.take("", 0, Thing)
    store.update("", 0, thing)
    assert store.size == 0


@given(st.lists(st.binary(max_size=9)), st.integers(0, 30), st.integers(0, 9))
def test_a_reader_gets_every_byte_from_its_offset_whenever_it_comes(pieces, offset, arrival):
    async def play():
        async def read():
            return b"".join([data async for data in tape.follow(offset)])

        tape = Tape()
        for piece in pieces[:arrival]:
            tape.append(piece)
        reader = asyncio.create_task(read())
        for piece in pieces[arrival:]:
            await settle()
            tape.append(piece)
        tape.close()
        assert await reader == b"".join(pieces)[offset:]

    asyncio.run(play())


async def test_a_reader_that_falls_behind_a_trim_gets_no_gap():
    tape = Tape()
    tape.append(bytes(1 << 20))
    reader = tape.follow(0)
    await anext(reader)
    tape.trim()
    with pytest.raises(LookupError):
        await anext(reader)


async def test_making_room_looks_at_each_entry_about_once():
    class Counted(Thing):
        def __getattribute__(self, name):
            looks.append(name)
            return super().__getattribute__(name)

    store, looks = Store(60, 10), []
    for name in range(2000):
        store.put("", name, Counted(2000))
    looks.clear()
    store.put("", "large", Thing(9_000_000))
    assert len(looks) < 3 * 2000
