"""The flags, routes and Python names of earlier releases keep working."""

import ast
import inspect
import subprocess
import sys
from dataclasses import replace
from functools import reduce
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest

import thinkcap
from tests.conftest import need
from tests.puppet import EOS
from tests.rig import settings_from
from tests.scripts import words
from tests.toy import Stage, toy
from thinkcap.commands.cli import main
from thinkcap.runtime.service import Service
from thinkcap.server.app import App
from thinkcap_backends.pool import Pool

LINES = Path(__file__).with_name("released.txt").read_text().splitlines()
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
    routes = App(Service(settings_from(), Pool([], 1))).application().router.routes()
    assert {f"{r.method} {r.resource.canonical}" for r in routes} >= set(released("route"))


def test_names_and_their_arguments():
    need(find_spec("llama_cpp"), "llama-cpp-python")
    for line in released("name"):
        path, called, listed = line.removesuffix(")").partition("(")
        module, _, name = path.partition(":")
        found = reduce(getattr, name.split("."), import_module(module))
        if not called or (inspect.isclass(found) and getattr(found, "_is_protocol", False)):
            continue
        signature = inspect.signature(found)
        arguments = [argument for argument in listed.split(", ") if argument]
        positional = [a.rstrip("=") for a in arguments[: [*arguments, "*"].index("*")]]
        assert list(signature.parameters)[: len(positional)] == positional, path
        names = [argument for argument in arguments if argument != "*"]
        signature.bind(**{name.rstrip("="): None for name in names})
        signature.bind(**{name: None for name in names if not name.endswith("=")})


def test_a_moved_module_is_the_very_same():
    assert import_module("thinkcap.api.app").App is App
    assert import_module("thinkcap.service") is thinkcap.runtime.service


def test_a_turn_from_an_old_brief_with_a_watch_of_its_own():
    state, machine = import_module("thinkcap.turn.state"), import_module("thinkcap.turn.machine")

    class Watch:
        reason = "deadline"

        def fires(self, token, now):
            return now > 1

    def old_turn(*watches):
        made = toy().turn(3).turn
        brief = made.brief
        old = state.Brief(brief.prompt, brief.vocabulary, brief.limits, brief.script, True)
        return machine.Turn(replace(old, watches=watches), made.reader)

    budgeted = Stage(toy(), old_turn()).play(["<think>", *words(9)])
    assert (budgeted.turn.thought_tokens, budgeted.answer) == (3, "Done")
    watched = old_turn(Watch())
    watched.receive([toy().id("<think>")], now=2)
    assert watched.wanted_cut == "deadline"

    by_hand, planning = old_turn(), import_module("thinkcap.turn.planning")
    assert (planning.plan(by_hand).limit, planning.wants_a_look(by_hand)) == (4, False)
    for piece in ("<think>", " a"):
        by_hand.accept(toy().id(piece))
    assert by_hand.allowance() == 2
    import_module("thinkcap.turn.steering").Steering(by_hand, by_hand.brief.script).steer(
        toy().id(EOS)
    )
    assert (by_hand.ended_by, by_hand.closings) == ("eos", 1)


def test_the_product_loads_no_adapter():
    code = "import sys, thinkcap.commands.cli; print(*(m for m in sys.modules if 'p.compat.' in m))"
    assert subprocess.check_output([sys.executable, "-c", code]).split() == [
        b"thinkcap.compat.moved"
    ]


def test_every_public_class_says_what_it_is_for():
    classes = (node for path in SOURCES for node in ast.parse(path.read_bytes()).body)
    public = (c for c in classes if isinstance(c, ast.ClassDef) and not c.name.startswith("_"))
    assert [c.name for c in public if not ast.get_docstring(c)] == []
