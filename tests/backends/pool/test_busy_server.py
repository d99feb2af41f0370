"""Several clients at once, on servers that share a context, swap models or serve other weights."""

import resource
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import engines
from tests.support.clients import at_once, open_request
from tests.support.cuts import BY_LEGS, assert_clean_cut
from tests.support.engines import fetch, wait_for
from tests.support.puppet import TURN
from tests.support.rig import QUESTION, Proxy
from tests.support.scripts import REPLY, endless, long_thought
from tests.support.workloads import user
from thinkcap.dialects import wire
from thinkcap_backends.engines.llama_server.seat import ServerSeat
from thinkcap_backends.pool import lease, residents


@pytest.fixture
def front(enter):
    def start(servers, *flags):
        proxy = enter(Proxy(*(x for server in servers for x in ("--upstream", server.url)), *flags))
        wait_for(lambda: all(member.problem is None for member in proxy.pool.members))
        return proxy

    return start


@pytest.fixture
def named(llama_server, model, tmp_path):
    """Servers whose models have the same shapes, each in a file and under an alias of its own."""

    def start(path, alias):
        (file := tmp_path / path).parent.mkdir(exist_ok=True)
        shutil.copy(model(long_thought()), file)
        return llama_server(None, "--model", file, *(["--alias", alias] if alias else []))

    return start


@pytest.mark.parametrize(
    ("base", "tuned"),
    [
        (("base.gguf", "BASE"), ("tuned.gguf", "TUNED")),
        (("a/model.gguf", "BASE"), ("b/model.gguf", "TUNED")),
        (("a/model.gguf", None), ("b/model.gguf", None)),
    ],
    ids=["files and aliases", "aliases", "folders"],
)
def test_a_fine_tune_is_never_answered_by_its_base(named, front, monkeypatch, base, tuned):
    monkeypatch.setattr(lease, "COMEBACK_SECONDS", 0.3)
    base, tuned = named(*base), named(*tuned)
    proxy, before = front([base, tuned]), base.tokens_read
    name = fetch(tuned.url + "/v1/models").json["data"][0]["id"]
    assert {r.answer for r in at_once(lambda n: proxy.ask(n, model=name), range(50, 56))} == {REPLY}
    with pytest.raises(Exception, match="no engine with the same model"):
        proxy.stream(4000, model=name, on_thought=lambda _: tuned.kill())
    assert proxy.chat(model=name).status == 502
    assert base.tokens_read == before


def test_one_alias_on_two_files_is_no_ground_for_failover(named, front, monkeypatch):
    monkeypatch.setattr(lease, "COMEBACK_SECONDS", 0.3)
    servers = [named("base.gguf", "qwen"), named("tuned.gguf", "qwen")]
    with pytest.raises(Exception, match="no engine with the same model"):
        front(servers).stream(4000, model="qwen", on_thought=lambda _: servers[0].kill())


def test_a_name_that_an_upstream_which_is_down_may_have(named, enter):
    down = f"127.0.0.1:{engines.free_port()}"
    proxy = enter(Proxy("--upstream", named("base.gguf", "BASE").url, "--upstream", down))
    refusal = proxy.chat(model="TUNED")
    assert (refusal.status, down in refusal.text) == (502, True)
    assert proxy.ask(3, model="BASE").answer == REPLY


@pytest.fixture
def router(llama_server, model, front, tmp_path):
    def start(build="current"):
        for name in "ab":
            shutil.copy(model(long_thought()), tmp_path / f"{name}.gguf")
        server = llama_server(None, "--models-dir", tmp_path, "--models-max", 1, build=build)
        return server, front([server])

    return start


@pytest.mark.parametrize("build", ["current", "b9222"])
def test_a_router_loads_each_model_once(router, build):
    server, proxy = router(build)
    for result in at_once(lambda name: proxy.ask(300, model=name), "abab"):
        assert_clean_cut(result, 300)
    assert server.loads == 2


def test_a_busy_model_does_not_starve_another(router, monkeypatch):
    monkeypatch.setattr(residents, "COURTESY_SECONDS", 0.3)
    _, proxy = router()
    with ThreadPoolExecutor(4) as threads:
        other = []

        def keep_asking():
            while not (other and other[0].done()):
                assert_clean_cut(proxy.ask(500, model="a"), 500)

        busy = [threads.submit(keep_asking) for _ in range(3)]
        wait_for(lambda: len(proxy.running) == 3)
        other.append(threads.submit(proxy.ask, 5, model="b"))
        assert other[0].result(60).answer == REPLY
        assert [client.result() for client in busy] == [None] * 3


def hold(proxy, name):
    """Start a thought that goes on until its stream is closed."""
    return proxy.create(stream=True, messages=[user(name, 10)], thinkcap={"loop": False})


@pytest.mark.parametrize("route", ["/v1/chat/completions", "/completion"])
@pytest.mark.parametrize("freed", [0, 1])
def test_a_waiting_request_goes_to_whichever_upstream_falls_idle(llama_server, front, freed, route):
    proxy = front([llama_server(endless(), context=131_072) for _ in range(2)])
    thoughts = [hold(proxy, name) for name in "ab"]
    body = {"messages": QUESTION, "prompt": "a", "max_tokens": 5, "n_predict": 5}
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(proxy.post, route, body)
        wait_for(lambda: len(proxy.app.work) == 3)
        thoughts.pop(freed).close()
        assert waiting.result().status == 200
        wait_for(lambda: len(proxy.running) <= 1)
        assert proxy.running[0].turn.may_think
    thoughts[0].close()


def test_an_upstream_that_freezes_at_the_cut_is_left(llama_server, front, monkeypatch):
    servers = [llama_server(long_thought()) for _ in range(2)]
    proxy, generate = front(servers, "--stall-timeout", 1), ServerSeat.generate

    def freeze_at_the_cut(seat, leg):
        if leg.final:
            servers[0].process.send_signal(signal.SIGSTOP)
        return generate(seat, leg)

    monkeypatch.setattr(ServerSeat, "generate", freeze_at_the_cut)
    with ThreadPoolExecutor(4) as threads:
        turns = [
            threads.submit(proxy.ask, 2500, messages=[user(n, 9)], **BY_LEGS) for n in range(4)
        ]
        assert [turn.result(60).answer for turn in turns] == [REPLY] * 4
    assert proxy.pool.members[0].problem


def test_turns_that_wait_for_a_frozen_upstream_get_an_error(serve_one, monkeypatch):
    monkeypatch.setattr(lease, "COMEBACK_SECONDS", 0.3)
    proxy = serve_one(endless(), "--stall-timeout", 1, context=131_072)
    with hold(proxy, "a"), ThreadPoolExecutor(8) as threads:
        waiting = [threads.submit(proxy.chat) for _ in range(8)]
        wait_for(lambda: sum(bool(run.turn) for run in proxy.running) == 9)
        proxy.upstream.process.send_signal(signal.SIGSTOP)
        assert [reply.result(30).status for reply in waiting] == [502] * 8
        assert proxy.get("/ready").status == 503


def test_a_passed_through_stream_that_nobody_reads_gives_its_slot_back(serve_one):
    proxy = serve_one(long_thought())
    # The alternatives make it far more than the sockets' buffers hold.
    body = {"prompt": TURN, "n_predict": 1500, "n_probs": 100, "stream": True, "temperature": 0}
    with open_request(proxy.url, "/completion", body):
        wait_for(lambda: proxy.upstream.busy)
        assert proxy.ask(3).answer == REPLY


def test_a_passed_through_stream_gets_the_grace_period(llama_server):
    server = llama_server(long_thought())
    with engines.thinkcap("--upstream", server.url) as proxy, ThreadPoolExecutor() as threads:
        body = {"prompt": TURN, "n_predict": 4000, "stream": True, "temperature": 0}
        reply = threads.submit(fetch, proxy.url + "/completion", body)
        wait_for(lambda: server.busy)
        server.process.send_signal(signal.SIGSTOP)
        proxy.process.terminate()
        with pytest.raises(Exception, match="timed out"):
            proxy.process.wait(5)
        server.process.send_signal(signal.SIGCONT)
        assert reply.result().events[-1]["tokens_predicted"] == 4000


def test_a_body_that_is_half_sent_times_out(serve_one, monkeypatch):
    monkeypatch.setattr(wire, "SILENCE_SECONDS", 0.1)
    with open_request(serve_one(long_thought(3)).url, "/v1/messages", {}, withheld=9) as client:
        assert client.recv(100).startswith(b"HTTP/1.1 408")


@pytest.mark.parametrize("limit", ["-Sn", "-n"], ids=["soft", "hard"])
def test_a_burst_beyond_the_usual_limit_on_descriptors(llama_server, limit):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    proxy = engines.thinkcap("--upstream", llama_server(long_thought(3), slots=4).url)
    proxy.command = ["bash", "-c", f'ulimit {limit} 1024; exec "$@"', "bash", *proxy.command]
    with proxy:
        body = {"messages": QUESTION, "max_tokens": 1}
        clients = [open_request(proxy.url, "/v1/chat/completions", body) for _ in range(600)]
        statuses = {client.recv(12)[-3:] for client in clients}
        for client in clients:
            client.close()
    assert statuses - {b"429"} == {b"200"}
