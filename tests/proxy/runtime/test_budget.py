"""The budget and the reserve, on real engines with the hybrid puppet."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import scripts
from tests.support.cuts import BY_LEGS, CLOSING, INSERTED, assert_clean_cut
from tests.support.engines import wait_for
from tests.support.puppet import EOS, MARKERS, TURN
from tests.support.rig import settings_from
from tests.support.scripts import REPLY, long_thought, text, thinks, words
from thinkcap.commands.engines import open_service, prepare
from thinkcap_backends.engines.llama_server.pacing import TAIL
from thinkcap_backends.leg import Leg


def test_a_planned_cut_is_exact_and_reads_only_what_was_inserted(serve):
    proxy = serve(long_thought())
    by_itself = proxy.upstream is not None
    for budget in (1, TAIL, TAIL + 1, 128, 500):
        for result in (proxy.ask(budget), proxy.stream(budget)):
            assert_clean_cut(result, budget)
            assert result.thought == text(words(budget)) + CLOSING
            usage = result.usage
            assert usage.completion_tokens == 1 + budget + INSERTED + 5
            assert result.report == {
                "mode": "ids",
                "budget": budget,
                "ended_by": "budget",
                "overrun": 0,
                "reused": usage.prompt_tokens + budget + by_itself,
                "read": 0 if by_itself else INSERTED + 1,
            }


def test_the_servers_own_counter_agrees(serve_upstream):
    proxy = serve_upstream(long_thought())
    before = proxy.upstream.tokens_read
    stream = proxy.create(1000, **BY_LEGS, stream=True, stream_options={"include_usage": True})
    [run] = proxy.running
    prompt = list(stream)[-1].usage.prompt_tokens
    # Each leg after the first reads the token that the one before it had not committed.
    assert proxy.upstream.tokens_read - before == prompt + INSERTED + run.ledger.legs - 1


def test_dropping_an_overrun_of_two_has_the_whole_thinking_read_again(model):
    """So the tests above can fail."""

    async def read_after_dropping(dropped):
        settings = settings_from("--model", model(long_thought()), "--threads", 1)
        async with open_service(settings, prepare(settings)) as service:
            engine = await service.pool.members[0].open(None)
            ids = await engine.tokenize([TURN])
            async with engine.seat(ids) as seat:
                ids += [t async for tokens in seat.generate(Leg(ids, 1000)) for t in tokens.ids]
                ids = ids[: len(ids) - dropped] + await engine.tokenize(["</think>"])
                async for _ in seat.generate(Leg(ids, 1)):
                    pass
                return seat.report.read

    assert asyncio.run(read_after_dropping(0)) == 2
    assert asyncio.run(read_after_dropping(2)) == 1000


def test_a_budget_between_the_two_tokens_of_an_emoji(serve):
    proxy = serve(long_thought(emoji_every=10))
    for budget, thinking in ((9, 10), (10, 10), (11, 11), (499, 500)):
        result = proxy.stream(budget)
        assert_clean_cut(result, thinking)
        assert result.thought == text(words(5000, emoji_every=10)[:thinking]) + CLOSING


def test_a_streamed_leg_that_ends_inside_a_character_costs_that_leg_at_most(serve_upstream):
    result = serve_upstream(long_thought(emoji_every=10)).ask(4049 + TAIL, **BY_LEGS)
    assert (result.thinking, result.report["read"]) == (4049 + TAIL, INSERTED + 1)
    assert result.thought == text(words(4049 + TAIL, emoji_every=10)) + CLOSING
    assert 0 < result.report["reread"] <= 2048 * 2  # two of its legs end on such a token


def test_speculative_decoding_does_not_run_past_a_planned_cut(serve_upstream):
    cycle = words(20)
    script = {"chains": [[TURN, "<think>", *cycle, cycle[0]]]}
    proxy = serve_upstream(script, "--no-loop", server_flags=["--spec-type", "ngram-simple"])
    for budget in (300, 333):
        response = proxy.create(budget)
        assert response.timings["draft_n_accepted"] > 0
        assert response.usage.completion_tokens_details.reasoning_tokens == budget
        assert (response.thinkcap["read"], response.thinkcap.get("reread")) == (0, None)


@pytest.mark.timeout(900)
@pytest.mark.parametrize("backend", ["embedded", "current"])
def test_61440_tokens_of_thought(serve_on, backend):
    cycle = words(3000)  # longer than any loop that we look for, and a small vocabulary is quick
    proxy = serve_on(backend, {"chains": [[TURN, "<think>", *cycle, cycle[0]]]}, context=82_176)
    result = proxy.ask(65_536, max_tokens=81_920)
    assert_clean_cut(result, 61_440, "reserve")
    assert result.report["budget"] == 61_440


def test_the_reserve_leaves_an_answer(serve):
    proxy = serve(long_thought())
    assert_clean_cut(proxy.ask(max_tokens=600), 300, "reserve")
    assert_clean_cut(proxy.ask(4096, max_tokens=1000), 500, "reserve")
    title = proxy.ask(max_tokens=20)
    assert (title.answer, title.thinking, title.report["ended_by"]) == (REPLY, 0, None)


def test_the_reserve_counts_from_what_is_left_of_the_context(serve):
    result = serve(long_thought(), context=1024).ask(max_tokens=100_000)
    room = 1024 - result.usage.prompt_tokens
    assert_clean_cut(result, room - room // 2, "reserve")


def test_budget_0_where_the_template_has_no_switch(serve):
    proxy = serve(scripts.without_switch())
    result = proxy.ask(0)
    assert (result.thought, result.answer, result.thinking) == ("", REPLY, 0)
    assert (result.report["ended_by"], result.report["read"]) == (None, None)
    tiny = proxy.ask(max_tokens=1)
    assert (tiny.answer, tiny.usage.completion_tokens, tiny.finish) == ("The", 1, "length")


def test_a_prompt_that_opens_the_thinking(serve):
    proxy = serve(scripts.prompt_opens_thinking())
    result = proxy.ask(10)
    assert_clean_cut(result, 10)
    assert result.usage.completion_tokens == 10 + INSERTED + 5
    assert proxy.ask().thinking == 200


def test_a_thought_that_ends_by_itself_near_the_budget(serve):
    proxy = serve(long_thought(20))
    natural = proxy.ask(21)
    assert (natural.thought, natural.answer) == (text(words(20)), REPLY)
    assert (natural.report["ended_by"], natural.usage.completion_tokens) == ("model", 28)
    for budget in (20, 19):
        result = proxy.ask(budget)
        assert_clean_cut(result, budget)
        assert result.usage.completion_tokens == 1 + budget + INSERTED + 5


def test_a_budget_inside_a_closing_marker_of_several_tokens(serve):
    chain = [TURN, "<think>", *words(10), "</", "think", ">\n\n", "The"]
    proxy = serve({"chains": [chain], "markers": [m for m in MARKERS if m != "</think>"]})
    for budget in (11, 12):
        result = proxy.stream(budget)
        assert (result.thought, result.answer) == (text(words(10)), REPLY)
        assert (result.thinking, result.report["ended_by"]) == (10, "model")
        assert "reread" not in result.report


def test_a_model_that_does_not_think(serve):
    proxy = serve({"chains": []})
    for budget in (None, 2):
        result = proxy.ask(budget)
        assert (result.answer, result.thinking, result.report["ended_by"]) == (REPLY, 0, None)


@pytest.mark.parametrize("slots", [2, None], ids=["two slots", "unified cache"])
@pytest.mark.parametrize("twins", [False, True], ids=["shared system prompt", "same prompt"])
def test_eight_requests_at_once(serve_upstream, slots, twins):
    proxy = serve_upstream(long_thought(), slots=slots)

    def ask(budget):
        system = {"role": "system", "content": "Be helpful. " * 20}
        return proxy.ask(
            budget, messages=[system, {"role": "user", "content": f"{twins or budget}"}]
        )

    budgets = [37, 400, 5, 150, 64, 290, 18, 90]
    with ThreadPoolExecutor(8) as pool:
        results = dict(zip(budgets, pool.map(ask, budgets), strict=True))
    for budget, result in results.items():
        assert_clean_cut(result, budget)


def test_a_turn_keeps_its_slot_when_an_idle_one_has_thought_further(serve_upstream):
    proxy = serve_upstream(long_thought(), slots=2)
    with ThreadPoolExecutor(1) as pool:
        ahead = pool.submit(proxy.ask, 2000)
        wait_for(
            lambda: (
                ahead.done() or any(r.turn and r.turn.thought_tokens > 600 for r in proxy.running)
            )
        )
        assert_clean_cut(proxy.ask(1900), 1900)
        assert_clean_cut(ahead.result(), 2000)


def test_the_embedded_engine_takes_turns_one_at_a_time(serve_on):
    proxy = serve_on("embedded", long_thought())
    with ThreadPoolExecutor(8) as pool:
        for budget, result in enumerate(pool.map(proxy.ask, range(100, 108)), 100):
            assert_clean_cut(result, budget)


def test_the_wrap_up_and_the_default_budget_can_be_set(serve_one):
    proxy = serve_one(long_thought(), "--budget", 3, "--wrap-up", "Enough.", "--max-budget", 9)
    assert proxy.ask().thought == " w0 w1 w2\n\nEnough."
    assert proxy.ask(1, reasoning_budget_message="Now!").thought == " w0\n\nNow!"
    assert proxy.ask(1, reasoning_budget_message="").thought == " w0"
    assert proxy.ask(100).thinking == proxy.ask(reasoning_effort="max").thinking == 9


def test_a_prompt_longer_than_the_context(serve):
    proxy = serve(thinks([" a"], then=[EOS]), context=512)
    for length in (600, 3_000_000):
        reply = proxy.chat(messages=[{"role": "user", "content": "x" * length}], stream=True)
        assert (reply.status, reply.json["error"]["code"]) == (400, "context_length_exceeded")


def test_a_prompt_that_equals_what_the_engine_holds(serve):
    """It makes an older llama-server abort, on a hybrid model."""
    proxy = serve(long_thought())
    for _ in range(3):
        assert proxy.ask(max_tokens=1).answer == "The"
    for _ in range(2):
        assert proxy.chat(grammar="root ::= missing").status == 400
