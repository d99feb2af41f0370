"""Nothing that one key sees depends on another key's text."""

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.keys import TEAM, key
from tests.support.puppet import ATTENTION
from tests.support.scripts import long_thought

SECRET, WRONG = ("x" * 40 + pin + "y" * 40 for pin in ("123456", "987654"))
SHARERS = TEAM.replace('key = "ann-secret"', 'key = "ann-secret"\nshare_cache = true').replace(
    'key = "bob-secret"', 'key = "bob-secret"\nshare_cache = true'
)
STREAM = {"stream": True, "return_progress": True, "stream_options": {"include_usage": True}}


def asks(words):
    return {"messages": [{"role": "user", "content": words}], "temperature": 0}


def counts(value):
    """All of a reply but its ids, its times and the way in which its text was split."""
    if isinstance(value, list):
        return [each for each in map(counts, value) if each]
    if not isinstance(value, dict):
        return value
    varying = ("id", "created", "_ms", "_second", "delta", "choices", "model", "object", "print")
    kept = {name: counts(its) for name, its in value.items() if not name.endswith(varying)}
    return {name: its for name, its in kept.items() if its is not None}


def cached(reply):
    return reply.json["usage"]["prompt_tokens_details"]["cached_tokens"]


GUESSES = [
    ("/v1/chat/completions", asks(SECRET)),
    ("/v1/chat/completions", asks(SECRET) | STREAM),
    ("/v1/chat/completions", asks(SECRET) | {"reasoning_format": "none", **STREAM}),
    ("/v1/messages", asks(SECRET) | {"max_tokens": 0}),
    ("/v1/completions", {"prompt": f"<|im_start|>user\n{SECRET}", "max_tokens": 1}),
    ("/completion", {"prompt": f"<|im_start|>user\n{SECRET}", "n_predict": 1, "seed": 1}),
    (
        "/completion",
        {"prompt": f"<|im_start|>user\n{SECRET}", "n_predict": 1, **STREAM}
        | {"response_fields": ["timings/cache_n", "content"]},
    ),
]


@pytest.mark.parametrize("backend", ["embedded", "current"])
def test_a_right_guess_looks_like_a_wrong_one(serve_on, config, backend):
    def seen_by_bob(anns_text):
        proxy = serve_on(backend, long_thought(20, arch=ATTENTION), *config(TEAM), "--budget", 9)
        for route, body in GUESSES:
            proxy.post("/v1/chat/completions", asks(anns_text), headers=key("ann"))
            reply = proxy.post(route, body, headers=key("bob"))
            if proxy.upstream or reply.status == 200:
                assert reply.status == 200, reply.text
                yield counts(reply.events if body.get("stream") else reply.json)
        yield proxy.get("/thinkcap/state", headers=key("bob")).json["totals"]

    assert list(seen_by_bob(SECRET)) == list(seen_by_bob(WRONG))


@pytest.mark.parametrize("backend", ["embedded", "current"])
def test_a_key_keeps_its_own_cache_and_those_that_agree_share_theirs(serve_on, config, backend):
    proxy = serve_on(backend, long_thought(3, arch=ATTENTION), *config(SHARERS))
    seen = [
        cached(proxy.chat(key(name), **asks(SECRET))) for name in ("ann", "root", "bob", "root")
    ]
    assert [count > len(SECRET) for count in seen] == [False, False, True, True]
    assert seen[:2] == [0, 0]


def test_the_embedded_engine_really_reads_it_again(serve_on, config):
    proxy = serve_on("embedded", long_thought(3, arch=ATTENTION), *config(TEAM))
    proxy.chat(key("ann"), **asks(SECRET), cache_salt="same")
    reply = proxy.chat(key("bob"), **asks(SECRET), cache_salt="same").json
    assert reply["timings"]["prompt_n"] == reply["usage"]["prompt_tokens"]


def test_with_one_key_the_counts_are_the_engines_own(serve_one):
    proxy = serve_one(long_thought(3, arch=ATTENTION), "--api-key", "ann-secret")
    _, again = (proxy.chat(key("ann"), **asks(SECRET)) for _ in range(2))
    assert cached(again) == again.json["usage"]["prompt_tokens"] - 1
    assert "process_" in proxy.get("/metrics", headers=key("ann")).text


def test_only_an_admin_sees_all_metrics(serve_one, config):
    proxy = serve_one(long_thought(3), *config(TEAM))
    for name in ("ann", "bob"):
        proxy.chat(key(name))

    def series(name):
        families = text_string_to_metric_families(proxy.get("/metrics", headers=key(name)).text)
        return {(s.name, s.labels.get("key")) for family in families for s in family.samples}

    own = {("thinkcap_tokens_total", "bob"), ("thinkcap_tokens_created", "bob")}
    gauges = {
        (f"thinkcap_{name}", None) for name in ("upstream_up", "running_turns", "queued_turns")
    }
    assert series("bob") == own | gauges
    assert series("root") >= {("thinkcap_tokens_total", "ann"), ("thinkcap_turns_total", None)}
