"""Fixtures and steps for the page in Chromium. A script error, or a request to another site, fails a test."""

import re

import pytest

from perdure._server import sign_in
from tests.support import browser

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=20_000)

# The page asks for changes every two seconds, and a test would spend that time waiting.
_FASTER_PULSE = """
    const wait = setTimeout;
    window.setTimeout = (run, delay, ...rest) => wait(run, run.name === "keepPulse" ? 400 : delay, ...rest);
"""


@pytest.fixture(scope="module")
def chromium():
    if not browser.PROGRAM:
        pytest.skip("Chromium is not on the PATH")
    with browser.chromium() as running:
        yield running


@pytest.fixture
def tab(chromium):
    faults = []
    with chromium.new_context(locale="en-GB") as context:
        context.add_init_script(_FASTER_PULSE)
        tab = context.new_page()
        tab.on("pageerror", faults.append)
        tab.on(
            "console", lambda one: re.search("Security Policy|Trusted", one.text) and faults.append(one.text)
        )
        tab.on("request", lambda one: one.url.startswith("http://127.0.0.1:") or faults.append(one.url))
        yield tab
    assert faults == []


@pytest.fixture
def page(tab, served, service):
    tab.goto(f"{served.url}/#code={sign_in.new_code(service.folder)}")
    expect(tab.get_by_role("searchbox")).to_be_focused()
    return tab


def go(page, address):
    """Open a view, and wait until it has loaded."""
    page.evaluate(
        """(hash) => new Promise((resolve) => {
            addEventListener("hashchange", resolve, { once: true });
            history.replaceState(null, "", "#elsewhere");
            location.hash = hash;
        }).then(() => {})""",
        f"#/{address}",
    )
    settled(page)


def settled(page):
    page.wait_for_function("() => !document.querySelector('[aria-busy]')")  # `expect` polls ever more slowly.


def press(page, name):
    page.get_by_role("button", name=name, exact=True).first.click()
