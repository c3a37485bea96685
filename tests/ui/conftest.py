import shutil
from contextlib import closing
from urllib.parse import urlencode, urlsplit

import pytest

from tests.servers import Server
from tests.ui import models

_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with closing(Server(models.fill(tmp_path_factory.mktemp("repository")), "--live-profiling")) as server:
        yield server
        assert "Traceback" not in server.log.partition("ready; try")[2], server.log


@pytest.fixture(scope="module")
def playwright():
    """Imported late, since only the dependency group `browser` installs it."""
    from playwright import sync_api

    sync_api.expect.set_options(timeout=20_000)
    return sync_api


@pytest.fixture
def expect(playwright):
    return playwright.expect


@pytest.fixture(scope="module")
def browser(playwright):
    chromium = shutil.which("chromium")
    assert chromium, "these tests need chromium on PATH"
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=_QUIET)


@pytest.fixture
def errors():
    """What the page has complained of. A test removes those that it expects."""
    return []


@pytest.fixture
def visit(browser, errors):
    """Opens a page, and fails the test if that logs an error, opens a dialog or calls another origin."""
    context = browser.new_context(permissions=["clipboard-read", "clipboard-write"])
    page, visited, called = context.new_page(), set(), set()
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("dialog", lambda dialog: (errors.append("a dialog opened"), dialog.dismiss()))
    page.on("request", lambda request: called.add(urlsplit(request.url.removeprefix("blob:")).netloc))

    def visit(server, model=None, path="/ui", **choice):
        visited.add(host := f"127.0.0.1:{server.port}")
        page.goto(f"http://{host}{path}" + (f"#{urlencode({'model': model, **choice})}" if model else ""))
        return page

    with closing(context):
        yield visit
    assert errors == []
    assert called <= visited
