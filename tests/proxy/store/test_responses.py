"""Stored Responses on disk: what is kept, what is removed, and what is never touched."""

import asyncio
import sqlite3
import stat
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from thinkcap.store.database import StorageFailed
from thinkcap.store.responses import FORMAT, ResponseStore, Stored
from thinkcap_backends.errors import SetupError

DAY, GIGABYTE = 86_400, 1e9


@pytest.fixture
def opened(tmp_path, enter):
    return lambda seconds=DAY, room=GIGABYTE: enter(closing(ResponseStore(tmp_path, seconds, room)))


def said(*given, made=()):
    return Stored(b"{}", list(given), list(made))


def everything_in(folder):
    return b"".join(path.read_bytes() for path in folder.iterdir())


ITEMS = st.lists(st.sampled_from([b"a", b"b"]), max_size=4)


@given(st.lists(st.tuples(st.sampled_from("xy"), st.integers(0, 4), st.none() | ITEMS, ITEMS)))
def test_each_response_keeps_its_history_and_the_last_one_leaves_nothing(steps):
    async def play(store):
        expected = {}
        for holder, number, history, made in steps:
            await store.delete(holder, name := f"{holder}{number}")
            expected.pop(name, None)
            if history is not None:
                await store.add(holder, name, expected.setdefault(name, said(*history, made=made)))
            for name, response in expected.items():
                assert await store.find(name[0], name, with_history=True) == response
                assert await store.find("z", name) is None
        for name in expected:
            await store.delete(name[0], name)
        assert store.size == 0

    with closing(ResponseStore(None, DAY, GIGABYTE)) as store:
        asyncio.run(play(store))


async def test_a_chain_grows_by_its_new_items_alone(opened):
    store, history, sizes = opened(), [], []
    for step in range(30):
        history += [b"question %03d" % step * 50, b"answer %03d" % step * 50]
        await store.add("", f"r{step}", said(*history[:-1], made=history[-1:]))
        sizes.append(store.size)
    assert sizes == [sizes[0] * steps for steps in range(1, 31)]


async def test_text_is_gone_from_the_files_once_nothing_needs_it(opened, tmp_path):
    store, secret = opened(), b"a secret " * 2000
    await store.add("", "first", said(secret))
    await store.add("", "second", said(secret, b"more"))
    await store.add("", "old", said(b"an old matter"))
    await store.delete("", "first")
    assert b"a secret" in everything_in(tmp_path)
    await store.delete("", "second")
    assert b"a secret" not in everything_in(tmp_path)
    assert b"an old matter" in everything_in(tmp_path)
    store.seconds = 0
    await store.sweep()
    assert b"an old matter" not in everything_in(tmp_path)


async def test_any_use_renews_the_whole_of_a_response(opened, monkeypatch):
    store, now = opened(seconds=10), [1000]
    monkeypatch.setattr("time.time", lambda: now[0])
    await store.add("", "r", response := said(b"question", made=[b"answer"]))
    for _ in range(3):
        now[0] += 9
        await store.sweep()
        assert await store.find("", "r")
    assert await store.find("", "r", with_history=True) == response
    now[0] += 11
    assert await store.find("", "r") is None


async def test_the_key_that_holds_the_most_loses_what_it_used_longest_ago(opened):
    store = opened(room=1e6)
    await store.add("modest", "m", said(bytes(100_000)))
    for n in range(9):
        await store.add("greedy", str(n), said(bytes([n]) * 250_000))
        await store.find("greedy", "0")
    assert [n for n in range(9) if await store.find("greedy", str(n))] == [0, 7, 8]
    assert (bool(await store.find("modest", "m")), store.size <= 1e6) == (True, True)


async def test_a_running_one_is_anothers_to_finish_until_that_is_gone(opened, tmp_path):
    runner, other = ResponseStore(tmp_path, DAY, GIGABYTE), opened(seconds=0)
    for name in ("kept", "deleted"):
        await runner.add("", name, said(b"question"), running=True)
    await other.sweep()
    await other.delete("", "deleted")
    await runner.finish("", "deleted", said(b"question", made=[b"answer"]))
    assert await runner.find("", "deleted") is None
    assert (await other.find("", "kept")).runs_elsewhere
    runner.close()
    assert not (await other.find("", "kept")).runs_elsewhere
    await other.sweep()
    assert await other.find("", "kept") is None


async def test_the_files_are_the_owners_alone_and_hold_no_key(opened, tmp_path):
    await opened().add("the key's digest", "r", said(b"text"), running=True)
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()} == {0o600}
    assert b"digest" not in everything_in(tmp_path).replace(b"digest BLOB", b"")


async def test_a_full_disk_fails_a_write_and_nothing_else(opened):
    store = opened()
    await store.add("", "small", said(b"text"))
    store._sql.execute("PRAGMA max_page_count = 1")
    with pytest.raises(StorageFailed, match="disk is full"):
        await store.add("", "large", said(bytes(1 << 20)))
    assert [bool(await store.find("", name)) for name in ("small", "large")] == [True, False]
    await store.delete("", "small")


def newer(path):
    ResponseStore(path.parent, DAY, GIGABYTE).close()
    with closing(sqlite3.connect(path)) as sql:
        sql.execute("PRAGMA user_version = 2")


def foreign(path):
    with closing(sqlite3.connect(path)) as sql:
        sql.execute("CREATE TABLE notes (text)")


def cut_short(path):
    ResponseStore(path.parent, DAY, GIGABYTE).close()
    path.write_bytes(path.read_bytes()[:5000])


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (newer, "from a newer thinkcap"),
        (foreign, "not a file of thinkcap's"),
        (cut_short, "is damaged"),
        (lambda path: path.write_text("my notes\n" * 100), "is damaged"),
    ],
)
def test_a_file_that_it_cannot_understand_is_left_as_it_is(opened, tmp_path, spoil, words):
    spoil(path := tmp_path / FORMAT.name)
    before = path.read_bytes()
    with pytest.raises(SetupError, match=words):
        opened()
    assert path.read_bytes() == before


async def test_damage_that_shows_later_stops_all_writing(opened, tmp_path):
    with closing(ResponseStore(tmp_path, DAY, GIGABYTE)) as first:
        await first.add("", "r", said(*(bytes([n]) * 3000 for n in range(50))))
    path = tmp_path / FORMAT.name
    path.write_bytes(damaged := path.read_bytes()[:-100_000] + b"\xff" * 100_000)
    store = opened()
    for use in (store.find("", "r", with_history=True), store.sweep()):
        with pytest.raises(StorageFailed, match="malformed"):
            await use
    store.close()
    assert path.read_bytes() == damaged
