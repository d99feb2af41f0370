"""Cuts that are decided while tokens flow, and clients that leave."""

import json
import socket

import pytest

from tests.support.cuts import BY_LEGS, CLOSING, INSERTED, assert_clean_cut
from tests.support.engines import wait_for
from tests.support.puppet import ATTENTION, MARKERS, TURN
from tests.support.rig import QUESTION
from tests.support.scripts import REPLY, drainable, endless, long_thought, text, thinks, words
from thinkcap.policies.loop import SHORTEST_RUN


def answer_now(proxy, **fields):
    def cut(response_id):
        assert proxy.answer_now(response_id) == {"success": True}

    result = proxy.stream(on_thought=cut, **fields)
    assert (result.answer, result.report["ended_by"]) == (REPLY, "request")
    assert result.thought == " First." + text(words(result.thinking - 2)) + CLOSING
    return result


def test_answer_now_on_the_embedded_engine(serve_on):
    report = answer_now(serve_on("embedded", drainable())).report
    assert report["overrun"] > 0
    assert (report["read"], report.get("reread")) == (INSERTED + 1, None)


def test_answer_now_stays_in_the_same_request(serve_one):
    proxy = serve_one(drainable())
    for _ in range(3):
        report = answer_now(proxy).report
        assert (report["overrun"] > 0, report["read"], report.get("reread")) == (True, 0, None)


def test_a_turn_of_several_legs_drains_through_the_control_route(serve_on):
    proxy = serve_on("current", drainable())
    for _ in range(3):
        report = answer_now(proxy, **BY_LEGS).report
        assert report["overrun"] > 0
        # The forced end of turn has the engine commit the last real token too.
        assert report["read"] in (INSERTED, INSERTED + 1)
        assert "reread" not in report


@pytest.mark.parametrize("backend", ["b9222", "current"])
def test_a_cut_that_cannot_drain_waits_for_the_end_of_its_leg(serve_on, backend):
    proxy = serve_on(backend, long_thought(), slots=2)  # no token comes twice

    def cut_in_a_later_leg(response_id):
        wait_for(lambda: proxy.running[0].turn.thought_tokens > 2100)
        proxy.answer_now(response_id)

    result = proxy.stream(on_thought=cut_in_a_later_leg, **BY_LEGS)
    assert_clean_cut(result, result.thinking, "request")
    assert result.thought == text(words(result.thinking)) + CLOSING


def repetitive(pieces):
    return {"chains": [[TURN, "<think>", *pieces, pieces[0]]]}


def cut_after(proxy, tokens, **fields):
    def cut(response_id):
        wait_for(lambda: proxy.running[0].turn.thought_tokens > tokens)
        proxy.answer_now(response_id)

    result = proxy.stream(on_thought=cut, **fields)
    assert (result.answer, result.report["ended_by"]) == (REPLY, "request")
    assert "reread" not in result.report
    return result


def test_answer_now_under_speculative_decoding(serve_upstream):
    flags = ["--spec-type", "ngram-simple"]
    proxy = serve_upstream(
        repetitive([*words(20), "."]), "--no-loop", server_flags=flags, context=65_536
    )
    for tokens in (100, 300, 1000):
        assert cut_after(proxy, tokens).report["read"] in (0, INSERTED + 1)
    assert cut_after(proxy, 100, **BY_LEGS).report["read"] == INSERTED + 1


def test_answer_now_with_a_projector_loaded(serve_upstream, with_projector):
    script = repetitive([*words(20), "."])  # without a projector, this would be drained
    proxy = serve_upstream(script, "--no-loop", server_flags=with_projector, context=65_536)
    read = 0 if proxy.pool.members[0].engine.has_control else INSERTED + 1
    for tokens in (100, 300, 2100):
        assert cut_after(proxy, tokens).report["read"] == read


def test_a_thought_with_no_full_stop_drains_at_a_token_of_its_own(serve_one):
    sentence = [*"六乘七等于四十二。"]
    script = repetitive(sentence) | {"markers": [*MARKERS, *sentence]}
    proxy = serve_one(script, "--no-loop", context=65_536)
    # Only a drain commits the last token, so that no more is read than was inserted.
    assert cut_after(proxy, 2100, **BY_LEGS).report["read"] == INSERTED


def test_a_model_that_can_go_back_is_cut_by_hanging_up(serve_upstream):
    proxy = serve_upstream(long_thought(arch=ATTENTION), slots=2)
    assert cut_after(proxy, 100, **BY_LEGS).report["read"] in (INSERTED, INSERTED + 1)


def test_a_slow_model_thinks_in_short_legs(serve_upstream):
    proxy = serve_upstream(long_thought(ballast=50_000))
    assert cut_after(proxy, 40).thinking < 1000


def test_the_control_route_says_when_there_is_nothing_to_end(serve_one):
    proxy = serve_one(long_thought(3))
    assert proxy.answer_now(proxy.create().id)["success"] is False
    reply = proxy.post("/v1/chat/completions/control", {"id": "x", "action": "stop"})
    assert (reply.status, reply.json["error"]["param"]) == (400, "action")


def test_a_deadline(serve):
    result = serve(endless(), context=65_536).ask(thinkcap={"deadline": 0.05})
    assert (result.answer, result.report["ended_by"]) == (REPLY, "deadline")


def test_a_loop_is_cut_within_a_few_repeats(serve):
    proxy = serve(endless(200))
    result = proxy.ask()
    assert (result.answer, result.report["ended_by"]) == (REPLY, "loop")
    assert result.thinking - result.report["overrun"] < SHORTEST_RUN + 200 * 1.5
    assert proxy.ask(3000, thinkcap={"loop": False}).report["ended_by"] == "budget"


def test_grace_reads_nothing_again(serve):
    result = serve(thinks([*words(20), " end.", *words(50, "v")])).ask(10, thinkcap={"grace": 32})
    assert result.thought == text(words(20)) + " end." + CLOSING
    assert (result.report["read"], result.report.get("reread")) == (INSERTED + 1, None)


def test_the_floor_reads_nothing_again(serve):
    # It is the nudge's full stop that sets it thinking again.
    chains = [[TURN, "<think>", *words(5), "</think>", "\n\n"], [".", *words(20, "v"), "</think>"]]
    result = serve({"chains": chains}).ask(thinkcap={"min_tokens": 20})
    assert (
        result.thought == f"{text(words(5))}\nWait, let me check that again.{text(words(20, 'v'))}"
    )
    assert (result.thinking, result.answer, result.report.get("reread")) == (25, REPLY, None)


@pytest.mark.parametrize("stream", [True, False])
def test_a_client_that_hangs_up_stops_the_engine(serve, stream):
    cycle = words(3000)
    script = {"chains": [[TURN, "<think>", *cycle, cycle[0]], ["</think>", "\n\n", cycle[0]]]}
    proxy = serve(script, context=131_072)
    long_prompt = [{"role": "user", "content": "x" * 120_000}]
    for fields, reached in (
        ({"messages": long_prompt}, lambda run: not run.waiting),
        ({}, lambda run: run.turn and run.turn.thought_tokens > 10),
        ({"reasoning_budget_tokens": 50}, lambda run: run.turn and run.turn.cut_by),
        ({"reasoning_budget_tokens": 5}, lambda run: run.turn and run.turn.reader.replied),
    ):
        body = json.dumps({"messages": QUESTION, "stream": stream, **fields}).encode()
        head = (
            b"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"
        )
        with socket.create_connection(("127.0.0.1", proxy.url.rpartition(":")[2])) as client:
            client.sendall(head % len(body) + body)
            wait_for(lambda reached=reached: any(map(reached, proxy.running)))
        wait_for(lambda: not proxy.running, 5)
        assert proxy.recent[-1].problem == "abandoned"
        if proxy.upstream:
            wait_for(lambda: not proxy.upstream.busy, 10)
        assert proxy.ask(max_tokens=2).finish == "length"
