"""What is particular to Ollama."""

import asyncio
import json
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.request import Request

import pytest

from tests.servers.scripts import FOR_OLLAMA, GO_TEMPLATE, SIGN, THOUGHT
from tests.servers.starting import started
from tests.support import projector, puppet, scripts
from tests.support.cuts import CLOSING
from tests.support.engines import DIRECT, fetch, wait_for
from tests.support.puppet import MARKERS, TURN
from tests.support.rig import QUESTION
from tests.support.scripts import REPLY, WEATHER, long_thought, text
from thinkcap_backends.net.http import Http

OTHER = long_thought(400, answer=["An", "other", puppet.EOS], arch="qwen3")


def loads(server):
    return server.log.count("llama runner started")


def add(server, folder, name, script, **options):
    puppet.write(folder / f"{name}.gguf", **script)
    server.create(name, folder / f"{name}.gguf", GO_TEMPLATE, **options)


def test_models_are_chosen_by_name_and_none_is_unloaded_in_mid_turn(before, enter, tmp_path):
    server = enter(started("ollama", tmp_path, ("OLLAMA_MAX_LOADED_MODELS", "1")))
    add(server, tmp_path, "other", OTHER)
    proxy = before(server)
    assert {model.id for model in proxy.openai.models.list()} == {"puppet:latest", "other:latest"}

    def answer(name):
        reply = proxy.chat(model=name, reasoning_budget_tokens=300, temperature=0).json
        return reply["choices"][0]["message"]["content"]

    with ThreadPoolExecutor(2) as clients:
        assert list(clients.map(answer, ["puppet", "other:latest"])) == [REPLY, "Another"]
    assert loads(server) == 2
    assert proxy.chat(model="third").json["error"]["code"] == "model_not_found"


def test_a_model_that_would_be_unloaded_at_once_is_kept_for_its_turn(before, enter, tmp_path):
    server = enter(started("ollama", tmp_path, ("OLLAMA_KEEP_ALIVE", "0")))
    proxy = before(server)
    proxy.ask(0)
    known = loads(server)
    assert proxy.ask(30).thought == text(THOUGHT[:30]) + CLOSING
    assert loads(server) == known > 0


def test_a_model_that_shares_its_weights_with_a_loaded_one_is_served(servers, before):
    server = servers("ollama")
    proxy = before(server)
    proxy.ask(5)
    fetch(server.url + "/api/copy", {"source": "puppet", "destination": "twin"})
    try:
        wait_for(lambda: len(proxy.pool.models) == 2)
        reply = proxy.chat(model="twin", reasoning_budget_tokens=5, temperature=0)
        assert reply.json["choices"][0]["message"]["content"] == REPLY
    finally:
        fetch(server.url + "/api/delete", {"model": "twin"}, method="DELETE")


def test_a_token_that_comes_too_often_for_ollama_is_no_failure(before, enter, tmp_path):
    server = enter(started("ollama", tmp_path))
    stuck = {"chains": [[TURN, "<think>", " on", " on"]], "markers": [*MARKERS, " on"]}
    add(server, tmp_path, "puppet", stuck | {"arch": "qwen3"})
    result = before(server).ask(150, thinkcap={"loop": False})
    assert (result.thought, result.answer) == (" on" * 150 + CLOSING, REPLY)


def test_the_context_can_be_raised(before, enter, tmp_path):
    server = enter(started("ollama", tmp_path))
    add(server, tmp_path, "puppet", FOR_OLLAMA, context=512)
    long = {"messages": [{"role": "user", "content": "x" * 1000}], "temperature": 0}
    assert before(server).chat(**long).json["error"]["code"] == "context_length_exceeded"
    assert before(server, "--ctx-size", 2048).ask(9, **long).answer == REPLY


def test_a_prompt_is_counted_as_ollama_counts_it(servers, before):
    server = servers("ollama")
    messages = [{"role": "user", "content": "Grüße, 東京!\n\n12345"}]
    body = {"model": "puppet", "messages": messages, "stream": False, "options": {"num_predict": 1}}
    theirs = fetch(server.url + "/api/chat", body).json["prompt_eval_count"]
    assert before(server).ask(5, messages=messages).usage.prompt_tokens == theirs


def test_a_grammar_is_refused_with_its_cause(servers, before):
    reply = before(servers("ollama")).chat(grammar='root ::= "a"')
    assert (reply.status, "Ollama takes a JSON schema" in reply.text) == (400, True)


def is_stuck(server):
    body = {"model": "puppet", "prompt": TURN, "raw": True, "think": False}
    request = Request(server.url + "/api/generate", json.dumps(body).encode())
    try:
        with DIRECT.open(request, timeout=5) as stream:
            stream.read(3000)
    except TimeoutError:
        return True
    return False


def test_a_slot_that_a_hang_up_has_left_taken_is_freed(before, enter, tmp_path):
    """Ollama's race needs no proxy. About one hang-up in twenty meets it, on so fast a model."""
    server = enter(started("ollama", tmp_path))
    proxy = before(server, "--stall-timeout", 5, "--load-timeout", 10)
    proxy.ask(5)
    assert any(is_stuck(server) for _ in range(5000))
    assert proxy.ask(5).answer == REPLY
    assert loads(server) == 2


def shape(value):
    """What two servers have to agree on. Of times and ids, only the type counts."""
    if isinstance(value, list):
        return list(map(shape, value))
    if not isinstance(value, dict):
        return value
    varying = ("_at", "_duration", "id", "context", "logprob", "modelfile", "parameters")
    own = {name: its for name, its in value.items() if name != "thinkcap"}
    if "thinking" in own:  # Ollama drops the space with which the puppet begins.
        own["thinking"] = own["thinking"].lstrip()
    return {name: type(its) if name.endswith(varying) else shape(its) for name, its in own.items()}


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/api/chat", {"messages": QUESTION}),
        ("/api/chat", {"messages": QUESTION, "think": False, "logprobs": True, "top_logprobs": 1}),
        ("/api/chat", {"messages": [{"role": "user", "content": SIGN}], "tools": [WEATHER]}),
        ("/api/chat", {"messages": QUESTION, "think": False, "format": {"const": "yes"}}),
        ("/api/chat", {"messages": QUESTION, "think": False, "options": {"num_predict": 2}}),
        ("/api/chat", {"messages": []}),
        ("/api/generate", {"prompt": "Hello", "system": "Be brief"}),
        ("/api/generate", {"prompt": "Hello", "raw": True}),
        ("/api/generate", {"prompt": "Hello", "template": "{{ .Prompt }}!"}),
        ("/api/show", {}),
        *((f"/api/{name}", None) for name in ("tags", "version")),
    ],
)
def test_its_api_answers_as_ollama_does(servers, before, path, body):
    server = servers("ollama")
    if body is not None:
        body = body | {"model": "puppet", "stream": False}
        body["options"] = {"temperature": 0, **body.get("options", {})}
    theirs, ours = (fetch(url + path, body).json for url in (server.url, before(server).url))
    # A character of two tokens comes as one piece, and a leg that we end gets no count.
    assert ours.pop("eval_count", 0) == pytest.approx(theirs.pop("eval_count", 0), abs=1)
    assert shape(ours) == shape(theirs)


def test_its_streams_have_the_same_lines(servers, before):
    server = servers("ollama")
    body = {"model": "puppet", "messages": QUESTION, "think": False, "options": {"temperature": 0}}
    theirs, ours = (fetch(url + "/api/chat", body) for url in (server.url, before(server).url))
    assert ours.headers["Content-Type"] == theirs.headers["Content-Type"]

    def gist(reply):
        """Tokens that arrive together share a line of ours, so only the whole text can agree."""
        *pieces, last = map(json.loads, reply.text.splitlines())
        said = "".join(piece["message"].pop("content") for piece in pieces)
        return said, {repr(shape(piece)) for piece in pieces}, shape(last)

    assert gist(ours) == gist(theirs)


def test_num_ctx_and_keep_alive_work_as_they_do_there(before, enter, tmp_path):
    server = enter(started("ollama", tmp_path))
    proxy = before(server)

    def ask(size, **fields):
        messages = [{"role": "user", "content": "x" * (size - 400)}]
        options = {"num_ctx": size, "temperature": 0}
        body = {"messages": messages, "stream": False, "options": options, **fields}
        return proxy.post("/api/chat", body).json

    def running():
        return proxy.get("/api/ps").json["models"]

    reply = ask(12_288, keep_alive=-1)
    assert (reply["message"]["content"], reply["thinkcap"]["ended_by"]) == (REPLY, "reserve")
    assert [(m["context_length"], m["expires_at"] > "2200") for m in running()] == [(12_288, True)]
    known = loads(server)
    with ThreadPoolExecutor(2) as clients:
        assert [r["message"]["content"] for r in clients.map(ask, [1024, 2048])] == [REPLY] * 2
    assert loads(server) == known + 2
    assert ask(4096, keep_alive=0, think=30)["message"]["content"] == REPLY
    wait_for(lambda: not running(), seconds=10)
    assert loads(server) == known + 3


@pytest.fixture
def newer(monkeypatch):
    """Changes Ollama's replies into those of a version that cannot be installed here."""
    real = Http.json

    def change(route, how):
        async def changed(http, path, *more, **options):
            reply = await real(http, path, *more, **options)
            return await how(reply) if path == route else reply

        monkeypatch.setattr(Http, "json", changed)

    return change


def test_requests_wait_while_ps_hangs(servers, before, newer):
    async def while_loading(reply):
        await asyncio.sleep(until - time.monotonic())
        return reply

    until = time.monotonic() + 7
    newer("/api/ps", while_loading)
    proxy = before(servers("ollama"))
    assert time.monotonic() < until
    assert proxy.ask(5).answer == REPLY


def test_a_model_whose_tokens_are_not_listed_is_served(servers, before, newer):
    async def as_on_mlx(reply):
        return reply | {"model_info": {}}

    newer("/api/show", as_on_mlx)
    result = before(servers("ollama")).ask(30, messages=[{"role": "user", "content": puppet.EOS}])
    assert (result.thought, result.answer) == (text(THOUGHT[:30]) + CLOSING, REPLY)


def test_gemmas_own_renderer(before, enter, tmp_path):
    server = enter(started("ollama", tmp_path))
    puppet.write(tmp_path / "gemma.gguf", **scripts.gemma(""), arch="qwen3")
    server.create("puppet", tmp_path / "gemma.gguf", "", "RENDERER gemma4", "PARSER gemma4")
    result = before(server).ask(8)
    assert (result.answer, result.report["ended_by"]) == (REPLY, "budget")


@pytest.mark.parametrize("hidden", [False, True])
def test_markers_that_are_control_tokens(before, enter, tmp_path, monkeypatch, hidden):
    server, events = enter(started("ollama", tmp_path)), Http.events
    markers = ["<think>", "</think>"]
    control = {"control": [*markers, *puppet.CONTROL], "markers": [TURN]}
    add(server, tmp_path, "puppet", long_thought(50, arch="qwen3", **control))

    async def without_them(*arguments, **options):
        async for batch in events(*arguments, **options):
            yield [e | {"response": ""} if e.get("response") in markers else e for e in batch]

    if hidden:
        monkeypatch.setattr(Http, "events", without_them)
    result = before(server).ask(8)
    assert (result.answer, result.report["mode"]) == (REPLY, "native" if hidden else "text")
    assert ("leaves out the model's markers" in result.report.get("warning", "")) == hidden
    assert result.thinking == 8 or hidden


def test_images_go_beside_the_text(before, enter, tmp_path):
    server = enter(started("ollama", tmp_path))
    sight = f"FROM {projector.write(tmp_path / 'projector.gguf')}"
    server.create("puppet", tmp_path / "puppet.gguf", GO_TEMPLATE, sight)
    content = [projector.PICTURE, {"type": "text", "text": "Is this [img-7]?"}]
    result = before(server).ask(30, messages=[{"role": "user", "content": content}])
    assert (result.thought, result.answer) == (text(THOUGHT[:30]) + CLOSING, REPLY)
    assert result.report["mode"] == "text"
