"""The flags and routes of earlier releases keep working."""

import ast
from contextlib import closing
from importlib import import_module
from pathlib import Path

import pytest

from tests.support.paths import ROOT
from tests.support.rig import settings_from
from thinkcap.commands.cli import main
from thinkcap.runtime.service import Service
from thinkcap.server.app import App
from thinkcap.server.state import State
from thinkcap_backends.pool.pool import Pool

LINES = (ROOT / "tests/released.txt").read_text().splitlines()
SOURCES = [
    path
    for name in ("thinkcap", "thinkcap_backends")
    for path in Path(import_module(name).__file__).parent.rglob("*.py")
]


def released(kind):
    return [line.removeprefix(f"{kind} ") for line in LINES if line.startswith(kind)]


@pytest.mark.parametrize("command", ["serve", "check", "tune"])
def test_flags(command, capsys):
    for flag in released(f"flag {command}"):
        with pytest.raises(SystemExit):
            main([command, flag, "--zzz"])
        assert "there is no flag --zzz" in capsys.readouterr().err, flag


def test_routes():
    with closing(State(settings := settings_from())) as state:
        routes = App(Service(settings, Pool([], 1)), state).application().router.routes()
    assert {f"{r.method} {r.resource.canonical}" for r in routes} >= set(released("route"))


def test_every_public_class_says_what_it_is_for():
    classes = (node for path in SOURCES for node in ast.parse(path.read_bytes()).body)
    public = (c for c in classes if isinstance(c, ast.ClassDef) and not c.name.startswith("_"))
    assert [c.name for c in public if not ast.get_docstring(c)] == []
