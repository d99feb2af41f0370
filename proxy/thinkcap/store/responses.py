"""Stored Responses, within their bounds of age and size, and apart for each key."""

import asyncio
import sqlite3
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from thinkcap.store import items
from thinkcap.store.database import Database, Format
from thinkcap.store.runners import Runners

_COST_OF_A_ROW = 200  # bytes, with its entries in the indexes
_SCHEMA = """
CREATE TABLE responses (
    id TEXT PRIMARY KEY,
    holder BLOB NOT NULL,
    used REAL NOT NULL,  -- Unix time
    runner TEXT,  -- while it runs in the background
    last_item INTEGER,
    outputs INTEGER NOT NULL,  -- how many of the last items are its own
    envelope BLOB NOT NULL  -- the response without its output, as JSON
);
CREATE INDEX responses_by_holder ON responses (holder, used);
CREATE INDEX responses_by_use ON responses (used);
CREATE INDEX responses_by_item ON responses (last_item);
CREATE INDEX responses_by_runner ON responses (runner) WHERE runner IS NOT NULL;
CREATE TABLE holders (holder BLOB PRIMARY KEY, bytes INTEGER NOT NULL) WITHOUT ROWID;
"""
_COUNTING = "".join(
    f"""
    CREATE TRIGGER after_{change.lower()}_on_{table} AFTER {change} ON {table} BEGIN
        INSERT INTO holders VALUES ({row}.holder, {sign}(length({row}.{text}) + {_COST_OF_A_ROW}))
        ON CONFLICT (holder) DO UPDATE SET bytes = bytes + excluded.bytes;
    END;"""
    for table, text in (("items", "json"), ("responses", "envelope"))
    for change, row, sign in (("INSERT", "new", "+"), ("DELETE", "old", "-"))
)
FORMAT = Format("responses.sqlite3", 1, items.SCHEMA + _SCHEMA + _COUNTING, syncs=True)


@dataclass(frozen=True)
class Stored:
    """A response, in JSON."""

    envelope: bytes
    given: Sequence[bytes]
    """Its whole history."""
    made: Sequence[bytes] = ()
    runs_elsewhere: bool = False
    """Another thinkcap is still at work on it."""

    @property
    def size(self) -> int:
        return sum(len(text) + _COST_OF_A_ROW for text in (self.envelope, *self.given, *self.made))


class ResponseStore:
    """When it is full, the key that holds the most loses what it used longest ago."""

    def __init__(self, folder: Path | None, seconds: float, capacity: float) -> None:
        self.seconds, self.capacity = seconds, capacity
        self.size = 0
        """In bytes, as last seen."""
        self._database = Database(folder, FORMAT)
        self._sql = self._database.sql
        self._runners = Runners(folder)

    def close(self) -> None:
        self._database.close()
        self._runners.leave()

    def add(
        self, holder: str, name: str, response: Stored, *, running: bool = False
    ) -> "asyncio.Future[None]":
        """One that is `running` is to be given as it should look if it never ends."""
        return self._database.submit(partial(self._add, holder, name, response, running))

    def finish(self, holder: str, name: str, response: Stored) -> "asyncio.Future[None]":
        """Replace one that was running, unless it has been deleted."""
        return self._database.submit(partial(self._add, holder, name, response, replaces=True))

    async def find(self, holder: str, name: str, *, with_history: bool = False) -> Stored | None:
        """This counts as a use, so its time starts again."""
        return await self._database.submit(partial(self._find, holder, name, with_history))

    async def delete(self, holder: str, name: str) -> None:
        await self._database.submit(partial(self._delete, holder, name))

    async def sweep(self) -> None:
        await self._database.submit(self._sweep)

    # The rest runs in the database's thread.

    def _add(
        self,
        holder: str,
        name: str,
        response: Stored,
        running: bool = False,
        replaces: bool = False,
    ) -> None:
        sql, salted = self._sql, self._database.salted(holder)
        if running:
            self._runners.enter()
        with self._database.transaction():
            if replaces and not sql.execute("DELETE FROM responses WHERE id = ?", (name,)).rowcount:
                return
            last = items.add(sql, salted, [*response.given, *response.made])
            runner = self._runners.own if running else None
            row = name, salted, time.time(), runner, last, len(response.made), response.envelope
            sql.execute("INSERT INTO responses VALUES (?, ?, ?, ?, ?, ?, ?)", row)
            self._make_room(sparing=name)

    def _find(self, holder: str, name: str, with_history: bool) -> Stored | None:
        sql, now = self._sql, time.time()
        query = """
            SELECT envelope, last_item, outputs, runner FROM responses
            WHERE id = ? AND holder = ? AND (used > ? OR runner IS NOT NULL)
        """
        with sql:
            sql.execute("BEGIN")  # Another thinkcap must not prune the items between two reads.
            row = sql.execute(query, (name, self._database.salted(holder), now - self.seconds))
            if not (found := row.fetchone()):
                return None
            envelope, last, outputs, runner = found
            history = items.up_to(sql, last, -1 if with_history else outputs)
        with suppress(sqlite3.OperationalError):  # A full disk must not keep it from being read.
            sql.execute("UPDATE responses SET used = ? WHERE id = ?", (now, name))
        first_output = len(history) - outputs
        elsewhere = runner not in (None, self._runners.own) and self._runners.is_alive(runner)
        return Stored(envelope, history[:first_output], history[first_output:], elsewhere)

    def _delete(self, holder: str, name: str) -> None:
        with self._database.transaction():
            self._drop("id = ? AND holder = ?", name, self._database.salted(holder))
            self._make_room()
        self._database.empty_the_journal()

    def _sweep(self) -> None:
        sql, now = self._sql, time.time()
        running = "SELECT DISTINCT runner FROM responses WHERE runner IS NOT NULL"
        gone = [name for (name,) in sql.execute(running) if not self._runners.is_alive(name)]
        with self._database.transaction():
            ending = "UPDATE responses SET runner = NULL, used = ? WHERE runner = ?"
            sql.executemany(ending, [(now, name) for name in gone])
            self._drop("used <= ? AND runner IS NULL", now - self.seconds)
            self._make_room()
            sql.execute("DELETE FROM holders WHERE bytes = 0")
        self._database.empty_the_journal()

    def _make_room(self, sparing: str = "") -> None:
        oldest = """id = (
            SELECT id FROM responses WHERE holder = ? AND runner IS NULL AND id != ?
            ORDER BY used LIMIT 1
        )"""
        while True:
            shares = self._sql.execute("SELECT * FROM holders ORDER BY bytes DESC").fetchall()
            self.size = sum(size for _, size in shares)
            drops = (self._drop(oldest, holder, sparing) for holder, _ in shares)
            if self.size <= self.capacity or not any(drops):
                return

    def _drop(self, condition: str, *values: object) -> bool:
        sql = self._sql
        ends = sql.execute(f"SELECT last_item FROM responses WHERE {condition}", values).fetchall()
        sql.execute(f"DELETE FROM responses WHERE {condition}", values)
        for (last,) in ends:
            items.prune(sql, last)
        return bool(ends)
