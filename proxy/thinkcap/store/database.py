"""One SQLite file of the state folder, and the one thread that uses it."""

import asyncio
import hmac
import sqlite3
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from filelock import FileLock

from thinkcap_backends.errors import Failure, SetupError

T = TypeVar("T")

_APPLICATION_ID = int.from_bytes(b"tcap")
_BUSY_SECONDS = 30  # for another thinkcap's transaction
_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_LEFT_ALONE = "It has not been changed: move it away, or pass another --state"


class StorageFailed(Failure):
    """The disk is full, or the state folder cannot be used for another reason."""

    status = 507
    code = "storage_failed"


@dataclass(frozen=True)
class Format:
    """What one kind of file is called, and what it holds."""

    name: str
    version: int
    schema: str
    syncs: bool
    """Whether a commit has to outlast a power cut. Any commit outlasts the process."""


class Database:
    """With no folder, it is in memory."""

    def __init__(self, folder: Path | None, kind: Format) -> None:
        """It raises `OSError` or `sqlite3.OperationalError` if the folder cannot be written."""
        self._damage: sqlite3.Error | None = None
        self._thread = ThreadPoolExecutor(1, thread_name_prefix=kind.name)
        path = folder / kind.name if folder else None
        with ExitStack() as setting_up, _naming_damage(path):
            if path:
                # Two thinkcaps that start together must not both create it.
                setting_up.enter_context(FileLock(f"{path}.lock", mode=0o600))
                with suppress(FileExistsError):  # SQLite gives its journal the same permissions.
                    path.touch(mode=0o600, exist_ok=False)
            self.sql = sqlite3.connect(
                path or ":memory:", _BUSY_SECONDS, isolation_level=None, check_same_thread=False
            )
            setting_up.push(lambda failed, *_: self.sql.close() if failed else None)
            self._set_up(path, kind)
            self._salt: bytes = self.sql.execute("SELECT salt FROM salt").fetchone()[0]

    def _set_up(self, path: Path | None, kind: Format) -> None:
        is_new = _is_empty(self.sql, path, kind)
        if is_new:  # This has to come before anything is written.
            self.sql.execute("PRAGMA auto_vacuum = FULL")
        self.sql.executescript(f"""
            PRAGMA journal_mode = WAL;
            PRAGMA synchronous = {"FULL" if kind.syncs else "NORMAL"};
            PRAGMA secure_delete = ON;
            PRAGMA temp_store = MEMORY;
        """)
        if is_new:
            self.sql.executescript(f"""
                BEGIN;
                PRAGMA application_id = {_APPLICATION_ID};
                PRAGMA user_version = {kind.version};
                CREATE TABLE salt (salt BLOB NOT NULL);
                INSERT INTO salt VALUES (randomblob(32));
                {kind.schema}
                COMMIT;
            """)
        with self.transaction():  # A file that can only be read shows here, and not in mid-request.
            self.sql.execute("UPDATE salt SET salt = salt WHERE 0")

    def close(self) -> None:
        """What has been submitted is done first."""
        self._thread.shutdown()
        self.sql.close()

    def salted(self, holder: str) -> bytes:
        """What stands for a key in this file."""
        return hmac.digest(self._salt, holder.encode(), "sha256")

    def submit(self, work: Callable[[], T]) -> "asyncio.Future[T]":
        """Work is done in order, and also if nobody waits for it any longer."""
        return asyncio.shield(asyncio.wrap_future(self._thread.submit(self._run, work)))

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.sql.execute("BEGIN IMMEDIATE")
        with self.sql:
            yield

    def empty_the_journal(self) -> None:
        """Until this is done, the journal still holds what has been deleted."""
        self.sql.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def _run(self, work: Callable[[], T]) -> T:
        try:
            if self._damage:  # Writing on could destroy what might still be rescued.
                raise self._damage.with_traceback(None)
            return work()
        except (sqlite3.Error, OSError) as error:
            if isinstance(error, sqlite3.Error) and _is_damage(error):
                self._damage = error
            cause = error.strerror if isinstance(error, OSError) else error
            raise StorageFailed(f"thinkcap's state folder cannot be used: {cause}") from error


@contextmanager
def reading(path: Path, kind: Format) -> Iterator[sqlite3.Connection]:
    """For a command that only reads, whether or not a proxy has the file open."""
    sql = sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", _BUSY_SECONDS, uri=True)
    try:
        with _naming_damage(path):
            if _is_empty(sql, path, kind):
                raise SetupError(f"{path} holds nothing yet")
            yield sql
    finally:
        sql.close()


def _is_empty(sql: sqlite3.Connection, path: Path | None, kind: Format) -> bool:
    """It raises if the file holds anything that this version must not touch."""
    if not sql.execute("SELECT count(*) FROM sqlite_schema").fetchone()[0]:
        return True
    if sql.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
        raise SetupError(f"{path} is not a file of thinkcap's. {_LEFT_ALONE}")
    if (version := sql.execute("PRAGMA user_version").fetchone()[0]) != kind.version:
        raise SetupError(f"{path} has format {version}, from a newer thinkcap. {_LEFT_ALONE}")
    return False


@contextmanager
def _naming_damage(path: Path | None) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        if _is_damage(error):
            raise SetupError(f"{path} is damaged ({error}). {_LEFT_ALONE}") from error
        raise


def _is_damage(error: sqlite3.Error) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in _DAMAGED
