"""Sets structlog up to write to stderr."""

import logging
import sys
from contextlib import suppress

import structlog
from structlog.typing import Processor


class _Stderr(structlog.WriteLogger):
    """A full disk or a closed pipe loses a line, and must not fail the turn that logs it."""

    def __init__(self) -> None:
        super().__init__(sys.stderr)

    def msg(self, message: str) -> None:
        with suppress(OSError):
            super().msg(message)

    debug = info = warning = error = msg


def configure(log_format: str | None, level: int = logging.INFO) -> None:
    terminal = sys.stderr.isatty()
    processors: list[Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        structlog.processors.format_exc_info,
    ]
    if (log_format or ("console" if terminal else "json")) == "json":
        processors.append(structlog.processors.JSONRenderer())
    else:
        # Values are quoted, so that a client's text cannot start a line of its own.
        processors.append(
            structlog.dev.ConsoleRenderer(
                colors=terminal,
                sort_keys=False,
                repr_native_str=True,
                exception_formatter=structlog.dev.plain_traceback,
            )
        )
    structlog.configure(
        processors=processors,
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: _Stderr(),
    )
