"""The command's flags, and its two forms of output."""

import argparse
import json
import re
import sqlite3
import time

from thinkcap.commands.report.advice import advice_for
from thinkcap.commands.report.table import as_text
from thinkcap.config.settings import Settings
from thinkcap.observe.record import DAYS_KEPT, FORMAT
from thinkcap.observe.report import GROUPINGS, Group, groups_in
from thinkcap.store.database import reading
from thinkcap.store.folder import state_folder
from thinkcap_backends.errors import SetupError

_UNITS = {"second": 1, "minute": 60, "hour": 3600, "day": 86_400, "week": 604_800}
_DURATION = re.compile(r"(\d+(?:\.\d+)?) *([a-z]+)")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--since",
        type=_seconds,
        default=f"{DAYS_KEPT}d",
        metavar="7d",
        help="how far back to look, in s, m, h, d or w (default: all that is kept)",
    )
    parser.add_argument("--by", type=str.lower, choices=GROUPINGS, default="key")
    parser.add_argument("--json", action="store_true", help="for programs")


def _seconds(text: str) -> float:
    if match := _DURATION.fullmatch(text.strip().lower()):
        for unit, seconds in _UNITS.items():
            if unit.startswith(match[2]) or match[2] == unit + "s":
                return float(match[1]) * seconds
    raise argparse.ArgumentTypeError(f"{text!r} is no time such as 30m, 12h or 7d")


def report(settings: Settings, arguments: argparse.Namespace) -> int:
    since, by = max(time.time() - arguments.since, 0), arguments.by
    groups = _read(settings, since, by)
    total = Group.of("all", groups)
    advice = advice_for(by, groups, total)
    if arguments.json:
        rows = [{"name": group.name, **group.figures, "audit": group.audit} for group in groups]
        whole = {"since": int(since), "by": by, "total": total.figures, "audit": total.audit}
        print(json.dumps(whole | {"groups": rows, "advice": advice}, indent=2))
    else:
        print(as_text(by, groups, total, advice))
    return 0


def _read(settings: Settings, since: float, by: str) -> list[Group]:
    if (folder := state_folder(settings.state)) is None:
        raise SetupError("with --state none, there is no record to report on")
    try:
        (path := folder / FORMAT.name).stat()
        with reading(path, FORMAT) as sql:
            return groups_in(sql, since, by)
    except (OSError, sqlite3.OperationalError) as error:
        raise SetupError(
            f"there is no record of turns to read in {folder} ({getattr(error, 'strerror', error)})"
            ": pass the --state that thinkcap serve has, as the user that runs it"
        ) from error
