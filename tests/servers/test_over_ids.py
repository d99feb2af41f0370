"""What holds on vLLM and SGLang, which take token ids."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import islice

import openai
import pytest

from tests.servers import launch, puppet
from tests.servers.schemas import FORMAT, is_a_verdict, letters
from tests.servers.scripts import SIGN, SPLIT, THOUGHT
from tests.servers.starting import started
from tests.support import scripts
from tests.support.cuts import ASKED, CLOSING
from tests.support.engines import fetch, wait_for
from tests.support.keys import TEAM, key
from tests.support.rig import QUESTION, Proxy
from tests.support.scripts import REPLY, WEATHER, text, words
from thinkcap.commands.cli import main
from thinkcap_backends.errors import Rejected
from thinkcap_backends.net.http import Http

INSERTED = len(CLOSING) + 3


def ask(content):
    return [{"role": "user", "content": content}]


def test_a_cut_reads_the_wrap_up_and_at_most_one_block(over_ids):
    report = over_ids.ask(200, messages=ask("Nobody has asked this")).report
    assert INSERTED <= report["read"] <= INSERTED + over_ids.upstream.block


def test_a_live_cut_keeps_the_overrun_and_reads_no_more(over_ids):
    result = over_ids.stream(messages=ask("Nor this"), on_thought=over_ids.answer_now)
    assert (result.report["ended_by"], result.answer) == ("request", REPLY)
    assert result.thought == text(THOUGHT[: result.thinking]) + CLOSING
    assert result.report["read"] <= INSERTED + over_ids.upstream.block


def test_a_cut_inside_a_character_finishes_it(over_ids):
    assert over_ids.ask(SPLIT + 1).thought == text(THOUGHT[: SPLIT + 2]) + CLOSING


def test_the_next_turn_finds_the_last_in_the_cache(over_ids):
    long = [*ask("Third " * 100), {"role": "assistant", "content": REPLY}]
    over_ids.ask(0, messages=long[:1])
    later = over_ids.ask(0, messages=[*long, *ask("Fourth")])
    assert later.usage.prompt_tokens_details.cached_tokens >= 600 - over_ids.upstream.block


def test_one_key_does_not_find_anothers_prompt_in_the_cache(over_ids, before, config):
    proxy = before(over_ids.upstream, *config(TEAM))

    def cached(name):
        body = {"messages": ask("Salted " * 100), "thinking_budget": 0}
        return proxy.post("/v1/chat/completions", body, headers=key(name)).json["usage"][
            "prompt_tokens_details"
        ]["cached_tokens"]

    assert [cached(name) > 0 for name in ("ann", "bob", "ann")] == [False, False, True]


def test_ignore_eos_makes_a_reply_as_long_as_it_may_be(over_ids):
    result = over_ids.ask(0, ignore_eos=True, max_tokens=30)
    assert (result.usage.completion_tokens, result.finish) == (30, "length")


def test_a_hang_up_stops_the_server(over_ids):
    server = over_ids.upstream
    # Without its end token, the puppet would go on until the context is full.
    with over_ids.create(0, stream=True, ignore_eos=True) as stream:
        assert len(list(islice(stream, 20))) == 20
        wait_for(lambda: server.running)
    wait_for(lambda: not server.running, seconds=20)


def test_auto_ends_the_thought_once_the_model_is_sure(over_ids):
    result = over_ids.stream("auto")
    assert (result.report["ended_by"], result.answer) == ("confident", REPLY)
    assert result.thought.rstrip().endswith(ASKED.strip() + "{42}")
    assert not {"reread", "warning"} & result.report.keys()


def test_a_call_that_has_settled_is_the_reply(over_ids):
    fields = {"messages": ask(SIGN), "tools": [WEATHER], "thinkcap": {"confidence": 0.9}}
    result = over_ids.stream("auto", **fields)
    assert (result.report["ended_by"], result.thinking) == ("confident", 120)
    assert result.calls == [("weather", '{"city": "Oslo"}')]
    assert not {"reread", "warning"} & result.report.keys()


def test_a_rejected_probe_leaves_no_trace(over_ids):
    result = over_ids.stream("auto", messages=ask(SIGN))
    probes = result.report["probes"]
    assert (result.thought, result.report["ended_by"]) == (text(THOUGHT), "model")
    assert result.report["probe_tokens"] <= probes * (len(ASKED) + 7 + over_ids.upstream.block)
    assert "reread" not in result.report


@pytest.mark.parametrize("budget", [0, 30])
def test_the_models_default_sampling_applies(over_ids, budget):
    def answers(**fields):
        body = {"temperature": 2, "n": 4, "seed": 1, "response_format": letters(40), **fields}
        return {choice.message.content for choice in over_ids.create(budget, **body).choices}

    assert len(answers()) == 1 < len(answers(top_k=50))


def test_a_ban_holds(over_ids):
    result = over_ids.ask(5, messages=ask(SIGN), tools=[WEATHER], tool_choice="none")
    assert (result.calls, "<tool_call>" in result.answer) == ([], False)


@pytest.mark.parametrize("mode", ["auto", "native"])
def test_more_biases_than_a_gpu_worker_survives_are_refused(servers, before, mode):
    reply = before(servers("vllm"), "--mode", mode).chat(logit_bias=dict.fromkeys(range(1001), 1))
    assert (reply.status, reply.json["error"]["param"]) == (400, "logit_bias")


def test_a_ban_holds_on_a_vllm_that_takes_no_bias(servers, before, monkeypatch):
    """Speculative decoding, which refuses these fields, needs kernels that run only on a GPU."""
    send = Http._send

    async def speculating(http, path, body, *rest):
        if body and (body.get("logit_bias") or body.get("min_p")):
            raise Rejected("not yet supported with speculative decoding")
        return await send(http, path, body, *rest)

    monkeypatch.setattr(Http, "_send", speculating)
    body = {"messages": ask(SIGN), "tools": [WEATHER], "tool_choice": "none", "min_p": 0.05}
    result = before(servers("vllm")).ask(5, **body, thinkcap={"loop": False}, max_tokens=99)
    assert (result.calls, "<tool_call>" in result.answer) == ([], False)
    assert result.report["warning"] == "this engine cannot honour min_p"


def test_every_leg_of_a_salted_turn_uses_its_own_cache(over_ids, monkeypatch):
    send, salts = Http._send, []

    async def noting(http, path, body, *rest):
        if body and body.get("stream"):
            salts.append(body.get("cache_salt"))
        return await send(http, path, body, *rest)

    monkeypatch.setattr(Http, "_send", noting)
    assert over_ids.ask("auto", cache_salt="ours").report["probes"]
    assert is_a_verdict(over_ids.ask(5, cache_salt="ours", response_format=FORMAT).answer)
    warm_up = {"messages": QUESTION, "max_tokens": 0, "cache_salt": "ours"}
    assert over_ids.post("/v1/messages", warm_up).status == 200
    assert set(salts) == {"ours"}


def test_an_answer_that_sglang_aborts_is_an_error(servers, before):
    server = servers("sglang")
    with before(server).create(0, stream=True, response_format=letters(3000)) as stream:
        assert len(list(islice(stream, 5))) == 5
        fetch(server.url + "/abort_request", {"abort_all": True})
        with pytest.raises(openai.APIError, match="half way"):
            list(stream)


def test_a_clients_grammar_is_read_as_llama_cpp_reads_it(over_ids):
    grammar = 'root ::= "\\x22a" [\\x62-\\x62] "." # "not this" .\n'
    assert over_ids.ask(5, grammar=grammar).answer == '"ab.'


def test_a_broken_grammar_is_refused_before_any_thinking(over_ids):
    reply = over_ids.chat(grammar="root ::= nothing")
    assert (reply.status, reply.json["error"]["param"]) == (400, "grammar")


def test_over_a_hundred_turns_run_at_once(over_ids):
    with ExitStack() as streams:
        for number in range(7):
            body = {"messages": ask(str(number)), "n": 16, "ignore_eos": True, "max_tokens": 300}
            streams.enter_context(over_ids.create(0, stream=True, **body))
        wait_for(lambda: over_ids.upstream.running > 100)


def test_a_wrong_tokenizer_is_an_error(over_ids, enter, tmp_path):
    other = puppet.write(tmp_path, **scripts.thinks(words(700, "v"), markers=[SIGN]))
    wrong = enter(Proxy("--upstream", over_ids.upstream.url, "--tokenizer", other))
    reply = wrong.chat()
    assert (reply.status, "does not use the tokenizer in" in reply.text) == (503, True)


def test_the_budget_is_handed_on_to_vllms_own_chat_route(servers, before):
    result = before(servers("vllm"), "--mode", "native").stream(20)
    assert (result.thought.strip(), result.report["mode"]) == (text(THOUGHT[:20]).strip(), "native")


def test_a_turn_survives_the_death_of_its_server(servers, before, tmp_path):
    with started("vllm", tmp_path) as doomed:
        proxy = before(doomed, "--upstream", servers("vllm").url)
        wait_for(lambda: not any(member.problem for member in proxy.pool.members))
        messages = ask("The other server has never read this")
        result = proxy.stream(300, messages=messages, on_thought=lambda _: doomed.kill())
    assert (result.thought, result.answer) == (text(THOUGHT[:300]) + CLOSING, REPLY)
    assert result.report["reread"] > 0


@pytest.mark.parametrize("flags", [(), ("--reasoning-parser", "muse_glimmer")])
def test_muse_on_vllm(before, enter, templates, tmp_path, flags):
    model = puppet.write(tmp_path, **scripts.muse(templates["muse-glimmer"]))
    proxy = before(enter(launch.Vllm(model, *flags)))
    for budget in (64, 256):
        result = proxy.stream(budget, response_format=FORMAT)
        assert (result.thinking, result.thought) == (budget, text(words(budget)) + CLOSING)
        assert (is_a_verdict(result.answer), result.finish) == (True, "stop")
    named = {"type": "function", "function": {"name": "weather"}}
    [(name, arguments)] = proxy.ask(64, tools=[WEATHER], tool_choice=named).calls
    assert (name, json.loads(arguments)["city"] in ("Oslo", "Rome")) == ("weather", True)


def test_check_names_the_flag_that_makes_vllm_read_again(tmp_path, capsys):
    with started("vllm", tmp_path, "--no-enable-prefix-caching") as server:
        assert main(["check", "--upstream", server.url]) == 1
    assert "start it with --enable-prefix-caching" in capsys.readouterr().out


def converse(proxy, number):
    """Two turns, each with a cut. Returns the tokens that were read again in any of the legs."""
    history = [{"role": "system", "content": f"{number} " * 300}, *QUESTION]
    first = proxy.ask(100, messages=history)
    history += [{"role": "assistant", "content": first.answer}, *ask("And then?")]
    second = proxy.ask(100, messages=history)
    missed = first.usage.prompt_tokens - second.usage.prompt_tokens_details.cached_tokens
    return sum(r.report.get("reread", 0) for r in (first, second)) + max(missed - launch.BLOCK, 0)


def test_a_conversation_stays_on_its_rank(before, tmp_path):
    with started("vllm", tmp_path, "--data-parallel-size", 2, "--api-server-count", 1) as server:
        proxy = before(server)
        with ThreadPoolExecutor(8) as clients:
            assert list(clients.map(converse, [proxy] * 8, range(8))) == [0] * 8
        made = wait_for(lambda: server.metrics("vllm:generation_tokens_total"))
        assert (len(made), min(made) > 200) == (2, True)


def test_a_conversation_stays_on_its_worker_behind_a_router(servers, before, enter, tmp_path):
    workers = servers("vllm"), enter(started("vllm", tmp_path))
    router = enter(launch.Router(*workers))
    proxy = before(router)
    with ThreadPoolExecutor(12) as clients:
        assert list(clients.map(converse, [proxy] * 12, range(12))) == [0] * 12
    assert workers[1].metrics("vllm:generation_tokens_total")[0] > 200
    assert is_a_verdict(proxy.ask(5, response_format=FORMAT).answer)
    assert fetch(proxy.url + "/v1/models").json["data"][0]["id"] == launch.NAME


def test_sglang_behind_its_router(servers, before, enter, config, tmp_path):
    workers = servers("sglang"), enter(started("sglang", tmp_path))
    proxy = before(router := enter(launch.SglangRouter(*workers)))
    with ThreadPoolExecutor(12) as clients:
        assert list(clients.map(converse, [proxy] * 12, range(12))) == [0] * 12
    assert "POST /generate" in workers[1].log
    assert is_a_verdict(proxy.ask(5, response_format=FORMAT).answer)
    cut = proxy.stream(messages=ask("Now"), on_thought=proxy.answer_now)
    assert (cut.report["ended_by"], cut.answer, "reread" in cut.report) == ("request", REPLY, False)
    banned = proxy.ask(5, messages=ask(SIGN), tools=[WEATHER], tool_choice="none", max_tokens=99)
    assert (banned.calls, "<tool_call>" in banned.answer) == ([], False)
    full = proxy.ask(messages=ask("x" * (launch.CONTEXT - 300)))
    assert (full.answer, full.report["ended_by"]) == (REPLY, "reserve")
    test_one_key_does_not_find_anothers_prompt_in_the_cache(before(router), before, config)
    native = before(router, "--mode", "native", *config(TEAM)).chat(headers=key("ann"))
    assert (native.status, "cannot keep one key's cache" in native.text) == (400, True)


def test_vllms_scale_out_route_samples_as_its_others_do(before, tmp_path):
    with started("vllm", tmp_path, "--enable-scale-out", "--reasoning-parser", "qwen3") as server:
        proxy = before(server)
        test_the_models_default_sampling_applies(proxy, 30)
        choice = proxy.create(3, logprobs=True, top_logprobs=2, response_format=FORMAT).choices[0]
        assert is_a_verdict(choice.message.content)
        assert (
            choice.logprobs.content[-2].top_logprobs[0].token == choice.logprobs.content[-2].token
        )


def test_the_thinking_is_also_where_vllms_clients_look(servers, before):
    proxy = before(servers("vllm"))
    message = proxy.create(5).choices[0].message
    deltas = [chunk.choices[0].delta for chunk in proxy.create(5, stream=True)]
    streamed = "".join(getattr(delta, "reasoning", "") for delta in deltas)
    assert message.reasoning == message.reasoning_content == streamed == text(THOUGHT[:5]) + CLOSING
