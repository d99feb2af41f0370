"""Tells whether the thinkcap that began a background response is still there."""

import secrets
from pathlib import Path

from filelock import FileLock, Timeout


class Runners:
    """Each holds the lock on a file of its own, which the system frees when its process dies."""

    def __init__(self, folder: Path | None) -> None:
        self.own = secrets.token_hex(8)
        self._folder = folder
        self._lock: FileLock | None = None

    def enter(self) -> None:
        if self._folder and not self._lock:
            (lock := self._lock_of(self.own)).acquire()
            self._lock = lock

    def leave(self) -> None:
        if self._lock:
            self._lock.release()
            Path(self._lock.lock_file).unlink(missing_ok=True)

    def is_alive(self, name: str) -> bool:
        if name == self.own:
            return True
        try:
            with self._lock_of(name) as lock:
                Path(lock.lock_file).unlink(missing_ok=True)
        except Timeout:
            return True
        return False

    def _lock_of(self, name: str) -> FileLock:
        assert self._folder
        path = self._folder / f"runner-{name}.lock"
        return FileLock(path, blocking=False, mode=0o600, thread_local=False)
