"""What is particular to Ollama."""

import json
from concurrent.futures import ThreadPoolExecutor
from urllib.request import Request

from tests.servers.scripts import FOR_OLLAMA, GO_TEMPLATE, THOUGHT
from tests.servers.starting import started
from tests.support import puppet
from tests.support.cuts import CLOSING
from tests.support.engines import DIRECT, fetch, wait_for
from tests.support.puppet import MARKERS, TURN
from tests.support.scripts import REPLY, long_thought, text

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
