"""Opens the state folder for a running proxy, and keeps it within its bounds."""

import asyncio
import sqlite3
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Self

import structlog

from thinkcap.config.settings import Settings
from thinkcap.observe.record import Record
from thinkcap.store.database import StorageFailed
from thinkcap.store.folder import state_folder
from thinkcap.store.responses import ResponseStore
from thinkcap.store.store import Store
from thinkcap_backends.errors import SetupError

_SECONDS_ON_DISK, _BYTES_ON_DISK = 30 * 86_400, 1 << 30
_SWEEP_SECONDS = 60

log = structlog.get_logger()


class State:
    """All that outlives a connection. With no folder, all of it is in memory."""

    def __init__(self, settings: Settings, folder: Path | None = None) -> None:
        self.folder = folder
        self.streams = Store(settings.keep_seconds, settings.keep_mb)
        with ExitStack() as opened:
            store = ResponseStore(folder, *self._bounds(settings))
            self.responses = opened.enter_context(closing(store))
            self.record = opened.enter_context(closing(Record(folder)))
            self.close = opened.pop_all().close

    @classmethod
    def open(cls, settings: Settings) -> Self:
        folder = None
        try:
            if folder := state_folder(settings.state):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            state = cls(settings, folder)
        except (OSError, RuntimeError, sqlite3.OperationalError) as error:  # or there is no home
            problem = f"{folder or '~'} cannot be written ({getattr(error, 'strerror', error)})"
            if settings.state:
                raise SetupError(f"--state: {problem}") from error
            log.warning("the state stays in memory, so a restart loses it", cause=problem)
            return cls(settings)
        log.info("state", folder=str(folder or "none"))
        return state

    def reload(self, settings: Settings) -> None:
        self.streams.bound(settings.keep_seconds, settings.keep_mb)
        self.responses.seconds, self.responses.capacity = self._bounds(settings)

    async def keep_tidy(self) -> None:
        """Until cancelled, remove what has expired."""
        while True:
            for sweep in (self.responses.sweep, self.record.sweep):
                try:
                    await sweep()
                except StorageFailed as failure:
                    log.warning("what has expired cannot be removed", cause=str(failure))
            await asyncio.sleep(min(max(self.responses.seconds, 1), _SWEEP_SECONDS))

    def _bounds(self, settings: Settings) -> tuple[float, float]:
        """On disk there is room for more than the defaults, which are meant for memory."""
        given = settings.model_fields_set if self.folder else ("keep_seconds", "keep_mb")
        return (
            settings.keep_seconds if "keep_seconds" in given else _SECONDS_ON_DISK,
            settings.keep_mb * 1e6 if "keep_mb" in given else _BYTES_ON_DISK,
        )
