"""Flags, the environment and the file."""

import pytest

from tests.support.paths import ROOT, STORED
from tests.support.rig import settings_from
from thinkcap.config.settings import Settings
from thinkcap.config.terms import terms_for
from thinkcap.core.request import Request, Wishes
from thinkcap_backends.errors import SetupError


def test_flags_beat_the_environment_which_beats_the_file(config):
    file = config("budget = 1\ngrace = 1\nport = 1\nno_loop = true\nupstream = 'a:1'")
    environment = {
        "THINKCAP_BUDGET": "2",
        "THINKCAP_GRACE": "2",
        "THINKCAP_PORT": "",
        "THINKCAP_WRAP_UP": "",
    }
    settings = settings_from(*file, "--budget", 3, "--model", "m.gguf", environment=environment)
    assert (settings.budget, settings.grace, settings.port, settings.no_loop) == (3, 2, 1, True)
    assert (settings.wrap_up, settings.model, settings.upstream) == ("", "m.gguf", ())


@pytest.mark.parametrize(
    ("file", "flags", "loop"),
    [
        ("", [], True),
        ('loop = "ALL"', [], "all"),
        ("no_loop = true", [], False),
        ("no_loop = true", ["--loop", "all"], "all"),
        ('loop = "all"', ["--no-loop"], False),
        ('loop = "all"\n[models.m]\nloop = false', [], False),
    ],
)
def test_which_loops_are_ended(config, file, flags, loop):
    assert terms_for(Request(), settings_from(*config(file), *flags), "m").loop == loop


@pytest.mark.parametrize(
    "url", ["host:8080", "http://host:8080/", "HTTP://host:8080/v1", "host:8080/v1/"]
)
def test_upstream_addresses(url):
    assert settings_from("--upstream", url).upstream == ("http://host:8080",)


def test_lists_in_the_environment():
    settings = settings_from(
        environment={"THINKCAP_UPSTREAM": "a:1, b:2", "THINKCAP_API_KEY": "x,y"}
    )
    assert (settings.upstream, settings.api_key) == (("http://a:1", "http://b:2"), ("x", "y"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_as_people_really_write_it(config, encoding):
    text = 'Max-Budget = "2,048"\r\nLOG_FORMAT = "JSON"\r\nwrap-up = "Voilà"\r\nno_loop = "yes"\r\n'
    settings = settings_from(*config(text, encoding))
    assert (settings.max_budget, settings.log_format, settings.wrap_up, settings.no_loop) == (
        2048,
        "json",
        "Voilà",
        True,
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("budgit = 1", "thinkcap.toml: there is no setting 'budgit'; did you mean 'budget'"),
        (
            "[models.a]\nwrapup = ''",
            r"models\.a: there is no setting 'wrapup'; did you mean 'wrap_up'",
        ),
        ("[presets.fast]\nmax_queue = 1", "presets.fast: max_queue is for the whole server"),
        ("budget = auto", "needs quotes"),
        ("[efforts]\nhgih = 1", "did you mean 'high'"),
        ("family = 'gptoss'", "did you mean 'gpt-oss'"),
        ("budget = 'lots'", "thinkcap.toml: budget: it should be a valid integer"),
        ("port = 70000", "port: it should be less than"),
        ("budget = ", "not valid TOML"),
        ("[families.x]\nstart = 'a'", r"families\.x\.end: field required"),
        ("upstream = 'a:1'\nmodel = 'm'", "not both"),
        ("upstream = 'ftp://a'", "not an http address"),
    ],
)
def test_a_mistake_is_named(config, text, message):
    with pytest.raises(SetupError, match=message):
        settings_from(*config(text))


def test_a_config_file_of_the_first_format_still_opens():
    settings = settings_from("--config", STORED / "config-1.toml")

    def terms(model, asked=None, **wishes):
        return terms_for(Request(model=asked, thinking=Wishes(**wishes)), settings, model)

    assert (terms("other").budget, terms("other").wrap_up) == (2048, "Enough.")
    assert (terms("/m/Qwen-Coder.gguf").budget, terms("/m/Qwen-Coder.gguf").wrap_up) == (
        1024,
        "Act.",
    )
    assert (terms("other", "quick").budget, terms("other", effort="low").budget) == (0, 512)
    assert terms("coder", budget=10**6).budget == terms("coder", effort="max").budget == 4096
    assert settings.family_for("odd.gguf").forced_end == "\n<done>\n<me><say>"


def test_the_docs_list_every_setting():
    docs = (ROOT / "docs/settings.md").read_text("utf-8")
    flags = [
        f"--{name.replace('_', '-')}"
        for name, field in Settings.model_fields.items()
        if field.description
    ]
    assert [flag for flag in flags if f"`{flag}" not in docs] == []


@pytest.mark.parametrize(
    ("file", "budgets", "exits"),
    [
        ("budget = 200", [12, 50, 200, 800, 3200, None], False),
        ("budget = 8", [1, 2, 8, 32, 128, None], False),
        ("budget = 200\nmax_budget = 500", [12, 50, 200, 500, 500, 500], False),
        ("budget = 200\n[efforts]\nlow = 7", [12, 7, 200, 800, 3200, None], False),
        ("budget = 9\n[models.m]\nbudget = 160", [10, 40, 160, 640, 2560, None], False),
        ("", [256, 1024, 4096, 16_384, 65_536, None], False),
        ("budget = 0", [256, 1024, 4096, 16_384, 65_536, None], False),
        ("budget = 'auto'", [256, 1024, 4096, 16_384, 65_536, None], True),
    ],
)
def test_efforts_follow_the_operators_budget(config, file, budgets, exits):
    settings = settings_from(*config(file))
    efforts = ("minimal", "low", "medium", "high", "xhigh", "max")
    terms = [terms_for(Request(thinking=Wishes(effort=e)), settings, "m") for e in efforts]
    assert [each.budget for each in terms] == budgets
    assert {each.confidence is not None for each in terms} == {exits}
    assert terms[0].budget_from == "effort"


@pytest.mark.parametrize("ending", ["", "/", "/v1/", "/v1/chat/completions"])
def test_an_upstream_may_be_pasted_with_its_route(ending):
    assert settings_from("--upstream", f"a:1/llm{ending}").upstream == ("http://a:1/llm",)
