"""The browser for the tests, driven by Playwright, and the steps that they take in the app."""

from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.browser_setup import BrowserMissing, find_browser

expect.set_options(timeout=120_000)


@contextmanager
def chromium():
    """A running, headless Chromium. Raises `BrowserMissing` if none is installed."""
    path = find_browser()
    if path is None:
        raise BrowserMissing("No Chromium, Chrome or Edge is installed. Run `make browser`.")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=path, args=["--disable-background-networking"]
        )
        yield browser
        browser.close()


def open_record(page, record, path):
    """Write a record's HTML file, and open it."""
    record.to_html(path)
    page.goto(path.as_uri())


class OpenRequests:
    """The requests that a page has begun to Gradio's queue, and that have not ended."""

    def __init__(self, page):
        self._page = page
        self._open = set()
        page.on("request", self._begin)
        page.on("requestfinished", self._end)
        page.on("requestfailed", self._end)

    def _begin(self, request):
        if "/queue/" in request.url:
            self._open.add(request)

    def _end(self, request):
        self._open.discard(request)

    def wait_for_none(self):
        """Wait until none has been open for half a second, as the end of one may begin another."""
        quiet_checks = 0
        for _ in range(2400):
            self._page.wait_for_timeout(50)  # Playwright reports events only while it is called.
            quiet_checks = 0 if self._open else quiet_checks + 1
            if quiet_checks == 10:
                return
        raise AssertionError(f"Still open: {self._open}")


def open_tab(page, name):
    page.get_by_role("tab", name=name, exact=True).click()


def press(page, name):
    """Click the first visible button with this name."""
    page.get_by_role("button", name=name, exact=True).locator("visible=true").first.click()


def choose(page, label, option):
    """Pick an option in the dropdown with this label."""
    page.get_by_label(label, exact=True).click()
    page.get_by_role("option", name=option).locator("visible=true").click()


def set_request(page, text):
    """Replace the request's JSON."""
    press(page, "JSON")
    page.get_by_label("Request JSON").fill(text)


def upload(page, button, path):
    """Press a button that asks for a file, and give it this one."""
    with page.expect_file_chooser() as chooser:
        press(page, button)
    chooser.value.set_files(path)


def download(page, button, folder):
    """Press a button that saves a file, and return that file's path."""
    with page.expect_download() as started:
        press(page, button)
    path = folder / started.value.suggested_filename
    started.value.save_as(path)
    return path


def shown_script(page):
    """The box of the open tab's "The same in Python"."""
    page.get_by_text("The same in Python").locator("visible=true").click()
    return page.locator(".code textarea:disabled").locator("visible=true")
