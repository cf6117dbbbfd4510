import pytest
from playwright.sync_api import sync_playwright

from kgstore import KGStore
from support.requirements import require_program
from support.server import start_server


@pytest.fixture(scope="session")
def shared_demo_server(demo_store, tmp_path_factory):
    """A server that accepts writes, for a copy of the demo store."""
    store = KGStore(tmp_path_factory.mktemp("site") / "store").restore(demo_store.path)
    with start_server(store, "--write") as server:
        server.store = store
        yield server


@pytest.fixture
def demo_server(shared_demo_server):
    """The shared demo server. The test's decisions are undone afterwards."""
    yield shared_demo_server
    if decision_iris := [decision["decision"] for decision in shared_demo_server.store.decisions()]:
        shared_demo_server.store.undo(*decision_iris)


@pytest.fixture(scope="module")
def browser():
    chromium = require_program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-background-networking"])


@pytest.fixture
def page(browser):
    """A browser page. Any console error fails the test, unless the test removes it from `page.errors`."""
    with browser.new_context() as context:
        context.set_default_timeout(90_000)
        page = context.new_page()
        page.errors = []
        page.on("console", lambda message: message.type == "error" and page.errors.append(message.text))
        page.on("pageerror", lambda error: page.errors.append(str(error)))
        page.on("dialog", lambda dialog: (page.errors.append(f"a dialog: {dialog.message}"), dialog.dismiss()))
        yield page
        assert page.errors == []
