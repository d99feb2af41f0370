"""Named keys and presets: their settings, their names, and reading them again on SIGHUP."""

import json
import shutil
import signal

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support import engines
from tests.support.engines import fetch, wait_for
from tests.support.keys import TEAM, key
from tests.support.paths import STORED
from tests.support.rig import QUESTION, Proxy, settings_from
from tests.support.scripts import REPLY, endless, long_thought
from thinkcap.config.reload import reloaded
from thinkcap.config.terms import terms_for, with_preset
from thinkcap.core.request import Request, Wishes
from thinkcap.dialects import chat
from thinkcap.dialects.messages import reader as messages
from thinkcap_backends.errors import SetupError

CHAT = "/v1/chat/completions"


def test_a_request_beats_its_preset_then_its_key_then_the_model_and_the_lowest_ceiling_wins():
    settings = settings_from("--config", STORED / "config-1-keys.toml")

    def budget(model="other", asked=None, owner="", **wishes):
        request = Request(model=asked, owner=owner, thinking=Wishes(**wishes))
        return terms_for(with_preset(request, settings), settings, model).budget

    assert [budget(), budget("coder"), budget("coder", owner="ann")] == [2048, 1024, 512]
    assert [budget("coder", "FAST", "ann"), budget("coder", "fast", "ann", budget=9)] == [256, 9]
    assert [budget(asked="deep"), budget(asked="deep", owner="ann")] == [8192, 4096]
    request = with_preset(Request(model="fast", sampling={"top_k": 5}), settings)
    assert (request.max_tokens, request.sampling) == (1000, {"temperature": 0.2, "top_k": 5})


def test_the_ceiling_after_a_tool_holds_until_the_user_speaks_again():
    settings = settings_from("--budget", 900, "--after-tool-budget", 50)
    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    loop = [*QUESTION, {"role": "assistant", "tool_calls": [call]}]
    loop.append({"role": "tool", "tool_call_id": "1", "content": "Rain"})

    def budget(history, read=chat.read, **fields):
        return terms_for(read({"messages": history, **fields}).requests[0], settings, "").budget

    assert [budget(QUESTION), budget(loop), budget([*loop, *QUESTION])] == [900, 50, 900]
    assert [budget(loop, reasoning_budget=n) for n in (5, 5000)] == [5, 50]
    for reminder in (("system", "Be brief"), ("user", "<system-reminder>Hm</system-reminder>")):
        assert budget([*loop, dict(zip(("role", "content"), reminder, strict=True))]) == 50
    use = {
        "role": "assistant",
        "content": [{"type": "tool_use", "id": "1", "name": "f", "input": {}}],
    }
    result = {
        "role": "user",
        "content": [{"type": "tool_result", "tool_use_id": "1", "content": "x"}],
    }
    asked = {"max_tokens": 4000, "thinking": {"type": "adaptive"}}
    assert budget([*QUESTION, use, result], messages.read, **asked) == 50


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_keys_and_presets_as_people_really_save_them(config, tmp_path, encoding):
    (tmp_path / "zoë.key").write_bytes(" secret \r\n".encode(encoding))
    text = (
        '[Keys."Zoë M"]\r\nKey-File = "zoë.key"\r\nMax-Running = "2"\r\nPriority = "High"\r\n'
        'admin = "yes"\r\n[Keys.pin]\r\nkey = 1234\r\n'
        '[PRESETS.Fast]\r\nMax-Tokens = "2,000"\r\nTemperature = "0.5"\r\nbudget = "Auto"\r\n'
    )
    settings = settings_from(*config(text, encoding))
    own, preset = settings.keys["Zoë M"], settings.presets["Fast"]
    assert (own.key, own.max_running, own.priority, own.admin) == ("secret", 2, "high", True)
    assert (preset.max_tokens, preset.sampling, preset.budget) == (
        2000,
        {"temperature": 0.5},
        "auto",
    )
    assert settings.keys["pin"].key == "1234"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[keys.a]\nbudget = 1", "keys.a: give it either key or key_file"),
        ("[keys.a]\nkey = 's3cret'\nkey_file = 'f'", "either key or key_file"),
        ("[keys.a]\nkey_file = 'absent'", "keys.a: cannot read .*absent"),
        ("[keys.a]\nkey = 's3cret'\n[keys.b]\nkey = 's3cret'", "keys.b has the same key as keys.a"),
        ("api_key = 's3cret'\n[keys.a]\nkey = 's3cret'", "same key as --api-key"),
        ("[keys.'key 0']\nkey = 's3cret'", "stands for an --api-key"),
        ("[keys.a]\nkey = 's3cret'\npriority = 'top'", "priority: it should be 'high', 'normal'"),
        ("[keys.a]\nkey = 's3cret'\nmax_running = 0", "max_running: it should be greater"),
        ("[keys.a]\nkey = 's3cret'\nfamily = 'think'", "belongs to a model"),
        ("[keys.a]\nkey_file = '~no-such-user/f'", "no such home folder"),
        ("[keys]\na = 's3cret'", "keys.a: it should be an object"),
        ("[presets.a]\ntemprature = 1", "did you mean 'temperature'"),
        ("[presets.a]\n[presets.A]", "differ only in letter case"),
    ],
)
def test_a_mistake_is_named_and_the_key_is_not(config, text, message):
    with pytest.raises(SetupError, match=message) as caught:
        settings_from(*config(text))
    assert "s3cret" not in str(caught.value)


def test_use_is_counted_under_the_name_and_never_shows_the_key(model, config):
    flags = "--model", model(long_thought(30)), "--threads", 1, *config(TEAM)
    with engines.thinkcap(*flags) as proxy:
        usage = fetch(proxy.url + CHAT, {"messages": QUESTION}, key("ann")).json["usage"]
        fetch(proxy.url + CHAT, {"messages": QUESTION}, key("bob"))
        metrics = fetch(proxy.url + "/metrics", headers=key("root")).text
        seen = {
            n: fetch(proxy.url + "/thinkcap/state", headers=key(n)).json for n in ("ann", "root")
        }
        log = proxy.log
    wrap_up = usage["completion_tokens"] - 7 - 5
    spent = {"prompt": usage["prompt_tokens"], "thinking": 7, "wrap_up": wrap_up, "answer": 5}
    [family] = (f for f in text_string_to_metric_families(metrics) if f.name == "thinkcap_tokens")
    assert {s.labels["kind"]: s.value for s in family.samples if s.labels["key"] == "ann"} == spent
    [line] = (line for line in map(json.loads, log.splitlines()) if line.get("key") == "ann")
    assert line.items() >= spent.items()
    assert seen["ann"]["totals"].items() >= {"turns": 1, **spent}.items()
    assert [turn["key"] for turn in seen["root"]["recent"]] == ["bob", "ann"]
    assert "secret" not in log + metrics + json.dumps(seen)


def test_an_admin_steers_every_turn(serve_one, config):
    proxy = serve_one(endless(), "--api-key", "none", *config(TEAM), context=65_536)

    def steer(response_id):
        assert not proxy.answer_now(response_id, headers=key("bob"))["success"]
        assert proxy.answer_now(response_id, headers=key("root"))["success"]

    assert proxy.stream(on_thought=steer).report["ended_by"] == "request"


def test_a_preset_is_listed_chosen_and_named_in_every_dialect(serve, config):
    proxy = serve(long_thought(), *config("[presets.Fast]\nbudget = 9"))
    [real, preset] = proxy.openai.models.list().data
    assert (preset.id, proxy.openai.models.retrieve("Fast").id) == ("Fast", "Fast")
    for route, body in (
        (CHAT, {"messages": QUESTION}),
        ("/v1/messages", {"messages": QUESTION, "max_tokens": 999}),
        ("/v1/responses", {"input": "Hi"}),
    ):
        reply = proxy.post(route, body | {"model": "fast"}).json
        assert (reply["model"], reply["thinkcap"]["budget"]) == ("Fast", 9)
    assert proxy.chat(model=real.id, max_tokens=200).json["thinkcap"]["budget"] == 100


@pytest.mark.parametrize("as_a_router", [True, False])
def test_a_preset_chooses_among_models(llama_server, model, config, enter, tmp_path, as_a_router):
    for name, length in (("a", 5), ("b", 6)):
        shutil.copy(model(long_thought(length)), tmp_path / f"{name}.gguf")
    if as_a_router:
        servers = [llama_server(None, "--models-dir", tmp_path)]
    else:
        servers = [llama_server(None, "-m", tmp_path / f"{n}.gguf", "--alias", n) for n in "ab"]
    upstreams = (flag for server in servers for flag in ("--upstream", server.url))
    proxy = enter(Proxy(*upstreams, *config("[presets.deep]\nmodel = 'b'\n[presets.vague]")))
    wait_for(lambda: all(member.problem is None for member in proxy.pool.members))
    assert [listed.id for listed in proxy.openai.models.list()] == ["a", "b", "deep", "vague"]
    assert proxy.ask(model="deep").thinking == 6
    assert proxy.get("/props?model=deep").json["model_path"].endswith("b.gguf")
    assert "the preset 'vague' has to name its model" in proxy.chat(model="vague").text


def test_only_a_change_that_needs_a_restart_is_left_waiting():
    old = settings_from("--port", 1, "--budget", 1)
    settings, waiting = reloaded(old, settings_from("--port", 2, "--max-queue", 3))
    assert (settings.port, settings.budget, settings.max_queue, waiting) == (1, None, 3, ["port"])


def test_sighup_reads_the_files_again_and_leaves_a_running_turn_alone(
    llama_server, config, tmp_path
):
    server = llama_server(endless(), context=65_536, slots=2)
    (tmp_path / "ann.key").write_text("ann-secret")
    rest = "[keys.ann]\nkey_file = 'ann.key'"
    flags = config(f"api_key = ['one-secret', 'two-secret']\n{rest}")
    with engines.thinkcap("--upstream", server.url, *flags) as proxy:

        def reload(text, expected):
            before = proxy.log.count(expected)
            config(text)
            proxy.process.send_signal(signal.SIGHUP)
            wait_for(lambda: proxy.log.count(expected) > before)

        def ask(name):
            return fetch(proxy.url + CHAT, {"messages": QUESTION}, key(name))

        body = {"input": "Hi", "background": True, "thinkcap": {"loop": False}}
        own = (
            proxy.url
            + "/v1/responses/"
            + fetch(proxy.url + "/v1/responses", body, key("one")).json["id"]
        )
        wait_for(lambda: fetch(own, headers=key("one")).json["status"] == "in_progress")
        (tmp_path / "ann.key").write_text("new-secret")
        reload(
            f"api_key = ['two-secret', 'one-secret']\nmax_budget = 3\nslots = 2\n{rest}", "restart"
        )
        assert '"settings": ["slots"]' in proxy.log
        assert (ask("ann").status, ask("new").json["thinkcap"]["budget"]) == (401, 3)
        assert fetch(own, headers=key("two")).status == 404

        reload("budgit = 1", "nothing was reloaded")
        reload("", "no key would be left")
        assert ask("new").json["thinkcap"]["budget"] == 3
        cut = {"id": own.rpartition("/")[2], "action": "reasoning_end"}
        assert fetch(proxy.url + CHAT + "/control", cut, key("one")).json["success"]
        done = wait_for(lambda: (r := fetch(own, headers=key("one")).json)["usage"] and r)
        assert done["thinkcap"]["budget"] > 3
        assert done["output"][-1]["content"][0]["text"] == REPLY
