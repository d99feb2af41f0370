"""Probes on real engines, and what they cost by the engines' own counts."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import structlog

from tests.support.cuts import ASKED, HEADING
from tests.support.engines import wait_for
from tests.support.puppet import ATTENTION, EOS, HYBRID, SLIDING
from tests.support.rig import QUESTION, Proxy
from tests.support.scripts import (
    CALL,
    NOTE,
    REPLY,
    WEATHER,
    becomes_sure,
    paragraphs,
    prompt_opens_thinking,
    sentences,
    text,
    thinks,
    would_close,
)
from thinkcap.commands.cli import main
from thinkcap_backends.engines.llama_server.seat import ServerSeat

REJECTED = len(ASKED) + 6 + 1  # The puppets' tokenizer takes a byte at a time.
# Until a sliding window is full, llama-server goes back to a checkpoint for any request.
PAST_THE_WINDOW = [{"role": "user", "content": "Who? " * 30}]
CAN_PROBE = [
    *((backend, arch) for backend in ("embedded", "current") for arch in (HYBRID, SLIDING)),
    *((backend, ATTENTION) for backend in ("embedded", "current", "b9222")),
]


def costs_of_rejecting(probes, backend):
    """Up to six closing probes come first. Then the heading, which the first box finds cached,
    unless the thought has gone on beside it.
    """
    heading = len(HEADING) + 2 if backend == "embedded" else 1
    return [3 * closings + heading + REJECTED * (probes - closings - 1) for closings in range(1, 7)]


def in_vain(backend, tokens):
    """The embedded engine thinks on beside a probe, for as many tokens as that makes."""
    return tokens if backend == "embedded" else 0


def ask(content):
    return [{"role": "user", "content": content}]


@pytest.mark.parametrize(("backend", "arch"), CAN_PROBE)
def test_the_thought_ends_once_the_model_is_sure(serve_on, backend, arch):
    proxy = serve_on(backend, becomes_sure(6000, at=1000, arch=arch), "--budget", "auto")
    result = proxy.stream(messages=PAST_THE_WINDOW, logprobs=True)
    report, length = result.report, result.thinking - 2
    assert (report["ended_by"], result.answer) == ("confident", REPLY)
    assert 1000 < length < 2000
    assert result.thought == "".join(paragraphs(length)) + ASKED + "{42}"
    assert report["probes"] > 2
    kept = len(ASKED) + 4 + in_vain(backend, 3)
    assert report["probe_tokens"] - kept in costs_of_rejecting(report["probes"] - 1, backend)
    assert result.usage.completion_tokens == 1 + length + len(ASKED) + 3 + 1 + 5
    assert not {"reread", "warning"} & report.keys()
    metrics = proxy.get("/metrics").text
    assert f"thinkcap_probes_total {report['probes']}.0" in metrics
    assert 'thinkcap_turns_total{ended_by="confident",mode="ids"} 1.0' in metrics


@pytest.mark.parametrize(("backend", "arch"), CAN_PROBE)
def test_rejected_probes_cost_their_own_tokens_and_the_next_turn_nothing(serve_on, backend, arch):
    system = {"role": "system", "content": "Be brief. " * 70}
    first = [system, *ask("Who? " * 130)]
    later = (
        [*first, {"role": "assistant", "content": REPLY}, *ask("And then?")],
        [system, *ask("?")],
    )

    # The longer thought has room for more probes than llama-server has checkpoints.
    length, least = (10_000, 7) if (backend, arch) == ("current", HYBRID) else (2000, 2)

    def play(budget):
        proxy = serve_on(backend, becomes_sure(length, arch=arch), context=16_384)
        replies = [proxy.chat(messages=first, reasoning_budget_tokens=budget, temperature=0).json]
        replies += [proxy.chat(messages=chat, reasoning_budget_tokens=9).json for chat in later]
        return replies[0], [reply["timings"]["prompt_n"] for reply in replies]

    (plain, plain_reads), (probed, reads) = play(-1), play("auto")
    probes = probed["thinkcap"]["probes"]
    assert probed["choices"] == plain["choices"]
    assert probed["usage"] == plain["usage"]
    assert probes >= least
    assert probed["thinkcap"]["probe_tokens"] in costs_of_rejecting(probes, backend)
    assert probed["thinkcap"]["probe_tokens"] < 0.15 * length
    assert reads[0] - plain_reads[0] <= probes * (len(ASKED) + 4)
    assert reads[1:] == plain_reads[1:]


@pytest.mark.parametrize(("backend", "arch"), CAN_PROBE)
def test_a_thought_ends_where_the_model_would_close_it(serve_on, backend, arch):
    proxy = serve_on(backend, would_close(0, arch=arch), "--budget", "auto")
    result = proxy.stream(messages=PAST_THE_WINDOW)
    assert (result.report["ended_by"], result.answer) == ("confident", REPLY)
    assert (result.thought, result.thinking) == ("So" + text(sentences(2)[1:]), 80)
    assert not {"reread", "warning"} & result.report.keys()


@pytest.mark.parametrize(("backend", "arch"), CAN_PROBE)
def test_a_call_that_has_settled_is_written_once_more_and_stays_cached(serve_on, backend, arch):
    proxy = serve_on(backend, would_close(0, [*CALL, EOS], arch=arch), "--budget", "auto")
    reply = proxy.chat(tools=[WEATHER], logprobs=True).json
    (choice,), report, usage = reply["choices"], reply["thinkcap"], reply["usage"]
    (call,), thinking = (
        choice["message"]["tool_calls"],
        usage["completion_tokens_details"]["reasoning_tokens"],
    )
    assert (report["ended_by"], report["probes"]) == ("confident", 3)
    assert call["function"] == {"name": "weather", "arguments": '{"city": "Oslo"}'}
    trial = len(CALL) + 1
    assert reply["timings"]["predicted_n"] == 1 + thinking + 1 + 2 * trial + in_vain(backend, trial)
    assert "Oslo" in "".join(entry["token"] for entry in choice["logprobs"]["content"])
    assert not {"reread", "warning"} & report.keys()
    result = {"role": "tool", "tool_call_id": call["id"], "content": "Rain"}
    following = proxy.chat(messages=[*QUESTION, choice["message"], result], tools=[WEATHER]).json
    assert following["timings"]["cache_n"] >= usage["total_tokens"] - 1


@pytest.mark.parametrize(("backend", "arch"), CAN_PROBE)
def test_a_call_that_has_changed_is_not_kept_and_nothing_is_read_again(serve_on, backend, arch):
    script = would_close(2, [*CALL, EOS], [[CALL[2], '"Rome"}', CALL[4]]], arch=arch)
    result = serve_on(backend, script).stream("auto", tools=[WEATHER])
    assert result.thinking > 120
    assert result.calls == [("weather", '{"city": "Rome"}')]
    assert (result.report["probes"] >= 3, result.report.get("reread")) == (True, None)


@pytest.mark.parametrize("arch", [HYBRID, SLIDING])
def test_forks_need_no_checkpoint_and_work_in_every_slot_at_once(serve_on, arch):
    proxy = serve_on(
        "embedded", becomes_sure(3000, at=1000, arch=arch), "--cache-ram", 0, context=16_384
    )
    for result in six_similar_turns(proxy):
        assert result.thought == "".join(paragraphs(result.thinking - 2)) + ASKED + "{42}"
        assert (result.answer, result.report.get("reread")) == (REPLY, None)


def test_a_thought_that_ends_beside_a_trial_is_the_one_that_counts(serve_on):
    script = thinks([*sentences(2), " Yes"], [*CALL, EOS])
    result = serve_on("embedded", script).stream("auto", tools=[WEATHER])
    assert (result.thought, result.report["ended_by"]) == (text(sentences(2)) + " Yes", "model")
    assert (result.calls, result.report["probes"]) == ([("weather", '{"city": "Oslo"}')], 1)


@pytest.mark.parametrize("backend", ["embedded", "current"])
def test_a_kept_value_is_held_to_its_schema_like_any_other(serve_on, backend):
    script = would_close(0, ['{"note": ', '"hi"}', EOS], arch=ATTENTION)
    proxy = serve_on(backend, script, "--budget", "auto")

    def asking(schema):
        return {
            "response_format": {
                "type": "json_schema",
                "json_schema": {"name": "n", "schema": schema},
            }
        }

    result = proxy.ask(**asking(NOTE))
    assert (result.report["ended_by"], result.answer) == ("confident", '{"note": "hi"}')
    unmet = NOTE | {"not": {"required": ["note"]}}
    assert proxy.chat(**asking(unmet)).json["error"]["code"] == "invalid_reply"


def test_the_limit_holds_where_there_is_no_probe_and_the_log_says_why_once(serve_on):
    proxy = serve_on("b9222", becomes_sure(1000), "--budget", "auto", "--auto-limit", 300)
    with structlog.testing.capture_logs() as lines:
        results = [proxy.ask(), proxy.ask()]
        wait_for(lambda: sum(line["event"] == "turn" for line in lines) == 2)
    assert {(r.thinking, r.report["ended_by"]) for r in results} == {(300, "budget")}
    (told,) = (line for line in lines if "no probes" in line["event"])
    assert "checkpoint" in told["cause"]


@pytest.mark.parametrize(
    ("build", "flags"), [("b9222", ()), ("current", ("--spec-type", "ngram-simple"))]
)
def test_an_engine_that_cannot_go_back_makes_no_probe_and_says_so(serve_on, build, flags):
    result = serve_on(build, becomes_sure(1000, at=10), server_flags=flags).ask("auto")
    assert (result.report["ended_by"], result.thinking) == ("model", 1000)
    assert "probes" not in result.report
    assert "cannot end early" in result.report["warning"]


def test_made_up_probabilities_end_no_thought(serve_on, monkeypatch):
    generate = ServerSeat.generate

    async def calling_every_token_certain(seat, leg):
        async for tokens in generate(seat, leg):
            for entry in tokens.logprobs:
                entry.update(logprob=0.0, top_logprobs=[])
            yield tokens

    monkeypatch.setattr(ServerSeat, "generate", calling_every_token_certain)
    result = serve_on("current", becomes_sure(2000, at=10)).ask("auto")
    assert result.report["ended_by"] == "model"
    assert result.report["probe_tokens"] < 2 * REJECTED
    assert "makes up the probabilities" in result.report["warning"]


@pytest.mark.parametrize(("build", "said"), [("current", "possible"), ("b9222", "none, because")])
def test_check_says_whether_a_thought_can_end_early(llama_server, capsys, build, said):
    main(["check", "--upstream", llama_server(becomes_sure(200), build=build).url])
    assert f"early exit   {said}" in capsys.readouterr().out


def test_every_dialect_can_ask_for_it(serve_one):
    proxy = serve_one(becomes_sure(2000, at=10))
    thinking = {"type": "enabled", "budget_tokens": "auto"}
    replies = (
        proxy.anthropic.messages.create(
            model="any", max_tokens=4000, messages=ask("How many?"), thinking=thinking
        ),
        proxy.openai.responses.create(
            model="any", input="How many?", extra_body={"reasoning": {"max_tokens": "auto"}}
        ),
    )
    assert [reply.thinkcap["ended_by"] for reply in replies] == ["confident"] * 2


def test_a_deadline_ends_a_thought_that_is_never_sure(serve_one):
    script = becomes_sure(1000)
    thought = script["chains"][0]
    thought[thought.index("</think>") :] = [" w0"]  # it starts again for ever
    proxy = serve_one(script, "--no-loop", context=65_536)
    result = proxy.ask("auto", thinkcap={"deadline": 0.5})
    assert (result.report["ended_by"], bool(result.answer)) == ("deadline", True)
    assert ASKED not in result.thought
    assert "reread" not in result.report


def test_native_mode_says_that_it_makes_no_probe(serve_one):
    result = serve_one(becomes_sure(400, at=10), "--mode", "native").ask("auto")
    assert (result.answer, "cannot end early" in result.report["warning"]) == (REPLY, True)


@pytest.mark.parametrize("backend", ["embedded", "current"])
def test_a_seeded_request_repeats(serve_on, backend):
    script = prompt_opens_thinking()
    script["chains"][0][1:-2] = paragraphs(400)
    script["chains"].append(["\n", "\\boxed"])
    proxy = serve_on(backend, script, "--confidence", "true")
    only_words = dict.fromkeys(map(str, range(269)), False)
    fields = {"temperature": 1000, "top_k": 0, "logit_bias": only_words, "max_tokens": 2700}
    first, again, other = (proxy.ask(2000, seed=seed, **fields) for seed in (1, 1, 2))
    assert first.report["probes"] > 1
    assert first.thought == again.thought != other.thought


def six_similar_turns(proxy):
    system = {"role": "system", "content": "Be brief. " * 30}
    with ThreadPoolExecutor(6) as pool:
        chats = ([system, *ask(f"Question {n}?")] for n in range(6))
        return list(pool.map(lambda chat: proxy.ask("auto", messages=chat), chats))


def test_several_probing_turns_keep_their_own_slots(serve_one):
    results = six_similar_turns(serve_one(becomes_sure(3000, at=1000), slots=4, context=16_384))
    seen = {(r.report["ended_by"], r.answer, r.report.get("reread")) for r in results}
    assert seen == {("confident", REPLY, None)}


def test_in_a_shared_context_similar_turns_give_up_their_probes_and_say_so(serve_one):
    results = six_similar_turns(serve_one(becomes_sure(3000, at=1000), slots=None, context=16_384))
    assert {(r.answer, r.report.get("reread")) for r in results} == {(REPLY, None)}
    to_the_end = [r.report for r in results if r.report["ended_by"] == "model"]
    assert to_the_end and all("--parallel" in report["warning"] for report in to_the_end)


def test_a_turn_that_moves_to_another_upstream_still_exits(llama_server, enter):
    servers = [llama_server(becomes_sure(7000, at=2000), context=16_384) for _ in range(2)]
    proxy = enter(Proxy(*(flag for server in servers for flag in ("--upstream", server.url))))
    wait_for(lambda: all(member.problem is None for member in proxy.pool.members))

    def kill(_):
        turns = [member.turns for member in proxy.pool.members]
        servers[turns.index(1)].kill()

    result = proxy.stream("auto", on_thought=kill)
    assert (result.report["ended_by"], result.answer) == ("confident", REPLY)
    assert result.thought == "".join(paragraphs(result.thinking - 2)) + ASKED + "{42}"
