"""Over whole conversations, the embedded engine reads no more than llama-server alone."""

import random
from dataclasses import replace

import pytest

from tests.support import engines
from tests.support.puppet import ATTENTION, HYBRID, SLIDING
from tests.support.runner import Rig, ids, opening
from tests.support.scripts import REPLY, long_thought, words
from thinkcap_backends.leg import Leg

ARCHS = pytest.mark.parametrize("arch", [HYBRID, SLIDING, ATTENTION])
FORGETFUL = pytest.mark.parametrize("arch", [HYBRID, SLIDING])


def prose(seed, length):
    """One token for each character."""
    return "".join(random.Random(seed).choices("abcdefgh", k=length))


def user(seed, length=700):
    return {"role": "user", "content": prose(seed, length)}


SYSTEM = {"role": "system", "content": prose(0, 2000)}
ANSWERED = {"role": "assistant", "content": REPLY}
CHAT = [SYSTEM, user(1), ANSWERED, user(2)]
STORY = {
    "first turn": CHAT[:2],
    "regenerate": CHAT[:2],
    "second turn": CHAT,
    "edited last message": [*CHAT[:3], user(3)],
    "edited near its end": [*CHAT[:3], {"role": "user", "content": prose(3, 600) + "?"}],
    "side request": [user(4, 100)],
    "back to the chat": [*CHAT[:3], user(3), ANSWERED, user(5, 100)],
    "second chat": [SYSTEM, user(6)],
    "a long side request": [user(7, 3000)],
    "regenerate after it": [SYSTEM, user(6)],
}


@ARCHS
def test_no_request_reads_more_than_llama_server_alone(serve_on, llama_server, templates, arch):
    script = {
        "arch": arch,
        "template": templates["Qwen3.5-4B"],
        "chains": [["\n", *words(300), "</think>", "\n\n"]],
    }
    alone, proxy = llama_server(script), serve_on("embedded", script)
    for step, messages in STORY.items():
        body = {"messages": messages, "temperature": 0}
        theirs = engines.fetch(alone.url + "/v1/chat/completions", body).json
        ours = proxy.chat(**body).json
        assert ours["choices"][0]["message"]["content"] == REPLY
        assert ours["usage"]["prompt_tokens"] == theirs["usage"]["prompt_tokens"]
        assert ours["timings"]["cache_n"] >= theirs["timings"]["cache_n"], step


@pytest.mark.parametrize(("size", "kept"), [(0, False), (-1, True), (16, True)])
def test_cache_ram_says_whether_a_chat_outlasts_a_request_that_needs_its_cells(
    serve_on, size, kept
):
    proxy = serve_on("embedded", long_thought(20), "--cache-ram", size, context=4096)
    *_, back = (proxy.ask(5, messages=chat) for chat in (CHAT, [user(4, 1500)], CHAT))
    cached = back.usage.prompt_tokens_details.cached_tokens
    assert cached == (back.usage.prompt_tokens - 4 if kept else 0)


@pytest.fixture
def runner(model, enter):
    """On a puppet whose logits depend on its whole state."""
    return lambda arch, *rest: enter(Rig(model(long_thought(50, arch=arch, sway=0.05)), *rest))


@ARCHS
@pytest.mark.parametrize("cache_ram", [None, 1])
def test_a_restored_state_gives_the_logits_of_a_fresh_read(runner, arch, cache_ram):
    cached, fresh, dice = runner(arch, cache_ram), runner(arch, 0), random.Random(1)
    prompts, saved = [ids(0, 900), ids(1, 300)], 0
    for step in range(40):
        earlier = dice.choice(prompts)
        cut = dice.choice([dice.randrange(len(earlier)), max(len(earlier) - 3, 1), len(earlier)])
        prompt = earlier[:cut] + ids(step + 2, dice.choice([0, 1, 40, 600]) if cut else 9)
        prompts.append(prompt)
        leg = replace(opening(prompt, cut // 2, cut), limit=dice.choice([1, 30]))
        assert cached.odds(leg) == pytest.approx(fresh.fresh_odds(prompt), abs=0.02), step
        assert cache_ram is None or cached.cache.shelf.size <= cache_ram << 20
        saved = max(saved, cached.cache.shelf.size)
    assert saved


@FORGETFUL
def test_a_turns_later_legs_leave_its_checkpoints_alone(runner, arch):
    engine, prompt = runner(arch), ids(0, 2000)
    engine.finish(engine.start(0, opening(prompt, 1000)))
    size = engine.cache.shelf.size
    for length in range(20, 1500, 20):
        assert engine.finish(engine.start(0, Leg(prompt + ids(1, length), 1))).read == 20
    engine.runner.leave(0)
    assert engine.cache.shelf.size == size
    assert engine.reads(opening(prompt, 1000)) == 4
    assert engine.reads(opening(prompt[:1001] + ids(2, 999), 1000)) == 1000


@FORGETFUL
def test_a_long_chat_keeps_its_system_prompt_and_places_far_apart(runner, arch):
    engine, chat = runner(arch), ids(0, 12_000)
    engine.reads(opening(chat[:10_000], 500, 4000, 8800, 9900))
    for end in range(10_050, 12_000, 50):  # these leave far more checkpoints than are kept
        engine.reads(opening(chat[:end], 500, 4000, 8800, end - 30))
    assert engine.reads(opening([*chat[:8900], 0], 500, 4000, 8800)) == 101
    assert engine.reads(opening([*chat[:4100], 0], 500, 4000)) == 3601


def test_a_model_that_needs_no_checkpoints_keeps_none(runner):
    engine = runner(ATTENTION)
    for length in (1000, 1000, 2000):
        engine.reads(opening(ids(0, length), 500))
    assert engine.cache.shelf.size == 0


@ARCHS
def test_two_chats_with_one_system_prompt_take_turns(runner, arch):
    engine, system = runner(arch), ids(0, 2000)
    chats = [[*system, 0, *ids(1, 600)], [*system, 1, *ids(2, 600)]]
    assert [engine.reads(opening(chat, 2000)) for chat in chats] == [2601, 601]
    for chat in chats * 2:
        chat += ids(3, 200)
        assert engine.reads(opening(chat, 2000, len(chat) - 200)) == 200


def test_the_oldest_conversation_goes_first_and_a_huge_one_pushes_none_out(runner):
    engine = runner(ATTENTION, 1, 5120)  # Its RAM has room for about 3,700 tokens.
    old, recent, other, huge = ([n, *ids(n, size)] for n, size in enumerate([1500] * 3 + [5000]))
    for prompt in (old, recent, other, huge):
        engine.reads(opening(prompt))
    assert [engine.reads(opening(prompt)) for prompt in (recent, other, old)] == [1, 1, 1501]


@ARCHS
def test_what_was_read_before_a_hang_up_is_kept(runner, arch):
    engine, leg = runner(arch), opening(ids(0, 3000))
    engine.start(0, leg)
    engine.step(), engine.step()
    engine.runner.leave(0)
    assert engine.reads(leg) == 3000 - 1024
    assert engine.odds(leg) == pytest.approx(engine.fresh_odds(leg.ids), abs=0.02)
