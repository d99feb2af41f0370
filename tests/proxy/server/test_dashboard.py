"""The dashboard, in Chromium."""

import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support import engines, records
from tests.support.engines import wait_for
from tests.support.faults import worker
from tests.support.needs import need
from tests.support.records import ended
from tests.support.rig import QUESTION, Proxy
from tests.support.scripts import REPLY, endless, long_thought
from thinkcap.core.events import Finding
from thinkcap_backends.engines.llama_server.seat import ServerSeat
from thinkcap_backends.errors import EngineError

HOSTILE = "<img src=x onerror=alert(1)>"
PHONE = {"width": 390, "height": 700}
TEAM = """
budget = 2048
[keys.ann]
key = "ключ"
budget = 7
[keys.bob]
key = "bob"
[keys.root]
key = "root"
admin = true
[presets.deep]
budget = "auto"
"""
NGINX = """
daemon off; master_process off; pid nginx.pid; events {{}}
http {{ access_log off;
  server {{ listen 127.0.0.1:{port}; location /llm/ {{ proxy_pass {url}/; }} }} }}
"""

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    chromium = need(shutil.which("chromium") or shutil.which("chromium-browser"), "Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    errors = []
    with browser.new_page() as page:
        page.on("pageerror", errors.append)
        yield page
    assert errors == []


@pytest.fixture
def background():
    """It does not wait, because a turn that a failed test leaves ends only with its proxy."""
    pool = ThreadPoolExecutor()
    yield pool.submit
    pool.shutdown(wait=False)


@pytest.fixture(params=["direct", "behind nginx"])
def address_of(request, tmp_path):
    def behind_nginx(url):
        nginx, port = need(shutil.which("nginx"), "nginx"), engines.free_port()
        (tmp_path / "nginx.conf").write_text(NGINX.format(port=port, url=url))
        command = [nginx, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]
        request.addfinalizer((process := subprocess.Popen(command)).wait)
        request.addfinalizer(process.kill)
        wait_for((tmp_path / "nginx.pid").exists)
        return f"http://127.0.0.1:{port}/llm"

    return str if request.param == "direct" else behind_nginx


def sign_in(page, key):
    page.get_by_label("API key").fill(key)
    page.get_by_role("button", name="Open").click()


def chat_as(proxy, key, **fields):
    return proxy.chat({"x-api-key": key.encode()}, **fields)


def test_it_shows_text_as_text_and_cuts_a_turn(serve_one, page, background):
    proxy = serve_one(endless(), server_flags=["--alias", HOSTILE], context=131_072)
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.goto(proxy.url + "/thinkcap")
    expect(page.locator("#served")).to_contain_text(f"llama-server at {proxy.upstream.url}")
    expect(page.locator("#contexts")).to_have_text("131,072 tokens")

    turn = background(proxy.ask, 90_000)
    expect(page.locator("#running")).to_contain_text("/ 90,000")
    expect(page.locator("#running")).to_contain_text(HOSTILE)
    page.get_by_role("button", name="Answer now").click()
    assert (turn.result().answer, turn.result().report["ended_by"]) == (REPLY, "request")
    expect(page.locator("#recent")).to_contain_text("answer now")
    expect(page.locator("#total-thinking")).to_have_text(f"{turn.result().thinking:,}")
    expect(page.locator("#total-reused")).to_have_text(f"{turn.result().report['reused']:,}")
    assert page.locator("img").count() == 0
    assert all(url.startswith(proxy.url) for url in requested)


def test_signing_in_and_out(serve_one, config, page):
    proxy = serve_one(long_thought(30), *config(TEAM))
    page.goto(proxy.url + "/thinkcap")
    for wrong in ("wrong", "“bob”", "鍵"):
        sign_in(page, wrong)
        expect(page.locator("#health")).to_contain_text("That key is not valid")
    sign_in(page, "ключ")
    expect(page.locator("#viewer")).to_have_text("ann")
    expect(page.locator("#budgets")).to_have_text("7 tokens")
    expect(page.locator("#presets")).to_have_text("deep: until sure, at most 32,768 tokens")
    page.get_by_role("button", name="Sign out").click()
    expect(page.locator("#health")).to_contain_text("Sign in")
    expect(page.locator("main")).to_be_hidden()


def test_health_is_never_stale(llama_server, address_of, page, enter, background):
    server = llama_server(endless(), context=131_072)
    proxy = enter(engines.thinkcap("--upstream", server.url, "--shutdown-grace", 600))
    page.set_viewport_size(PHONE)
    page.goto(address_of(proxy.url) + "/thinkcap")
    health = page.locator("#health")

    def says(headline):
        expect(health).to_contain_text(headline)
        expect(health).to_be_in_viewport(ratio=1)

    says("All is well")
    proxy.process.send_signal(signal.SIGSTOP)
    says("It may be frozen")
    expect(page.locator("#upstreams")).not_to_contain_text("ready")
    proxy.process.send_signal(signal.SIGCONT)
    says("All is well")
    server.kill()
    says("No engine is ready")
    server.start()
    says("All is well")

    body = {"messages": QUESTION, "thinking_budget": 90_000}
    background(engines.fetch, proxy.url + "/v1/chat/completions", body)
    for needed in (page.get_by_text("/ 90,000"), page.get_by_role("button", name="Answer now")):
        expect(needed).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    proxy.process.terminate()
    says("Shutting down")
    proxy.kill()
    says("thinkcap does not answer")


def test_a_second_press_cuts_nobody_else(serve_one, page, background):
    proxy = serve_one(endless(), context=131_072, slots=2)
    page.goto(proxy.url + "/thinkcap")
    rows, turns = page.locator("#running li"), []
    for count in (1, 2):
        turns.append(background(proxy.ask, 90_000))
        expect(rows).to_have_count(count)
    first, second = rows.nth(0).get_by_role("button"), rows.nth(1).get_by_role("button")
    first.click()
    assert turns[0].result().report["ended_by"] == "request"
    expect(first).to_have_text("Done")
    page.mouse.down()
    page.mouse.up()
    expect(second).to_have_text("Answer now")
    assert [run.cut_for for run in proxy.running] == [None]

    page.route("**/control", lambda route: route.abort(), times=1)
    second.click()
    expect(rows.nth(1)).to_contain_text("Failed: thinkcap did not answer")
    second.click()
    assert turns[1].result().report["ended_by"] == "request"
    page.mouse.move(0, 0)
    expect(rows).to_have_count(0)


def test_each_result_looks_different_and_keeps_its_figures(serve_one, page):
    proxy = serve_one(endless(), context=131_072)
    proxy.ask(0)
    proxy.ask(10)
    proxy.ask(10, max_tokens=4)
    with proxy.create(90_000, stream=True) as stream:
        for _ in zip(stream, range(50), strict=False):
            pass
    wait_for(lambda: not proxy.running)
    proxy.chat(messages=[{"role": "user", "content": "a b " * 131_072}])
    proxy.chat(temperature="warm")

    page.goto(proxy.url + "/thinkcap")
    results = page.locator("#recent b")
    expect(results).to_have_text(["failed", "abandoned", "truncated", "cut", "finished"])
    colors = results.evaluate_all("all => all.map(one => getComputedStyle(one).color)")
    assert len(set(colors)) == 5
    failed, abandoned, *_ = proxy.get("/thinkcap/state").json["recent"]
    expect(page.locator("#recent tr").nth(2)).to_contain_text("the answer ran out of tokens")
    assert proxy.get("/thinkcap/state").json["recent"][3]["answer"] == 5
    assert abandoned["thinking"] >= 48 and abandoned["budget"] == 90_000
    assert "context" in failed["message"]
    expect(page.locator("#recent tr").first).to_contain_text(failed["message"])
    expect(page.locator("#refused")).to_contain_text("temperature")


def test_a_selected_id_stays_selected(serve_one, page):
    proxy = serve_one(long_thought(30))
    selected = proxy.create(5).id
    page.goto(proxy.url + "/thinkcap")
    page.locator("#recent code").click()
    latest = [proxy.create(5).id for _ in range(25)][-1]
    expect(page.locator("#recent code").first).to_have_text(latest)
    assert page.evaluate("getSelection().toString()").strip() == selected


def test_a_busy_key_erases_no_history_and_an_admin_reads_no_text(serve_one, config, page):
    proxy = serve_one(long_thought(30), *config(TEAM))
    chat_as(proxy, "ключ")
    refusal = chat_as(proxy, "ключ", reasoning_effort="private").json["error"]["message"]
    for _ in range(63):
        chat_as(proxy, "bob", n=8, max_tokens=2)

    def state(key, query=""):
        return proxy.get("/thinkcap/state" + query, headers={"x-api-key": key.encode()}).json

    assert [turn["key"] for turn in state("ключ", "?key=bob")["recent"]] == ["ann"]
    assert [row["message"] for row in state("ключ")["refused"]] == [refusal]
    assert [row["message"] for row in state("root")["refused"]] == ["invalid request"]
    assert state("bob")["refused"] == []

    page.goto(proxy.url + "/thinkcap")
    sign_in(page, "root")
    expect(page.locator("#keys")).to_contain_text("bob504")
    own = proxy.get("/thinkcap/history?key=bob", headers={"x-api-key": "ключ".encode()}).json
    assert [(row["name"], row["turns"], row["cut"]) for row in own["keys"]] == [("ann", 1, 1)]
    page.get_by_label("Whose turns").select_option("ann")
    expect(page.locator("#recent .keyed")).to_have_text(["ann"])
    expect(page.locator("#keys .name")).to_have_text(["ann"])


def test_the_history_outlasts_a_restart_on_any_engine(model, tmp_path, address_of, page):
    audited = ended(900, key="", ago=7200, audit=Finding(100, True, 720, 1))
    records.write(tmp_path, [audited, ended(5000, "confident", key="", ago=9 * 86_400)])
    flags = "--model", model(long_thought(300)), "--threads", 1, "--state", tmp_path
    with Proxy(*flags) as proxy:
        proxy.ask(100)
    with Proxy(*flags) as proxy:
        page.goto(address_of(proxy.url) + "/thinkcap")
        expect(page.locator("#lengths li")).to_have_text(["≤1281◂ budget, 1×"])
        expect(page.locator("#audit-note")).to_contain_text("No turn was audited")
        page.get_by_label("day").check()
        expect(page.locator("#audit-saved")).to_have_text("720 (80%)")
        expect(page.locator("#audit-note")).to_contain_text("too small")
        expect(page.locator("#columns div")).to_have_count(24)
        page.get_by_label("month").check()
        expect(page.locator("#endings")).to_contain_text("auto ended it1")
        expect(page.locator("#peak")).to_have_text("up to 5,005 tokens a day")


def show_running(page, *turns):
    """A real engine cannot be held in each of these states."""

    def answer(route):
        usual = {"key": "", "model": "m", "seconds": 1, "thinking": 9, "budget": None}
        usual |= {"state": "thinking", "can_be_cut": True, "told_to_answer": False}
        route.fulfill(json=route.fetch().json() | {"running": [usual | turn for turn in turns]})

    page.unroute_all(behavior="wait")
    page.route("**/state*", answer)


def test_the_button_follows_its_turn_and_keeps_the_focus(serve_one, page):
    page.goto(serve_one(long_thought(3)).url + "/thinkcap")
    row, button = page.locator("#running li"), page.locator("#running button")
    show_running(page, {"id": "unknown"})
    button.focus()
    page.keyboard.press("Enter")
    expect(row).to_contain_text("Failed: no active completion")
    show_running(page, {"id": "unknown", "state": "answering"})
    expect(button).to_be_disabled()
    expect(row).not_to_contain_text("Failed")
    show_running(page, {"id": "unknown"})
    expect(button).to_have_text("Answer now")
    expect(button).to_be_enabled()
    expect(button).to_be_focused()
    show_running(page, {"id": "other"})
    expect(page.locator("#running-title")).to_be_focused()
    show_running(page, {"id": "later"}, {"id": "other", "state": "waiting"})
    expect(page.locator("#running code")).to_have_text(["later", "other"])
    page.unroute_all(behavior="wait")


def test_running_turns_come_first_and_each_label_is_true(serve_upstream, config):
    team = '[keys.ann]\nkey = "none"\nmax_running = 1\n[keys.bob]\nkey = "bob"\nadmin = true'
    proxy = serve_upstream(endless(), *config(team), "--mode", "native", context=65_536, slots=2)
    start = {"model": "m", "input": "Hi", "background": True}

    def state():
        return proxy.get("/thinkcap/state", headers={"x-api-key": "bob"}).json

    first, _ = (proxy.openai.responses.create(**start) for _ in range(2))
    proxy.post("/v1/responses", start, headers={"x-api-key": "bob"})
    wait_for(lambda: [run["state"] for run in state()["running"]] == ["thinking"] * 2 + ["waiting"])
    [waiting] = (run for run in proxy.running if run.waiting)
    waiting.started -= 120
    proxy.openai.responses.cancel(first.id)
    wait_for(lambda: [run["state"] for run in state()["running"]] == ["thinking"] * 2)
    assert max(run["seconds"] for run in state()["running"]) < 120
    assert state()["recent"][0]["ended_by"] == "cancelled"


def test_a_wrong_url_method_or_key_is_listed_with_its_route(serve_one, page):
    proxy = serve_one(long_thought(3), "--api-key", "right")
    signed = {"x-api-key": "right"}
    proxy.post("/v1/v1/messages", {}, headers=signed)
    proxy.get("/v1/responses", headers=signed)
    proxy.chat({"x-api-key": "wrong"})
    page.goto(proxy.url + "/thinkcap")
    expect(page.get_by_label("API key")).to_be_focused()
    page.keyboard.type("right\n")
    routes = ["POST /v1/chat/completions", "GET /v1/responses", "POST /v1/v1/messages"]
    expect(page.locator("#refused .route")).to_have_text(routes)


def test_an_engine_that_fails_every_turn_is_not_well(serve_one, page, monkeypatch):
    proxy = serve_one(long_thought(3))
    page.goto(proxy.url + "/thinkcap")

    def fail(*_):
        raise EngineError("no")

    with monkeypatch.context() as patch:
        patch.setattr(ServerSeat, "generate", fail)
        assert [proxy.chat().status for _ in range(2)] == [502] * 2
        expect(page.locator("#health")).to_contain_text("failed the last 2 turns")
    proxy.ask()
    expect(page.locator("#health")).to_contain_text("All is well")


def test_a_frozen_embedded_engine_is_not_well(serve_on, page):
    page.goto(serve_on("embedded", long_thought(3)).url + "/thinkcap")
    worker().suspend()
    expect(page.locator("#health")).to_contain_text("no sign of life")
    worker().resume()
    expect(page.locator("#health")).to_contain_text("All is well")


def test_all_is_readable_at_any_width(serve_one, config, page):
    name = "unsloth/Qwen3.5-122B-A10B-Thinking-2609-Distilled-GGUF:UD-Q4_K_XL"
    presets = "".join(f"[presets.preset-number-{n}]\nbudget = {n}000\n" for n in range(1, 6))
    proxy = serve_one(long_thought(30), *config(TEAM + presets), server_flags=["--alias", name])
    chat_as(proxy, "ключ")
    chat_as(proxy, "bob", messages=[{"role": "user", "content": "x" * 9000}])
    chat_as(proxy, "bob", temperature="warm")
    page.goto(proxy.url + "/thinkcap")
    sign_in(page, "root")
    expect(page.locator("#keys tr")).to_have_count(2)
    hidden = "all => all.filter(one => one.scrollWidth > one.clientWidth).map(one => one.id)"
    for width in (360, 900, 960, 1100, 1400):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.locator("html, section, dd, td").evaluate_all(hidden) == [], width
        assert page.locator("#recent .why").first.bounding_box()["width"] > 85, width
