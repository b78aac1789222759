"""Pages in the real Chromium on PATH, driven by Playwright. Start one browser a test file: it costs about a second."""

from contextlib import contextmanager

from support.programs import find

FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
]
PHONE = {"width": 360, "height": 740}


@contextmanager
def chromium():
    """A headless browser with a new, empty profile.

    Playwright keeps an event loop running on this thread until the block ends, so inside it `anyio.run`, `run_sync`
    and async tests work only on another thread. Make what the pages need first, and never use a session fixture.
    """
    program = find("chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=FLAGS)
        try:
            yield browser
        finally:
            browser.close()


@contextmanager
def visit(browser, url, **options):
    """A page at `url`. `options` are those of `new_context`, such as `viewport=PHONE` or `color_scheme="dark"`.

    `page.problems` gathers uncaught exceptions, dialogs and console errors, which include what a CSP refused.
    `page.requested` gathers the URL of every request.
    """
    with browser.new_context(**options) as context:
        page = context.new_page()
        page.problems, page.requested = [], []
        page.on("pageerror", lambda error: page.problems.append(str(error)))
        page.on("console", lambda message: message.type == "error" and page.problems.append(message.text))
        page.on("dialog", lambda dialog: (page.problems.append(f"dialog: {dialog.message}"), dialog.dismiss()))
        page.on("request", lambda request: page.requested.append(request.url))
        page.goto(url)
        yield page


def scrolls_sideways(page):
    return page.evaluate("document.documentElement.scrollWidth > document.documentElement.clientWidth")
