"""The commands, as a user meets them."""

import json
import os
import pty
import socket
import subprocess
import sys

import pytest

from tests.support import engines
from tests.support.cuts import INSERTED
from tests.support.puppet import MARKERS
from tests.support.rig import QUESTION
from tests.support.scripts import drainable, long_thought
from thinkcap.commands.cli import main
from thinkcap_backends.engines.embedded import files


@pytest.fixture
def complaint(capfd):
    def run(*arguments):
        assert main(["serve", "--port", "0", *map(str, arguments)]) == 1
        [line] = capfd.readouterr().err.splitlines()
        return line

    return run


def test_a_missing_or_wrong_model_file(complaint, tmp_path, model):
    assert "No such file" in complaint("--model", tmp_path / "none.gguf")
    (path := tmp_path / "text.gguf").write_text("hello")
    assert "is not a GGUF file" in complaint("--model", path)
    path.write_bytes(model(long_thought(3)).read_bytes()[:50_000])
    assert f"cannot load {path}" in complaint("--model", path)


def test_a_template_cannot_leave_its_sandbox(serve_on):
    template = "{{ messages.__class__.__mro__[1].__subclasses__() }}"
    reply = serve_on("embedded", {"chains": [], "template": template}).chat()
    assert (reply.status, "unsafe" in reply.text) == (400, True)


def test_a_port_in_use(complaint):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "in use: pass another with --port" in complaint("--port", taken.getsockname()[1])


def test_a_model_without_the_extra(complaint, monkeypatch):
    monkeypatch.setattr(files, "find_spec", lambda _: None)
    assert "[local]" in complaint("--model", "any.gguf")


@pytest.mark.parametrize(
    ("quant", "chosen"),
    [
        (None, ["m-Q4_K_M.gguf"]),
        ("q4_k", ["m.Q4_K.gguf"]),
        ("F16", ["F16/m-00001-of-00002.gguf", "F16/m-00002-of-00002.gguf"]),
        ("Q2", []),
    ],
)
def test_choosing_a_quantization(quant, chosen):
    names = ["README.md", "mmproj-F16.gguf", "m-BF16.gguf", "m-Q4_K_M.gguf", "m.Q4_K.gguf"]
    names += ["F16/m-00002-of-00002.gguf", "F16/m-00001-of-00002.gguf"]
    assert files.choose_files(names, quant) == chosen


def test_the_log_has_a_line_for_each_turn_and_no_text(model):
    flags = "--model", model(long_thought()), "--gpu-layers", 0, "--host", "0.0.0.0"
    with engines.thinkcap(*flags) as proxy:
        body = {"messages": QUESTION, "thinking_budget": 128}
        reply = engines.fetch(proxy.url + "/v1/chat/completions", body)
        log = proxy.log
    lines = {line["event"]: line for line in map(json.loads, log.splitlines())}
    turn = lines["turn"]
    assert (turn["thinking"], turn["ended_by"], turn["overrun"], turn["read"]) == (
        128,
        "budget",
        0,
        INSERTED + 1,
    )
    assert turn["request_id"] == reply.headers["X-Request-Id"]
    assert 0 < turn["cut_seconds"] < turn["seconds"]
    assert lines["model"]["device"] == "CPU"
    assert "pass --api-key" in log
    assert "six times" not in log and " w1" not in log


def test_check_passes_where_the_promises_hold(model, llama_server, capsys):
    for flags in (["--model", model(drainable())], ["--upstream", llama_server(drainable()).url]):
        assert main(["check", "--threads", "1", *map(str, flags)]) == 0
        printed = capsys.readouterr().out
        assert "natural end  '</think>'" in printed
        assert f"read {0 if '--upstream' in flags else INSERTED + 1}, read again 0" in printed


def test_check_gives_advice_where_they_do_not(model, llama_server, capsys):
    script = long_thought(emoji_every=42, markers=[m for m in MARKERS if m != "</think>"])
    # The server cannot watch for that spelt marker, and the first leg ends inside an emoji.
    server = llama_server(script, build="b9222")
    assert main(["check", "--upstream", server.url]) == 1
    printed = capsys.readouterr().out
    assert "again, because a streamed leg ended inside a character" in printed
    assert "cannot drain a live cut" in printed
    assert main(["check", "--model", str(model({"chains": []}))]) == 1
    assert "did not think" in capsys.readouterr().out


def test_check_passes_on_a_thought_with_no_full_stop(llama_server, capsys):
    assert main(["check", "--upstream", llama_server(long_thought(6000)).url]) == 0
    assert "OK: " in capsys.readouterr().out


def test_a_wrong_https_is_not_called_a_stall(llama_server, capsys):
    url = llama_server(long_thought(3)).url.replace("http", "https")
    assert main(["check", "--upstream", url]) == 1
    assert "if it speaks plain HTTP, write http://" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("--budgte 5", "--budget"),
        ("--MAX_BUDGET=5", "--max-budget"),
        ("-upstream localhost", "--upstream"),
        ("--reasoning-budget 5", "--budget"),
        ("-hf some/repo", "--model"),
        ("-ngl 99", "--gpu-layers"),
        ("--jinja", None),
    ],
)
def test_a_wrong_flag_gets_a_suggestion(typed, meant, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["serve", "--budget", "-1", "--wrap-up", "-so then", *typed.split()])
    flag = typed.replace("=", " ").split()[0]
    hint = f"; did you mean '{meant}'?" if meant else ""
    assert (
        capsys.readouterr().err.splitlines()[0] == f"thinkcap serve: there is no flag {flag}{hint}"
    )


@pytest.mark.parametrize(
    ("command", "own"),
    [("serve", {"--port", "--budget"}), ("check", {"--name"}), ("tune", {"--name", "--budgets"})],
)
def test_help_shows_only_the_flags_of_its_command(command, own, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    shown = set(capsys.readouterr().out.split())
    assert shown & {"--upstream", "--port", "--budget", "--name", "--budgets"} == {
        "--upstream",
        *own,
    }


def test_a_terminal_is_told_what_is_served(llama_server):
    server, port = llama_server(long_thought(3), "--alias", "tiny"), engines.free_port()
    flags = f"serve --upstream {server.url} --budget 4096 --max-budget 2048 --port {port}"
    screen, terminal = pty.openpty()
    with subprocess.Popen(
        [sys.executable, "-m", "thinkcap", *flags.split()], stderr=terminal
    ) as proxy:
        os.close(terminal)
        with os.fdopen(screen) as lines:
            next(line for line in lines if not line.strip())
            greeting = [" ".join(next(lines).split()) for _ in range(6)]
            proxy.kill()
    assert greeting == [
        "Model tiny",
        f"Engine llama-server at {server.url}",
        "Context 8,192 tokens",
        "Budget 2,048 tokens",
        f"Base URL http://127.0.0.1:{port}/v1",
        f"Dashboard http://127.0.0.1:{port}/thinkcap",
    ]
