"""Several turns, and other clients, on one llama-server."""

import asyncio
import json
import random
import signal
from array import array
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import engines
from tests.support.clients import at_once, open_request
from tests.support.cuts import BY_LEGS, CLOSING, assert_clean_cut
from tests.support.engines import fetch, wait_for
from tests.support.keys import key
from tests.support.puppet import ATTENTION, EOS, HYBRID, TURN
from tests.support.rig import QUESTION, Proxy
from tests.support.scripts import CALL, NOTE, REPLY, endless, long_thought, text, thinks, words
from tests.support.workloads import system, user
from thinkcap_backends.engines.llama_server.cells import Cells
from thinkcap_backends.engines.llama_server.choices import SharedChoice
from thinkcap_backends.engines.llama_server.seat import ServerSeat
from thinkcap_backends.engines.llama_server.state import SeatState, Stage
from thinkcap_backends.engines.llama_server.traffic import Traffic
from thinkcap_backends.leg import Leg

RANKS = '[keys.chat]\nkey = "chat-secret"\npriority = "high"\n[keys.low]\nkey = "low-secret"\n'


@given(st.integers(0, 10**6), st.booleans(), st.integers(1, 4))
def test_every_turn_gets_through_whatever_the_order(seed, names_slots, slots):
    """Turns arrive, send requests, end, hang up and step out, in any order."""
    choose = random.Random(seed)

    async def pause():
        for _ in range(choose.randrange(4)):
            await asyncio.sleep(0)

    async def listed():
        await pause()
        busy = {seat.slot for seat in traffic.seats if seat.stage is Stage.RUNNING}
        return [{"id": n, "is_processing": n in busy} for n in range(slots)]

    async def turn():
        await pause()
        prompt = array("i", [choose.randrange(2)] * 100 + [choose.randrange(3)])
        while not (len(traffic.seats) < slots and cells.has_room_for(len(prompt))):
            await asyncio.sleep(0)
        traffic.seats.append(seat := SeatState(prompt, len(prompt), has_gaps=choose.random() < 0.6))
        try:
            await traffic.admit(seat, lambda: [prompt[:50]] if seat.has_gaps else [])
            in_gaps = [s for s in traffic.seats if s.admitted and s.exposed and s is not seat]
            if names_slots:
                assert all(seat.slot not in (None, other.slot) for other in in_gaps)
            else:
                assert all(other.prompt[0] != prompt[0] for other in in_gaps)
            for left in reversed(range(choose.randint(1, 4) if seat.has_gaps else 1)):
                length, limit = seat.cells + 1, choose.choice([5, 500])
                seat.send(Leg([0] * length, limit, final=not left), limit)
                traffic.note_request(seat)
                await pause()
                seat.advance(length, made := choose.randrange(limit))
                traffic.notify()
                await pause()
                seat.steps_out = cells.crowds_out(seat)
                assert not all(other.steps_out for other in traffic.seats)
                free = set(range(slots)) - {other.slot for other in traffic.seats}
                seat.end(length, made, min(free) if seat.slot is None else seat.slot)
                traffic.notify()
                if seat.steps_out:
                    break
                await pause()
        finally:
            traffic.leave(seat)

    async def play():
        turns = [asyncio.create_task(turn()) for _ in range(12)]
        for _ in range(1000):
            await asyncio.sleep(0)
            if choose.random() < 0.05:
                choose.choice(turns).cancel()
        assert all(task.done() for task in turns)
        await asyncio.gather(*(task for task in turns if not task.cancelled()))
        assert not traffic.seats

    traffic = Traffic(SimpleNamespace(slots=listed), slots)
    cells = Cells(traffic.seats)
    traffic.names_slots, cells.size = names_slots, None if names_slots else 600
    asyncio.run(play())


@pytest.mark.parametrize("flags", [[], ["--no-cache-idle-slots"]], ids=["seen", "found out"])
@pytest.mark.parametrize("arch", [HYBRID, ATTENTION])
def test_long_thoughts_that_would_overflow_a_shared_context(serve_upstream, flags, arch):
    proxy = serve_upstream(long_thought(arch=arch), slots=None, context=4096, server_flags=flags)
    for result in at_once(lambda n: proxy.ask(2500, messages=[user(n, 100)]), range(3)):
        assert (result.thought, result.answer) == (text(words(2500)) + CLOSING, REPLY)


def test_a_greedy_question_that_is_repeated_with_a_smaller_budget(serve_one):
    proxy, question = serve_one(long_thought(), slots=None, context=4096), [user("long", 2800)]
    assert_clean_cut(proxy.ask(500, messages=question), 500)
    with ThreadPoolExecutor() as threads:
        other = threads.submit(proxy.ask, 900, messages=[user("other", 50)], **BY_LEGS)
        wait_for(lambda: other.done() or any(run.thought_tokens > 800 for run in proxy.running))
        results = proxy.ask(300, messages=question), other.result()
    assert [(result.thinking, result.answer) for result in results] == [(300, REPLY), (900, REPLY)]


def test_short_chats_share_a_context_and_a_lone_turn_has_all_of_it(serve_one):
    proxy = serve_one(long_thought(), slots=None, context=4096)
    assert proxy.ask(messages=[user(0, 100)]).thinking > 2900
    before = [proxy.upstream.metric(name) for name in ("tokens_predicted_total", "n_decode_total")]
    at_once(lambda n: proxy.ask(600, messages=[user(n, 100)]), range(4))
    made = proxy.upstream.metric("tokens_predicted_total") - before[0]
    assert made > 1.5 * (proxy.upstream.metric("n_decode_total") - before[1])


LONG_CALL = [*CALL[:2], '"arguments": {"note": "', *words(400, "c"), '"}', *CALL[4:]]


@pytest.mark.parametrize("kind", ["call", "answer"])
def test_a_long_value_is_whole_while_others_think(serve_one, kind):
    value = LONG_CALL if kind == "call" else ['{"note": "', *words(400, "c"), '"}']
    proxy = serve_one(thinks(words(5000), then=[*value, EOS]), slots=None, context=8192)
    tool = {"type": "function", "function": {"name": "weather", "parameters": NOTE}}
    fields = (
        {"tools": [tool], "tool_choice": "required"} if kind == "call" else {"json_schema": NOTE}
    )
    with ThreadPoolExecutor() as threads:
        chats = [threads.submit(proxy.ask, 2500, messages=[user(n, 50)]) for n in range(2)]
        wait_for(lambda: sum(run.thought_tokens > 0 for run in proxy.running) == 2)
        result = proxy.stream(20, messages=[user("agent", 3500)], **fields)
        assert [chat.result().thinking for chat in chats] == [2500] * 2
    written = result.calls[0][1] if kind == "call" else result.answer
    assert (json.loads(written), result.finish != "length") == (
        {"note": text(words(400, "c"))},
        True,
    )


def test_answers_that_outgrow_the_context_together_go_on_one_at_a_time(serve_one):
    script = thinks(words(3), then=['{"note": "', *words(2000, "c"), '"}', EOS])
    proxy = serve_one(script, slots=None, context=4096)
    for result in at_once(
        lambda n: proxy.stream(messages=[user(n, 99)], json_schema=NOTE), range(3)
    ):
        assert (json.loads(result.answer), result.finish) == (
            {"note": text(words(2000, "c"))},
            "stop",
        )


def test_answers_under_a_clients_grammar_may_use_the_very_last_cells(serve_one):
    """They cannot go on after stepping out, and the server alone would finish both."""
    script = thinks(words(3), then=[*words(1850, "c"), EOS])
    proxy = serve_one(script | {"ballast": 2000}, slots=None, context=4096)
    for result in at_once(
        lambda n: proxy.ask(messages=[user(n, 150)], grammar="root ::= [^!]*"), range(2)
    ):
        assert (result.answer.strip(), result.finish) == (text(words(1850, "c")).strip(), "stop")


def test_a_prompt_that_an_old_server_holds_bare_does_not_crash_it(serve_on):
    """Another prompt of the same length comes in between, and goes to another slot."""
    proxy = serve_on("b9222", long_thought(), slots=2)
    process, body = proxy.upstream.process, {"prompt": "a" * 50, "temperature": 0}
    for fields in ({"max_tokens": 1}, {"prompt": "b" * 50, "max_tokens": 9}, {"max_tokens": 9}):
        assert proxy.post("/v1/completions", body | fields).status == 200
    assert process.poll() is None


@pytest.mark.parametrize("fields", [{}, BY_LEGS], ids=["one request", "several"])
def test_six_clients_with_one_system_prompt_on_four_shared_slots(serve_upstream, fields):
    proxy = serve_upstream(long_thought(), slots=4, server_flags=["--kv-unified"])

    def client(number):
        for turn, budget in enumerate((300, 40)):
            chat = [system(800), user(f"{number}.{turn}", 30)]
            assert_clean_cut(proxy.ask(budget + number, messages=chat, **fields), budget + number)

    at_once(client, range(6))


def test_turns_with_gaps_run_together_where_each_slot_has_its_own_context(serve_one):
    proxy = serve_one(long_thought(), slots=4)
    before = [proxy.upstream.metric(name) for name in ("tokens_predicted_total", "n_decode_total")]

    def ask(number):
        assert_clean_cut(proxy.ask(600, messages=[system(800), user(number, 30)], **BY_LEGS), 600)

    at_once(ask, range(8))
    made = proxy.upstream.metric("tokens_predicted_total") - before[0]
    assert made > 1.5 * (proxy.upstream.metric("n_decode_total") - before[1])


def test_a_greedy_batch_that_is_repeated_with_a_lower_budget(serve_one):
    proxy = serve_one(long_thought(), slots=None)

    def ask(budget, job):
        assert_clean_cut(proxy.ask(budget, messages=[user(job, 9)]), budget)

    for budget in (700, 200):
        at_once(partial(ask, budget), range(3))


def test_a_server_that_does_not_choose_slots_by_similarity(serve_upstream):
    proxy = serve_upstream(long_thought(), slots=2, server_flags=["-sps", 0, "--cache-ram", 0])
    for result in at_once(lambda n: proxy.ask(300, messages=[user(n, 500)], **BY_LEGS), range(4)):
        assert_clean_cut(result, 300)


def test_a_server_that_does_not_show_its_slots(serve_upstream):
    """A live cut hangs up on an attention model, and here nothing shows when the server notices."""
    script = endless() | {"arch": ATTENTION}
    proxy = serve_upstream(script, slots=2, context=65_536, server_flags=["--no-slots"])
    result = proxy.stream(30_000, on_thought=proxy.answer_now, **BY_LEGS)
    assert (result.answer, result.report["ended_by"]) == (REPLY, "request")
    for result in at_once(lambda n: proxy.ask(300, messages=[user(n, 500)], **BY_LEGS), range(4)):
        assert_clean_cut(result, 300)


def test_a_reread_for_want_of_ram_names_the_flag(serve_one, monkeypatch):
    proxy = serve_one(long_thought(), slots=None, context=32_768, server_flags=["--cache-ram", 1])
    generate = ServerSeat.generate

    def after_another_client(seat, leg):
        fetch(proxy.upstream.url + "/completion", {"prompt": "Hello", "n_predict": 1})
        return generate(seat, leg)

    monkeypatch.setattr(ServerSeat, "generate", after_another_client)
    report = proxy.ask(20, messages=[user(1, 10_000)], **BY_LEGS).report
    assert (report["reread"] > 10_000, "--cache-ram" in report["warning"]) == (True, True)


@pytest.mark.parametrize("slots", [None, 4])
@pytest.mark.parametrize("arch", [HYBRID, ATTENTION])
def test_four_choices_read_their_prompt_once(serve_one, slots, arch):
    proxy = serve_one(long_thought(arch=arch), slots=slots, context=32_768 if not slots else 8192)
    before = proxy.upstream.tokens_read
    reply = proxy.create(50, messages=[system(2000), user(1, 2000)], n=4)
    assert [choice.message.content for choice in reply.choices] == [REPLY] * 4
    assert reply.usage.completion_tokens_details.reasoning_tokens == 4 * 50
    assert proxy.upstream.tokens_read - before == reply.usage.prompt_tokens


def test_choices_that_share_a_request_differ_and_can_be_cut_or_left(serve_one):
    proxy = serve_one(endless(), "--no-loop", slots=None, context=65_536)
    wild = proxy.create(8, n=3, temperature=1000, top_k=0, top_p=1, min_p=0, seed=1, max_tokens=100)
    assert len({choice.message.model_dump_json() for choice in wild.choices}) == 3
    answers = {}
    for chunk in proxy.create(n=2, stream=True):
        if all(run.thought_tokens and not run.cut_for for run in proxy.running):
            proxy.answer_now(chunk.id)
        for choice in chunk.choices:
            answers[choice.index] = answers.get(choice.index, "") + (choice.delta.content or "")
    assert answers == {0: REPLY, 1: REPLY}
    with proxy.create(n=2, stream=True):
        assert proxy.upstream.busy
    wait_for(lambda: not proxy.upstream.busy)


def directly(server, tokens=60_000):
    """Another client of the server, which goes on until it is closed."""
    body = {"prompt": TURN + "<think>", "n_predict": tokens, "temperature": 0, "stream": True}
    return open_request(server.url, "/completion", body)


def busy_slots(server):
    return sum(slot["is_processing"] for slot in fetch(server.url + "/slots").json)


@pytest.mark.parametrize("slots", [None, 4])
def test_a_start_while_other_clients_use_the_server(llama_server, enter, slots):
    server = llama_server(endless(), slots=slots, context=65_536)
    with ExitStack() as others:
        for _ in range(3):
            others.enter_context(directly(server))
        wait_for(lambda: busy_slots(server) == 3)
        proxy = enter(Proxy("--upstream", server.url, upstream=server))
        for number in range(3):
            assert_clean_cut(proxy.ask(50, messages=[system(500), user(number, 500)]), 50)
    quiet = enter(Proxy("--upstream", llama_server(endless(), slots=slots, context=65_536).url))
    quiet.ask(1)

    def learnt(each):
        engine = each.pool.members[0].engine
        habits = engine.habits
        return habits.rewinds, habits.returns, habits.checkpoints, engine.cells.size

    wait_for(lambda: learnt(proxy) == learnt(quiet))


def test_a_turn_waits_for_the_only_slot_however_long_another_client_holds_it(serve_upstream):
    proxy = serve_upstream(endless() | {"ballast": 20_000}, "--stall-timeout", 0.5)
    with ThreadPoolExecutor() as threads:
        with directly(proxy.upstream, 8000):
            wait_for(lambda: proxy.upstream.busy)
            waiting = threads.submit(proxy.ask, 5)
            with pytest.raises(TimeoutError):
                waiting.result(3)
            assert proxy.pool.ready
        assert waiting.result().answer == REPLY


def test_a_second_proxy_does_no_harm_to_ordinary_turns(llama_server, enter):
    server = llama_server(long_thought(), slots=None, context=16_384)
    proxies = [enter(Proxy("--upstream", server.url)) for _ in range(2)]

    def client(number):
        for turn in range(3):
            chat = [system(500), user(f"{number}.{turn}", 30)]
            assert_clean_cut(proxies[number % 2].ask(200, messages=chat), 200)

    at_once(client, range(6))


@pytest.mark.parametrize("flags", [[], ["--max-wait", 0.05]])
def test_a_chat_behind_thoughts_that_fill_the_context_waits_for_one_slot(serve_one, config, flags):
    script = endless() | {"ballast": 2000}
    proxy = serve_one(script, *config(RANKS), *flags, "--no-loop", slots=None, context=4096)
    for number in range(6):
        body = {"input": f"{number}", "background": True, "reasoning_budget": 2500}
        proxy.post("/v1/responses", body, headers=key("low"))
    if not flags:
        wait_for(lambda: sum(run.thought_tokens for run in proxy.running) > 3000)
    assert proxy.chat(key("chat"), reasoning_budget=5).status == 200
    before_it = [ended.owner for ended in proxy.recent].index("chat")
    assert before_it <= (3 if flags else 1)
    assert all(ended.outcome.ended_by == "load" for ended in proxy.recent[:before_it]) or not flags


def test_at_shutdown_connected_clients_come_before_background_jobs(llama_server):
    server = llama_server(endless(), context=65_536)
    flags = "--upstream", server.url, "--shutdown-grace", 6, "--no-loop"
    with engines.thinkcap(*flags) as proxy, ThreadPoolExecutor() as threads:
        for _ in range(60):
            fetch(proxy.url + "/v1/responses", {"input": "Hi", "background": True})
        body = {"messages": QUESTION, "reasoning_budget": 50, "temperature": 0}
        clients = [
            threads.submit(fetch, proxy.url + "/v1/chat/completions", body) for _ in range(4)
        ]
        wait_for(lambda: len(fetch(proxy.url + "/thinkcap/state").json["running"]) == 64)
        proxy.process.send_signal(signal.SIGTERM)
        assert [c.result().json["thinkcap"]["ended_by"] for c in clients] == ["budget"] * 4


def seats(*lengths, **first):
    made = [SeatState(array("i", [1] * 10), cells, Stage.RUNNING) for cells in lengths]
    vars(made[0]).update(first)
    return made


@pytest.mark.parametrize(
    ("present", "stepping_out"),
    [
        (seats(500, 400), []),
        (seats(600, 400), [600]),
        (seats(600, 400, must_stay=True), [400]),
        (seats(600, 400, priority=1), [400]),
        (seats(300, 900, stage=Stage.WAITING), []),
        (seats(600, 600, borrowed=500), []),
        (seats(1000), []),
    ],
    ids=["room", "the longest", "a grammar", "a priority", "a waiter", "choices", "alone"],
)
def test_who_steps_out_of_a_full_context(present, stepping_out):
    cells = Cells(present)
    cells.size = 1024
    for seat in present * 2:
        if seat.admitted and not seat.steps_out:
            seat.steps_out = cells.crowds_out(seat)
    assert [seat.cells for seat in present if seat.steps_out] == stepping_out


def test_a_primer_keeps_the_room_for_the_rest_of_its_prompt():
    seat = SeatState(array("i", [1] * 600), 600, Stage.IN_A_GAP)
    seat.send(Leg(seat.prompt[:50], 1), 1)
    cells = Cells([seat])
    cells.size = 1024
    assert (cells.has_room_for(600), cells.has_room_for(200)) == (False, True)


def test_a_shared_prompt_is_counted_for_the_first_choice_that_is_left():
    group = []
    group += [SharedChoice(index, group) for index in range(3)]
    assert [choice.borrows for choice in group] == [False, True, True]
    group[0].leave()
    assert [choice.borrows for choice in group[1:]] == [False, True]


async def test_a_newcomer_that_has_waited_to_send_a_primer_looks_at_its_rival_again():
    traffic, leg = Traffic(None, 4), Leg([1] * 100, 500)
    rival, newcomer = (SeatState(array("i", leg.ids)) for _ in range(2))
    traffic.seats += [rival, newcomer]
    rival.send(leg, 500)
    admission = asyncio.create_task(traffic.admit(newcomer, lambda: [leg.ids[:50]]))
    await asyncio.sleep(0)
    rival.end(100, 500, slot=0)
    traffic.notify()
    await asyncio.sleep(0)
    assert not admission.done()
    traffic.leave(rival)
    await admission


def test_nobody_steps_out_for_a_turn_that_has_left_meanwhile():
    longest, other = present = seats(600, 400)
    cells = Cells(present)
    cells.size = 1024
    assert (cells.crowds_out(longest), cells.crowds_out(other)) == (True, False)
    present.remove(other)
    assert not cells.crowds_out(longest)
