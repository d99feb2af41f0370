"""The items of all stored responses, as one tree in which each item follows its predecessor.

Two histories that begin alike share those items, whether the client named a previous response or
sent everything again. An item stays for as long as any response has it in its history.
"""

import hashlib
import sqlite3
from collections.abc import Sequence
from itertools import accumulate

SCHEMA = """
CREATE TABLE items (
    id INTEGER PRIMARY KEY,
    parent INTEGER,
    digest BLOB NOT NULL UNIQUE,  -- of its holder and of all items up to this one
    holder BLOB NOT NULL,
    json BLOB NOT NULL
);
CREATE INDEX items_by_parent ON items (parent);
"""


def add(sql: sqlite3.Connection, holder: bytes, items: Sequence[bytes]) -> int | None:
    """Return the id of the last."""
    _, *digests = accumulate(items, _chained, initial=holder)
    known, last = len(items), None
    while known and not (last := _id_of(sql, digests[known - 1])):
        known -= 1
    for digest, item in zip(digests[known:], items[known:], strict=True):
        row = last, digest, holder, item
        last = sql.execute("INSERT INTO items VALUES (NULL, ?, ?, ?, ?)", row).lastrowid
    return last


def up_to(sql: sqlite3.Connection, last: int | None, count: int = -1) -> list[bytes]:
    """The last `count` of a history, or all of it."""
    query = """
        WITH RECURSIVE history (parent, json) AS (
            SELECT parent, json FROM items WHERE id = ?
            UNION ALL
            SELECT items.parent, items.json FROM items JOIN history ON items.id = history.parent
            LIMIT ?
        ) SELECT json FROM history
    """
    return [json for (json,) in sql.execute(query, (last, count))][::-1]


def prune(sql: sqlite3.Connection, last: int | None) -> None:
    """Delete a history from its end, as far as nothing else needs it."""
    query = """
        SELECT parent FROM items WHERE id = :id
        AND NOT EXISTS (SELECT 1 FROM items WHERE parent = :id)
        AND NOT EXISTS (SELECT 1 FROM responses WHERE last_item = :id)
    """
    while unneeded := sql.execute(query, {"id": last}).fetchone():
        sql.execute("DELETE FROM items WHERE id = ?", (last,))
        (last,) = unneeded


def _chained(before: bytes, item: bytes) -> bytes:
    return hashlib.sha256(before + item).digest()


def _id_of(sql: sqlite3.Connection, digest: bytes) -> int | None:
    row = sql.execute("SELECT id FROM items WHERE digest = ?", (digest,)).fetchone()
    return row[0] if row else None
