"""The lasting record of turns. It holds no text of any request or reply."""

import asyncio
import sqlite3
import time
from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

import structlog

from thinkcap.observe.ended import Ended
from thinkcap.store.database import Database, Format

T = TypeVar("T")

LENGTHS = (0, *(1 << power for power in range(5, 16)))
"""The upper edges of the bins in which thoughts and budgets are tallied."""
SPANS = {"hour": (60, 60), "day": (3600, 24), "month": (86_400, 30)}
"""The seconds of each step, and the number of steps."""
DAYS_KEPT = 90
MOST_ON_DISK, MOST_IN_MEMORY = 2_000_000, 50_000
_GATHERING_SECONDS = 0.25  # One commit costs as much as twenty rows.

# Turns that are alike in all their words form a series, and lie together on disk. So a report
# needs no sorting. The dashboard reads only the tallies, however many turns there are.
_SCHEMA = """
CREATE TABLE series (
    id INTEGER PRIMARY KEY,
    holder BLOB NOT NULL,
    key TEXT NOT NULL,  -- the name that the key had
    preset TEXT NOT NULL,
    model TEXT NOT NULL,
    kind TEXT NOT NULL,
    budget_from TEXT NOT NULL,
    ended_by TEXT NOT NULL,
    result TEXT NOT NULL,
    UNIQUE (holder, key, preset, model, kind, budget_from, ended_by, result)
);
CREATE TABLE turns (
    series INTEGER, at INTEGER,  -- Unix time, in microseconds
    budget INTEGER, prompt INTEGER, thinking INTEGER, wrap_up INTEGER, answer INTEGER,
    probes INTEGER, cached INTEGER, inherited INTEGER,
    queued_ms INTEGER, thinking_ms INTEGER, answering_ms INTEGER,
    PRIMARY KEY (series, at)
) WITHOUT ROWID;
CREATE TABLE audits (
    series INTEGER, at INTEGER, thinking INTEGER, thinking_ms INTEGER,
    exit_at INTEGER, same INTEGER, tokens_saved INTEGER, ms_saved INTEGER,
    PRIMARY KEY (series, at)
) WITHOUT ROWID;
CREATE TABLE tallies (
    step INTEGER, start INTEGER,  -- in seconds
    series INTEGER, length_bin INTEGER, budget_bin INTEGER,  -- -1 for no budget
    turns INTEGER, thinking INTEGER, answer INTEGER,
    audits INTEGER, audited_thinking INTEGER, tokens_saved INTEGER, same INTEGER, different INTEGER,
    PRIMARY KEY (step, start, series, length_bin, budget_bin)
) WITHOUT ROWID;
"""
FORMAT = Format("turns.sqlite3", 1, _SCHEMA, syncs=False)
_WORDS = "holder, key, preset, model, kind, budget_from, ended_by, result"
_TALLIED = "turns, thinking, answer, audits, audited_thinking, tokens_saved, same, different"
_TALLY = f"""
    INSERT INTO tallies VALUES ({", ".join("?" * 13)})
    ON CONFLICT (step, start, series, length_bin, budget_bin) DO UPDATE
    SET {", ".join(f"{name} = {name} + excluded.{name}" for name in _TALLIED.split(", "))}
"""

log = structlog.get_logger()


class Record:
    """Turns are written a moment after they end. If the disk is full, they are only left out."""

    def __init__(self, folder: Path | None) -> None:
        self._database = Database(folder, FORMAT)
        self._sql = self._database.sql
        self._most = MOST_ON_DISK if folder else MOST_IN_MEMORY
        self._waiting: list[Ended] = []
        self._last_at = 0
        self._is_failing = False
        self.salted = self._database.salted

    def close(self) -> None:
        self._database.close()

    def add(self, ended: Ended) -> None:
        if not self._waiting:
            asyncio.get_running_loop().call_later(_GATHERING_SECONDS, self.flush)
        self._waiting.append(ended)

    def flush(self) -> None:
        if self._waiting:
            turns, self._waiting = self._waiting, []
            self._database.submit(partial(self._write, turns)).add_done_callback(self._note_result)

    async def read(self, query: Callable[[sqlite3.Connection], T]) -> T:
        """It sees every turn that has ended."""
        self.flush()
        return await self._database.submit(partial(query, self._sql))

    async def sweep(self) -> None:
        await self._database.submit(self._sweep)

    def _note_result(self, writing: "asyncio.Future[None]") -> None:
        error = None if writing.cancelled() else writing.exception()
        if error and not self._is_failing:
            log.warning("turns are not being recorded", cause=str(error))
        self._is_failing = error is not None

    # The rest runs in the database's thread.

    def _write(self, turns: Sequence[Ended]) -> None:
        with self._database.transaction():
            for ended in turns:
                self._write_one(ended, self._series_of(ended))

    def _series_of(self, ended: Ended) -> int:
        words = self.salted(ended.holder), *ended.words
        marks = ", ".join("?" * len(words))
        query = f"SELECT id FROM series WHERE ({_WORDS}) = ({marks})"
        if not (row := self._sql.execute(query, words).fetchone()):
            row = [self._sql.execute(f"INSERT INTO series VALUES (NULL, {marks})", words).lastrowid]
        return int(row[0])

    def _write_one(self, ended: Ended, series: int) -> None:
        tokens, outcome, at = ended.tokens, ended.outcome, int(ended.at * 1e6)
        at = self._last_at = at + 1 if at == self._last_at else at
        stages = [round(seconds * 1e3) for seconds in ended.stages]
        counts = (outcome.probe_tokens, outcome.cached_tokens) if outcome else (0, 0)
        self._insert("turns", series, at, ended.budget, *tokens, *counts, ended.inherited, *stages)
        audited = [0] * 5
        if audit := outcome and outcome.audit:
            found = audit.exit_at, audit.same, audit.tokens_saved, round(audit.seconds_saved * 1e3)
            self._insert("audits", series, at, tokens.thinking, stages[1], *found)
            audited = [1, tokens.thinking, found[2], audit.same is True, audit.same is False]
        budget_bin = -1 if ended.budget is None else bisect_left(LENGTHS, ended.budget)
        place = series, bisect_left(LENGTHS, tokens.thinking), budget_bin
        sums = 1, tokens.thinking - ended.inherited, tokens.answer, *audited
        starts = ((step, int(ended.at // step * step)) for step, _ in SPANS.values())
        self._sql.executemany(_TALLY, [(*start, *place, *sums) for start in starts])

    def _insert(self, table: str, *row: object) -> None:
        self._sql.execute(f"INSERT OR IGNORE INTO {table} VALUES ({','.join('?' * len(row))})", row)

    def _sweep(self) -> None:
        sql, now = self._sql, time.time()
        oldest = int((now - DAYS_KEPT * 86_400) * 1e6)
        if (excess := sql.execute("SELECT count(*) FROM turns").fetchone()[0] - self._most) > 0:
            # This sorts all turns, so a tenth more goes, and it is not needed again soon.
            query = "SELECT at FROM turns ORDER BY at LIMIT 1 OFFSET ?"
            oldest = max(oldest, sql.execute(query, (excess + self._most // 10,)).fetchone()[0])
        with self._database.transaction():
            for table in ("turns", "audits"):
                of_any = "series IN (SELECT id FROM series)"  # This lets SQLite use the index.
                sql.execute(f"DELETE FROM {table} WHERE {of_any} AND at < ?", (oldest,))
            ends = [(step, now - step * (count + 1)) for step, count in SPANS.values()]
            sql.executemany("DELETE FROM tallies WHERE step = ? AND start < ?", ends)
            sql.execute("""
                DELETE FROM series WHERE NOT EXISTS (SELECT 1 FROM turns WHERE series = id)
                AND id NOT IN (SELECT series FROM tallies)
            """)
