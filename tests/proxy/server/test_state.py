"""What outlives a restart, through the official client."""

import json
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import openai
import pytest

from tests.support import engines
from tests.support.engines import wait_for
from tests.support.paths import ROOT
from tests.support.responses_api import ASK
from tests.support.rig import Proxy, settings_from
from tests.support.scripts import REPLY, endless, long_thought
from thinkcap.commands.cli import main
from thinkcap.server.state import State
from thinkcap.store.folder import state_folder

ENDLESSLY = {"background": True, "extra_body": {"thinkcap": {"loop": False}}}


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "state"


@pytest.fixture
def upstream(llama_server):
    return llama_server(long_thought(5))


def responses_of(proxy, key="none"):
    return openai.OpenAI(base_url=proxy.url + "/v1", api_key=key, max_retries=0).responses


def test_what_was_acknowledged_survives_a_kill(llama_server, folder):
    server = llama_server(endless(), context=65_536, slots=2)
    with engines.thinkcap("--upstream", server.url, "--state", folder) as proxy:
        responses, brief = responses_of(proxy), {"extra_body": {"reasoning_budget": 3}}
        running = responses.create(**ASK, **ENDLESSLY)
        whole = responses.create(**ASK, **brief)
        events = responses.create(**ASK, **brief, stream=True)
        streamed = next(event for event in events if event.type == "response.completed").response
        proxy.kill()
        proxy.start()
        for sent in (whole, streamed):
            assert responses.retrieve(sent.id).model_dump() == sent.model_dump()
        interrupted = responses.retrieve(running.id)
        assert (interrupted.status, interrupted.error.code) == ("failed", "interrupted")
        following = responses.create(**ASK, **brief, previous_response_id=streamed.id)
        assert following.usage.input_tokens > streamed.usage.input_tokens
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700


def test_a_response_belongs_to_its_key_and_not_to_a_name_or_a_place(upstream, folder, config):
    def finds(flags, *keys):
        with Proxy("--upstream", upstream.url, "--state", folder, *flags) as proxy:
            route = f"/v1/responses/{name}"
            headers = ({"x-api-key": key} for key in keys)
            turns = (proxy.get("/thinkcap/history", headers={"x-api-key": key}) for key in keys)
            return [
                (proxy.get(route, headers=own).status == 200, bool(history.json["endings"]))
                for own, history in zip(headers, turns, strict=True)
            ]

    both = "--api-key", "first-secret", "--api-key", "second-secret"
    with Proxy("--upstream", upstream.url, "--state", folder, *both) as proxy:
        name = responses_of(proxy, "first-secret").create(**ASK).id
    his, not_his = (True, True), (False, False)
    assert finds((*both[2:], *both[:2]), "first-secret", "second-secret") == [his, not_his]
    assert finds(config('[keys.ann]\nkey = "first-secret"'), "first-secret") == [his]
    assert finds(config('[keys.ann]\nkey = "new-secret"'), "new-secret") == [not_his]
    assert finds((), "") == [not_his]
    assert not any(b"secret" in path.read_bytes() for path in folder.iterdir())


def test_only_a_stored_responses_text_is_written(upstream, folder):
    with Proxy("--upstream", upstream.url, "--state", folder) as proxy:
        said = [{"role": "user", "content": "chatted"}]
        proxy.chat({"X-Conversation-Id": "chatted"}, messages=said, stream=True, model="chatted")
        proxy.chat(messages=said, max_tokens=-5, model="chatted")
        proxy.openai.responses.create(**ASK | {"input": "unstored"}, store=False)
        proxy.openai.responses.create(**ASK | {"input": "kept on purpose"})
    written = b"".join(path.read_bytes() for path in folder.iterdir())
    assert [text in written for text in (b"chatted", b"unstored", b"kept on purpose")] == [0, 0, 1]


def test_two_thinkcaps_share_a_folder(llama_server, folder, enter):
    flags = "--upstream", llama_server(endless(), context=65_536, slots=3).url, "--state", folder
    with ThreadPoolExecutor() as pool:
        one, two = map(responses_of, pool.map(enter, [Proxy(*flags), Proxy(*flags)]))
    running, last = one.create(**ASK, **ENDLESSLY).id, None
    for responses in (one, two, one):
        brief = {"extra_body": {"reasoning_budget": 3}}
        last = responses.create(**ASK, **brief, previous_response_id=last).id
    assert len(list(two.input_items.list(last))) == 7
    assert (two.retrieve(running).status, two.retrieve(running).error) == ("in_progress", None)
    with pytest.raises(openai.BadRequestError, match="another thinkcap"):
        two.cancel(running)
    one.cancel(running)
    assert two.retrieve(running).status == "cancelled"


def test_a_full_disk_fails_only_what_needs_storing(upstream, enter):
    proxy = enter(Proxy("--upstream", upstream.url))
    responses, large = proxy.openai.responses, ASK | {"input": "x" * 7000}
    earlier = responses.create(**ASK)
    for part in (proxy.state.responses, proxy.state.record):
        part._sql.execute("PRAGMA max_page_count = 1")
    for background in (False, True):
        refusal = proxy.post("/v1/responses", large | {"background": background})
        assert (refusal.status, "disk is full" in refusal.json["error"]["message"]) == (507, True)
    events = proxy.post("/v1/responses", large | {"stream": True}).events
    assert [event["type"] for event in events[-2:]] == ["response.failed", "error"]
    assert not any(event["type"] == "response.completed" for event in events)
    assert responses.create(**large, store=False).output_text == proxy.ask().answer == REPLY
    assert responses.retrieve(earlier.id).output_text == REPLY
    wait_for(lambda: not proxy.running)


def test_a_response_that_could_never_fit_says_that_it_is_not_stored(upstream, enter):
    responses = enter(Proxy("--upstream", upstream.url, "--keep-mb", 0.005)).openai.responses
    assert [responses.create(**ASK | {"input": "x" * n}).store for n in (1, 6000)] == [True, False]


def test_a_default_folder_that_cannot_be_written_leaves_the_state_in_memory(upstream, capsys):
    blocked = f"{upstream.command[2]}/state"  # It lies inside a file.
    with engines.thinkcap("--upstream", upstream.url, env={"STATE_DIRECTORY": blocked}) as proxy:
        responses = responses_of(proxy)
        assert responses.retrieve(responses.create(**ASK).id).output_text == REPLY
        assert "the state stays in memory" in proxy.log
    assert main(["serve", "--port", "0", "--upstream", upstream.url, "--state", blocked]) == 1
    assert f"--state: {blocked} cannot be written" in capsys.readouterr().err


def test_where_the_folder_is(monkeypatch):
    monkeypatch.setenv("HOME", "/home/ann")
    found = [state_folder(" None"), state_folder("~/kept")]
    for name, value in (("STATE_DIRECTORY", "/var/lib/a:/var/lib/b"), ("XDG_STATE_HOME", "/xdg")):
        monkeypatch.setenv(name, value)
        found.append(state_folder(None))
        monkeypatch.delenv(name)
    assert list(map(str, [*found, state_folder(None)])) == [
        *("None", "/home/ann/kept", "/var/lib/a"),
        *("/xdg/thinkcap", "/home/ann/.local/state/thinkcap"),
    ]


@pytest.mark.parametrize(
    ("flags", "bounds"),
    [
        ((), (30 * 86_400, 1 << 30)),
        (("--keep-seconds", 3600), (3600, 1 << 30)),
        (("--keep-mb", 5), (30 * 86_400, 5e6)),
        (("--state", "none"), (3600, 64e6)),
    ],
)
def test_the_bounds_that_are_given_hold_on_disk_too(folder, flags, bounds):
    with closing(State.open(settings_from("--state", folder, *flags))) as state:
        assert (state.responses.seconds, state.responses.capacity) == bounds


def test_a_folder_of_format_1_opens_whole(upstream, folder, capsys):
    shutil.copytree(ROOT / "tests/stored/state-1", folder)
    expected = json.loads((folder / "expected.json").read_text())
    assert main(["report", "--state", str(folder), "--since", "9999w", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    for part in ("total", "audit"):
        assert report[part].items() >= expected[part].items()
    flags = "--state", folder, "--api-key", "sample", "--keep-seconds", 1e10
    with Proxy("--upstream", upstream.url, *flags) as proxy:
        for route, reply in expected["routes"].items():
            assert proxy.get(route, headers={"x-api-key": "sample"}).json == reply
