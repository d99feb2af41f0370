"""The `thinkcap` command."""

import argparse
import asyncio
import io
import logging
import os
import signal
import sys
from collections.abc import Coroutine, Sequence
from contextlib import closing
from importlib.metadata import version
from typing import Any

from thinkcap.commands.check import check
from thinkcap.commands.connect import command as connect
from thinkcap.commands.engines import open_service, prepare
from thinkcap.commands.flags import HIDDEN, CommandParser
from thinkcap.commands.report import command as report
from thinkcap.commands.serve import listen, serve
from thinkcap.commands.tune import command as tune
from thinkcap.config.load import add_flags, load
from thinkcap.config.settings import Settings
from thinkcap.observe import logs
from thinkcap.server.state import State
from thinkcap_backends.errors import Failure

_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parse(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # markers and wrap-ups need not be ASCII
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        settings = load(arguments, os.environ)
        serving = arguments.command == "serve"
        logs.configure(settings.log_format, logging.INFO if serving else logging.ERROR)
        return int(arguments.run(settings, arguments))
    except Failure as failure:
        print(f"thinkcap: {failure}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        if arguments.command == "tune":
            print("Stopped. Run the same command again to go on.", file=sys.stderr)
        return _INTERRUPTED


def _parse(words: Sequence[str]) -> argparse.Namespace:
    parser = CommandParser("thinkcap", description="A thinking budget for local models that holds.")
    parser.add_argument("--version", action="version", version=f"thinkcap {version('thinkcap')}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, run, text in (
        ("serve", _serve, "run the proxy"),
        ("check", _check, "see whether the budget and the cut work on a model"),
        ("connect", connect.connect, "print the settings for Claude Code, Codex or opencode"),
        ("tune", _tune, "find the budget that suits your questions"),
        ("report", report.report, "show what thinking has cost, and what auto would save"),
    ):
        operand = {"tune": "FILE ", "connect": "CLIENT "}.get(name, "")
        command = commands.add_parser(
            name,
            help=text,
            description=text,
            usage=f"%(prog)s {operand}[flags]",
            allow_abbrev=False,
        )
        command.set_defaults(run=run)
        if own := {"connect": connect, "tune": tune, "report": report}.get(name):
            own.add_arguments(command)
        if name not in ("serve", "report"):
            command.add_argument("--name", help="the model to use, if there are several")
        add_flags(command, HIDDEN[name])
    if words and words[0] in commands.choices:
        commands.choices[words[0]].check_flags(words[1:])
    return parser.parse_args(words)


def _serve(settings: Settings, arguments: argparse.Namespace) -> int:
    if sys.platform != "win32":  # Until the proxy runs, there is nothing to reload.
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
    # A port in use should show before a download of several gigabytes.
    with listen(settings.host, settings.port) as listener, closing(State.open(settings)) as state:
        engines = prepare(settings)

        async def run() -> int:
            async with open_service(settings, engines) as service:
                await serve(service, state, listener, lambda: load(arguments, os.environ))
            return 0

        return _run(run())


def _check(settings: Settings, arguments: argparse.Namespace) -> int:
    engines = prepare(settings)

    async def run() -> int:
        async with open_service(settings, engines) as service:
            return 0 if await check(service, arguments.name) else 1

    return _run(run())


def _tune(settings: Settings, arguments: argparse.Namespace) -> int:
    questions = tune.load_questions(arguments)
    engines = prepare(settings)

    async def run() -> int:
        async with open_service(settings, engines) as service:
            await tune.tune(service, arguments, questions)
        return 0

    return _run(run())


def _run(command: Coroutine[Any, Any, int]) -> int:
    if sys.platform == "win32":
        return asyncio.run(command)
    import uvloop

    return uvloop.run(command)
