"""The manual's commands, files and links work."""

import re
import shlex

import pytest

from tests.support.paths import ROOT
from tests.support.rig import settings_from
from tests.support.scripts import REPLY, long_thought
from thinkcap.commands import cli
from thinkcap.config.load import load

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
TEXTS = {page: page.read_text("utf-8") for page in PAGES}
ADDRESS = "http://127.0.0.1:8090"


def blocks(language):
    return [
        block
        for text in TEXTS.values()
        for block in re.findall(f"(?s)```{language}\n(.*?)```", text)
    ]


def test_every_command_is_understood(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "thinkcap.toml").write_text(
        next(b for b in blocks("toml") if "[keys" in b), "utf-8"
    )
    commands = re.findall("(?m)^thinkcap (.*)", "".join(blocks("sh")))
    parsed = [cli._parse(shlex.split(command, comments=True)) for command in commands]
    assert all(load(each, {}) for each in parsed)
    assert {each.command for each in parsed} == {"serve", "check", "connect", "tune", "report"}


@pytest.mark.parametrize("text", blocks("toml"))
def test_every_config_file_loads(config, text):
    assert settings_from(*config(text)).model_fields_set


def test_every_request_is_answered(serve_one, capsys):
    proxy = serve_one(long_thought(300))
    [(path, body)] = re.findall(f"(?s)curl {ADDRESS}(\\S+) -d '(.*?)'", "".join(blocks("sh")))
    assert proxy.post(path, body.encode()).json["thinkcap"]["budget"] == 128
    for program in blocks("python"):
        exec(program.replace(ADDRESS, proxy.url), {})
        assert (REPLY in capsys.readouterr().out, proxy.ended().budget) == (True, 128)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^#)]*)#?([^)]*)\)", TEXTS[page]):
        target = (page.parent / file).resolve() if file else page
        headings = re.findall("(?m)^#+ (.*)", TEXTS.get(target, ""))
        anchors = {re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings}
        assert (target.exists(), anchor in {"", *anchors}) == (True, True), (file, anchor)
