"""Sampling fields reach the engine on every leg."""

import pytest

from tests.support.cuts import BY_LEGS
from tests.support.engines import fetch
from tests.support.puppet import TURN
from tests.support.rig import QUESTION
from tests.support.scripts import long_thought, text, words

# The puppet is very sure of its script, so it takes this much to make it choose at random.
RANDOM = {"temperature": 1000, "top_k": 30, "top_p": 1, "min_p": 0, "thinkcap": {"loop": False}}
THINKING = [*QUESTION, {"role": "assistant", "reasoning_content": "Hm"}]


def test_a_seeded_request_repeats(serve):
    proxy = serve(long_thought())

    def sample(seed):
        result = proxy.ask(40, messages=THINKING, max_tokens=100, seed=seed, **RANDOM)
        return result.thought, result.answer

    assert sample(7) == sample(7) != sample(8)


def test_a_bias_holds_after_the_cut(serve):
    result = serve(long_thought()).ask(
        20, max_tokens=200, logit_bias={"122": 100_000}, messages=THINKING
    )
    assert result.thought.startswith("z" * 20)
    assert set(result.answer) == {"z"}


@pytest.mark.parametrize(
    "penalty",
    [
        {"presence_penalty": 10_000, "repeat_last_n": 200},
        {"dry_multiplier": 10_000, "dry_allowed_length": 1, "dry_sequence_breakers": ["~"]},
    ],
    ids=["presence", "dry"],
)
def test_penalties_remember_across_legs(serve, penalty):
    # The answer would say the thought again, from its start.
    proxy = serve({"chains": [[TURN, "<think>", *words(40)], ["</think>", "\n\n", " w0"]]})
    fields = {"reasoning_budget_message": "", "max_tokens": 64, **BY_LEGS}
    assert proxy.ask(10, **fields).answer.startswith(text(words(10)))
    penalized = proxy.ask(10, **fields, **penalty)
    assert penalized.thought == text(words(10))
    assert text(words(3)) not in penalized.answer


def test_a_turn_that_is_never_cut_has_the_engines_own_text(serve_upstream):
    proxy = serve_upstream(long_thought(4500, emoji_every=100))
    body = {"messages": QUESTION, "temperature": 0}
    direct = fetch(proxy.upstream.url + "/v1/chat/completions", body).json
    assert proxy.chat(**body).json["choices"][0]["message"] == direct["choices"][0]["message"]


def test_a_turn_that_is_never_cut_has_llama_cpp_pythons_own_text(serve_on, model):
    from llama_cpp import Llama

    script = long_thought(300, emoji_every=7)
    alone = Llama(str(model(script)), verbose=False, n_threads=1, n_threads_batch=1)
    expected = alone(TURN, max_tokens=400, temperature=0)["choices"][0]["text"]
    reply = serve_on("embedded", script).post("/v1/completions", {"prompt": TURN, "temperature": 0})
    assert reply.json["choices"][0]["text"] == expected


HOT = {"temperature": 60, "top_k": 0, "top_p": 1, "min_p": 0}  # any token is about as likely


@pytest.mark.parametrize(
    "fields",
    [
        {"mirostat": 1, "mirostat_tau": 0.1},
        {"mirostat": 2, "mirostat_tau": 0.1},
        {"samplers": ["temperature", "adaptive_p"], "adaptive_target": 0.9},
        {"samplers": ["temperature", "typ_p"], "typical_p": 0.05},
        {"top_n_sigma": 1},
        {"xtc_probability": 1, "xtc_threshold": 0.003, "samplers": ["temperature", "xtc"]},
        {"dynatemp_range": 59},
    ],
)
def test_the_embedded_engine_has_the_other_samplers(serve_on, fields):
    """Each changes what a seed draws, and draws what it does on llama-server."""
    body = {"prompt": TURN, "max_tokens": 12, "seed": 5, "ignore_eos": True, **HOT}
    body["logit_bias"] = [[byte, False] for byte in range(128, 256)]  # so that it writes text
    script = long_thought(50, template="{{ messages[0].content }}", markers=[TURN])
    embedded, server = (serve_on(backend, script) for backend in ("embedded", "current"))

    def drawn(proxy, **more):
        return proxy.post("/v1/completions", body | more).json["choices"][0]["text"]

    assert drawn(embedded, **fields) != drawn(embedded)
    assert drawn(embedded, **fields) == drawn(server, **fields)


def test_the_embedded_engine_names_the_field_that_it_refuses(serve_on):
    reply = serve_on("embedded", long_thought()).chat(samplers=["top_q"])
    assert (reply.status, reply.json["error"]["param"]) == (400, "samplers")
