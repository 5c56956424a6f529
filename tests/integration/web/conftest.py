"""Fixtures for the tests that drive the web page in a browser."""

import contextlib
import json
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.browser import TIMEOUT_MS, create_api_key
from tests.support.environment import STARTUP_KEY
from tests.support.few_shot import add_pattern_examples
from tests.support.processes import start_fivesight

expect.set_options(timeout=TIMEOUT_MS)

CHROMIUM_FLAGS = ["--disable-gpu", "--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]
# Without reduced motion, a spinner is redrawn for as long as the server works.
CONTEXT_OPTIONS = {"permissions": ["clipboard-read", "camera"], "reduced_motion": "reduce"}
# Only on the first load, so that a reload finds what the page itself has stored.
STORE_KEY_SCRIPT = """if (performance.getEntriesByType("navigation")[0]?.type === "navigate" && location.host) {
    sessionStorage.setItem("fivesight-key", %s);
}"""


@pytest.fixture(scope="package")
def browser():
    """Chromium. Its scope is not the session, because Playwright's event loop would break other tests' own."""
    chromium_path = shutil.which("chromium")
    if not chromium_path:
        pytest.skip("chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium_path, args=CHROMIUM_FLAGS)


@pytest.fixture(scope="package")
def blank_tab(browser):
    """A tab that keeps the shared context's window open. A new window costs more than most tests."""
    return browser.new_context(**CONTEXT_OPTIONS).new_page()


@pytest.fixture
def open_page(browser, blank_tab):
    """A function that opens `path` on `server` in a new tab with empty storage, and with `key` if it is given.

    With `is_isolated` or any `context_options`, the tab has a browser context of its own.
    The test fails on a script error, a native dialog, a Content Security Policy violation or a request to another host.
    """
    shared_context = blank_tab.context
    cleanup = contextlib.ExitStack()
    violations = []

    def record_csp_violation(message):
        if "Content Security Policy" in message.text:
            violations.append(message.text)

    def reset_shared_context(origin):
        for page in shared_context.pages:
            if page is not blank_tab:
                page.close()
        shared_context.unroute_all()
        session = shared_context.new_cdp_session(blank_tab)
        session.send("Storage.clearDataForOrigin", {"origin": origin, "storageTypes": "indexeddb,local_storage"})
        session.detach()

    def open_monitored_page(server, path, key=None, *, is_isolated=False, **context_options):
        def record_external_request(request):
            if not request.url.startswith((server.url, "data:", "blob:")):
                violations.append(request.url)

        if is_isolated or context_options:
            context = cleanup.enter_context(browser.new_context(**CONTEXT_OPTIONS, **context_options))
        else:
            context = shared_context
            cleanup.callback(reset_shared_context, server.url)
        page = context.new_page()
        page.set_default_timeout(TIMEOUT_MS)
        page.on("pageerror", violations.append)
        page.on("dialog", violations.append)
        page.on("console", record_csp_violation)
        if path == "/docs":  # Elsewhere the Content Security Policy reports these, at no cost for each request.
            page.on("request", record_external_request)
        if key:
            page.add_init_script(STORE_KEY_SCRIPT % json.dumps(key))
        page.goto(server.url + path)
        return page

    with cleanup:
        yield open_monitored_page
    assert violations == []


@pytest.fixture
def teach_screen(server, open_page):
    """The Teach screen of a model with three examples each of `rings` and `bars`, and a client with the same key."""
    key = create_api_key(server)
    with server.create_client(key) as client:
        add_pattern_examples(client, "rings", "bars", count=3)
        page = open_page(server, "/#photos/teach/mine", key)
        expect(page.get_by_role("region", name="rings").locator("img")).to_have_count(3)
        yield page, client


@pytest.fixture(scope="session")
def keyed_server(tmp_path_factory, face_pack):
    """A server that has a face pack and requires a key for every route of the API."""
    with start_fivesight(
        tmp_path_factory.mktemp("page"), workers=1, api_key=STARTUP_KEY, face_pack=face_pack
    ) as server:
        yield server
