"""Gathers the settings. Flags beat the environment, which beats the file."""

import argparse
import re
import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, get_origin

from pydantic import ValidationError

from thinkcap.config.settings import Settings
from thinkcap.core.textfile import read_text
from thinkcap.core.values import first_problem
from thinkcap_backends.errors import SetupError

_FLAGS = {name: field for name, field in Settings.model_fields.items() if field.description}
_CREDENTIALS = ("api_key", "upstream_api_key")
_RIVALS = ({"upstream", "model"}, {"loop", "no_loop"})
"""One of a pair overrides the other, as `--model` does a file's `upstream`."""


def add_flags(parser: argparse.ArgumentParser, hidden: Collection[str] = ()) -> None:
    group = parser.add_argument_group(
        "settings", "Each is also THINKCAP_<FLAG> in the environment, and a key of the file."
    )
    group.add_argument("--config", type=Path, metavar="FILE", help="settings in TOML")
    for name, field in _FLAGS.items():
        options: dict[str, Any] = {"metavar": field.title}
        if field.annotation is bool:
            options = {"action": "store_const", "const": True}
        elif get_origin(field.annotation) is tuple:
            options["action"] = "append"
        default = f" (default: {field.default})" if field.default else ""
        text = argparse.SUPPRESS if name in hidden else f"{field.description}{default}"
        group.add_argument(_flag(name), help=text, **options)


def load(arguments: argparse.Namespace, environment: Mapping[str, str]) -> Settings:
    path = arguments.config or environment.get("THINKCAP_CONFIG")
    flags = {name: value for name in _FLAGS if (value := getattr(arguments, name)) is not None}
    merged: dict[str, tuple[Any, str]] = {}
    for layer in (
        _from_file(Path(path)) if path else {},
        _from_credentials(environment.get("CREDENTIALS_DIRECTORY")),
        _from_environment(environment),
        {name: (value, _flag(name)) for name, value in flags.items()},
    ):
        overridden = {name for pair in _RIVALS if pair & layer.keys() for name in pair}
        merged = {name: entry for name, entry in merged.items() if name not in overridden} | layer
    try:
        values = {name: value for name, (value, _) in merged.items()}
        return Settings.model_validate(values, context=Path(path or "").parent)
    except ValidationError as error:
        where, problem = first_problem(error)
        name = where.partition(".")[0].partition("[")[0]
        misplaced = re.match(r"there is no setting '([\w-]+)'", problem)
        if misplaced and misplaced[1].lower().replace("-", "_") in _FLAGS:
            problem = f"{misplaced[1]} is for the whole server: move it above the first table"
        if name in merged:
            problem = f"{merged[name][1]}{where.removeprefix(name)}: {problem}"
        elif problem.startswith("there is no setting"):
            problem = f"{path}: {problem}"
        raise SetupError(problem) from None


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _from_file(path: Path) -> dict[str, tuple[Any, str]]:
    try:
        table = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        hint = '; a word such as "auto" needs quotes' if "Invalid value" in str(error) else ""
        raise SetupError(f"{path} is not valid TOML: {error}{hint}") from error
    entries = {
        key.strip().lower().replace("-", "_"): (value, f"{path}: {key}")
        for key, value in table.items()
    }
    if len(entries) < len(table):
        raise SetupError(f"{path} has one setting twice, in different spellings")
    return entries


def _from_credentials(folder: str | None) -> dict[str, tuple[Any, str]]:
    """systemd passes keys as files, and a container's secrets can be mounted the same way."""
    paths = {name: Path(folder, _flag(name)[2:]) for name in _CREDENTIALS} if folder else {}
    texts = {name: read_text(path).strip() for name, path in paths.items() if path.is_file()}
    return {name: (text, str(paths[name])) for name, text in texts.items() if text}


def _from_environment(environment: Mapping[str, str]) -> dict[str, tuple[Any, str]]:
    variables = {name: f"THINKCAP_{name.upper()}" for name in _FLAGS}
    return {
        name: (environment[variable], variable)
        for name, variable in variables.items()
        # Compose files leave unset variables empty. Only the wrap-up can mean that.
        if environment.get(variable) or (name == "wrap_up" and variable in environment)
    }
