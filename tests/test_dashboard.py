"""The dashboard, in Chromium."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.conftest import need
from tests.scripts import REPLY
from tests.test_live_cut import endless

HOSTILE = "<img src=x onerror=alert(1)>"


@pytest.fixture
def page():
    chromium = need(shutil.which("chromium") or shutil.which("chromium-browser"), "Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium).new_page()


def test_it_asks_for_the_key_shows_text_as_text_and_cuts_a_turn(serve_on, page):
    alias = ["--alias", HOSTILE]
    proxy = serve_on("current", endless(), "--api-key", "none", server_flags=alias, context=131_072)
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.goto(proxy.url + "/thinkcap")
    for key, visible in (("wrong", "That key is not valid."), ("none", "Nothing is running.")):
        page.get_by_label("API key").fill(key)
        page.get_by_role("button", name="Open").click()
        expect(page.get_by_text(visible)).to_be_visible()
    expect(page.locator("#upstreams")).to_contain_text("ready")

    with ThreadPoolExecutor() as background:
        turn = background.submit(proxy.ask, 90_000)
        expect(page.locator("#running")).to_contain_text("/ 90,000")
        expect(page.locator("#running")).to_contain_text(HOSTILE)
        page.get_by_role("button", name="Answer now").click()
        assert (turn.result().answer, turn.result().report["ended_by"]) == (REPLY, "request")
    expect(page.locator("#recent")).to_contain_text("request")
    assert page.locator("img").count() == 0
    assert all(url.startswith(proxy.url) for url in requested)
