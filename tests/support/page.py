"""Fixtures and gestures for tests of the web page. A test file imports `tab` and `page`, and so has one browser."""

import re

import anyio
import pytest

from support.browser import chromium, visit

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def tab():
    """One for all tests, since a new one costs more than most of them."""
    options = {"reduced_motion": "reduce", "permissions": ["clipboard-read", "clipboard-write"]}
    with chromium() as browser, visit(browser, "about:blank", **options) as opened:
        yield opened


@pytest.fixture
def page(tab, serve):
    """By the test's end the page must have had no error, other than a refused request, and asked no other host."""
    tab.problems.clear()
    tab.requested.clear()
    tab.set_viewport_size({"width": 800, "height": 600})
    tab.emulate_media(color_scheme="light")
    yield tab
    tab.evaluate("localStorage.clear(); dispatchEvent(new Event('hashchange'))")  # with no token it stops asking
    assert [problem for problem in tab.problems if "Failed to load resource" not in problem] == []
    assert [url for url in tab.requested if not re.match(r"(blob:)?http://127\.0\.0\.1:|data:", url)] == []


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def composer(page):
    return page.get_by_label("Message", exact=True)


def send(page, text):
    composer(page).fill(text)
    composer(page).press("Enter")


def replies(page):
    return page.locator(".assistant > .markdown")


def on_message(message, action):
    message.hover()
    press(message, action)


def look_again(page):
    """Make the page look for others' changes now, and not in three seconds."""
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def chat(server, message, session=None, agent=None):
    body = {"message": message, "session_id": session}
    response = server.http.post("/api/chat", json=body, params={"agent": agent} if agent else {})
    assert response.status_code == 200, response.text
    return response.json()


async def wait_for(event):
    while not event.is_set():
        await anyio.sleep(0.02)
