"""A request past a stated limit is refused before it costs the engine or other clients anything."""

import json

import pytest

from tests.support.clients import open_request
from tests.support.engines import wait_for
from tests.support.histories import CHAT, MESSAGES, READERS, RESPONSES, TOOLS, body, called
from tests.support.rig import QUESTION
from tests.support.scripts import long_thought
from thinkcap.dialects import limits
from thinkcap.dialects.wire import parse_json
from thinkcap.server import bodies
from thinkcap_backends.engines.llama_server.engine import LlamaServer
from thinkcap_backends.errors import ContextExceeded, Rejected


def read(route, fields):
    return READERS[route](parse_json(json.dumps(fields).encode()))


def names(count):
    return dict.fromkeys(map("v{}".format, range(count)), 1)


@pytest.mark.parametrize("route", [CHAT, MESSAGES, RESPONSES])
@pytest.mark.parametrize(
    ("most", "make"),
    [
        (limits.MOST_MESSAGES, lambda route, n: body(route, QUESTION * n)),
        (limits.MOST_TOOLS, lambda route, n: body(route, QUESTION, tools=[TOOLS[route]] * n)),
        (limits.MOST_VARIABLES, lambda r, n: body(r, QUESTION, chat_template_kwargs=names(n))),
        (limits.MOST_FIELDS, lambda route, n: body(route, QUESTION, **names(n - 1))),
    ],
)
def test_a_count_may_reach_its_limit_and_no_more(route, most, make):
    assert read(route, make(route, most)).requests
    with pytest.raises(Rejected, match=f"{most:,}"):
        read(route, make(route, most + 1))


@pytest.mark.parametrize(
    ("cause", "make"),
    [
        ("commas", lambda: [called('{"a":[' + "1," * limits.MOST_MARKS + "1]}")]),
        ("of arguments", lambda: [called("x" * (limits.MOST_ARGUMENT_CHARACTERS + 1))]),
        ("of text", lambda: [{"role": "user", "content": "x" * limits.MOST_TEXT_BYTES}]),
        ("objects", lambda: [{"role": "user", "content": [{}] * limits.MOST_CONTAINERS}]),
    ],
)
def test_a_history_past_a_limit_gets_the_error_on_which_agents_compact(cause, make):
    with pytest.raises(ContextExceeded, match=f"prompt is too long.*{cause}"):
        read(CHAT, {"messages": make()})


def test_media_do_not_count_as_text_and_fields_for_the_engine_have_a_limit():
    large = "data:image/png;base64," + "A" * limits.MOST_TEXT_BYTES
    image = {"type": "image_url", "image_url": {"url": large}}
    assert read(CHAT, {"messages": [{"role": "user", "content": [image]}]}).requests
    with pytest.raises(ContextExceeded, match="of text"):
        read(CHAT, {"messages": [{"role": "user", "content": large}]})
    with pytest.raises(Rejected, match=r"unknown: .* 2 MiB"):
        read(CHAT, {"messages": QUESTION, "unknown": large})


def test_bodies_are_held_only_up_to_a_total(serve_one, monkeypatch):
    monkeypatch.setattr(bodies, "MOST_HELD_BYTES", 300_000)
    proxy = serve_one(long_thought(3))
    padded = {"messages": QUESTION, "padding": "x" * 200_000}

    def status():
        return proxy.post("/chat/completions/input_tokens", padded).status

    assert (status(), status()) == (200, 200)
    with open_request(proxy.url, CHAT, padded, withheld=9):
        wait_for(lambda: proxy.app._bodies._held.total() > 200_000)
        assert (status(), proxy.chat().status) == (429, 200)
    wait_for(lambda: status() == 200)


def test_all_choices_share_one_render_and_keep_their_seeds(serve_one, monkeypatch):
    proxy, chats, render = serve_one(long_thought(3)), [], LlamaServer.render
    monkeypatch.setattr(LlamaServer, "render", lambda *given: chats.append(given) or render(*given))
    hot = proxy.create(n=4, seed=1, temperature=100, top_k=0, min_p=0, top_p=1, max_tokens=8)
    assert len({choice.message.content for choice in hot.choices}) == 4
    assert len(chats) == 1


def test_a_huge_prompt_is_refused_without_being_rendered(serve_one, monkeypatch):
    proxy = serve_one(long_thought(3), context=512)
    monkeypatch.delattr(LlamaServer, "render")
    error = proxy.chat(messages=[{"role": "user", "content": "x" * 2_000_000}]).json["error"]
    assert error["code"] == "context_length_exceeded"


def test_a_wrong_bias_among_many_is_named():
    biases = names(5000) | {"last": "up"}
    with pytest.raises(Rejected, match=r"logit_bias\.last"):
        read(CHAT, {"messages": QUESTION, "logit_bias": biases})
