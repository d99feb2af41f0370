"""`thinkcap connect`, and what `/v1/models` tells agents."""

import json
import re
import subprocess
import tomllib

import pytest

from tests.support import engines
from tests.support.scripts import long_thought
from thinkcap.commands.cli import main

ODD_NAME = 'it\'s $(mine) "é"'


@pytest.fixture
def printed(capsys):
    def run(*words):
        capsys.readouterr()
        assert main(["connect", *words]) == 0
        return capsys.readouterr().out

    return run


def test_the_context_stands_where_each_client_looks(serve):
    proxy = serve(long_thought(3), context=4096)
    [listed] = proxy.get("/v1/models").json["data"]
    names = "context_length", "context_window", "max_model_len", "max_input_tokens"
    assert [listed[name] for name in names] == [4096] * 4
    assert proxy.get("/v1/models/any").json["context_length"] == 4096


def test_each_agent_gets_the_model_and_its_context(serve_one, printed, with_projector):
    proxy = serve_one(long_thought(3), server_flags=("--alias", ODD_NAME, *with_projector))
    where = "--url", proxy.url + "/v1/"
    script = printed("Claude", *where) + "env -0"
    shell = subprocess.run(["sh", "-c", script], capture_output=True, text=True, check=True)
    variables = dict(line.split("=", 1) for line in shell.stdout.split("\0") if line)
    assert (variables["ANTHROPIC_BASE_URL"], variables["ANTHROPIC_MODEL"]) == (proxy.url, ODD_NAME)
    assert variables["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] == "8192"

    _, config, catalogue = re.split("(?m)^# For .*", printed("codex", *where))
    [entry] = json.loads(catalogue)["models"]
    merged = tomllib.loads(config + "approval_policy = 'never'")
    assert (merged["model"], merged["approval_policy"]) == (entry["slug"], "never")
    assert entry["slug"] == ODD_NAME
    assert (entry["context_window"], entry["input_modalities"]) == (8192, ["text", "image"])

    provider = json.loads(printed("opencode", *where))["provider"]["thinkcap"]
    assert provider["models"][ODD_NAME]["limit"] == {"context": 8192, "output": 2048}


def test_a_key_is_asked_for_and_never_printed(serve_one, printed, capsys, monkeypatch):
    where = "--url", serve_one(long_thought(3), "--api-key", "secret").url
    assert main(["connect", "codex", *where]) == 1
    assert "set THINKCAP_CLIENT_KEY" in capsys.readouterr().err
    monkeypatch.setenv("THINKCAP_CLIENT_KEY", "secret")
    for client in ("claude", "codex", "opencode"):
        text = printed(client, *where)
        assert ("THINKCAP_CLIENT_KEY" in text, "secret" in text) == (True, False)


def test_a_preset_can_be_named(serve_one, printed, config, capsys):
    where = "--url", serve_one(long_thought(3), *config("[presets.quick]\nbudget = 9")).url
    assert "ANTHROPIC_MODEL=quick\n" in printed("claude", *where, "--name", "quick")
    assert main(["connect", "claude", *where, "--name", "slow"]) == 1
    assert "choose from" in capsys.readouterr().err


def test_a_thinkcap_that_is_not_there_is_named(capsys):
    assert main(["connect", "claude", "--port", str(engines.free_port())]) == 1
    assert "no thinkcap is ready at" in capsys.readouterr().err


def test_a_teams_config_file_will_do_with_or_without_the_variable(
    serve_one, printed, config, monkeypatch
):
    file = config('[keys.ann]\nkey = "secret"')
    words = "claude", "--url", serve_one(long_thought(3), *file).url, *map(str, file)
    without = printed(*words)
    monkeypatch.setenv("THINKCAP_CLIENT_KEY", "secret")
    assert printed(*words) == without
