"""Work that would never end is stopped in every tab, and the app goes on serving meanwhile."""

import httpx
import pytest
from playwright.sync_api import expect

from tests.browsing import choose, open_tab, press
from tests.support import SMOL

pytestmark = [pytest.mark.browser, pytest.mark.model]

# Python can't interrupt this one call, and holds its lock throughout.
ENDLESS_TEMPLATE = "{{ messages[0].content }}{{ ('a'*3000000).strip('b'*3000000+'a') }}"
ENDLESS_PARSER = """
class Parser:
    def feed(self, text, token_ids):
        return [sum(range(10**15))]

    def finish(self):
        return []
"""
STOPPED = "was stopped at the time limit"


def test_an_endless_template_is_stopped_wherever_it_runs(page, app):
    page.goto(app)
    choose(page, "Model", SMOL)
    open_tab(page, "Template")
    editor = page.get_by_label("Template editor")
    expect(editor).not_to_have_value("")
    editor.fill(ENDLESS_TEMPLATE)
    assert httpx.get(f"{app}/v1/models", timeout=60).is_success
    expect(page.locator("#template-view")).to_contain_text(STOPPED)

    press(page, "Lint")
    expect(page.locator("#template-status")).to_contain_text(STOPPED)
    open_tab(page, "Audit")
    press(page, "Audit")
    expect(page.locator("#audit-status")).to_contain_text(STOPPED)
    open_tab(page, "Trace")
    press(page, "Run")
    expect(page.locator("#trace-view")).to_contain_text(STOPPED)

    open_tab(page, "Template")
    editor.fill("Mended: {{ messages[0].content }}")
    expect(page.locator('#template-view [aria-label="Prompt text"]')).to_contain_text("Mended: ")


def test_stop_kills_an_endless_parser(page, app, tmp_path):
    (tmp_path / "endless.py").write_text(ENDLESS_PARSER)
    page.goto(app)
    open_tab(page, "Parser")
    page.get_by_text("Tools, your own format, another parser").click()
    page.get_by_role("textbox", name="Another parser").fill(f"{tmp_path / 'endless.py'}:Parser")
    press(page, "Check every chunking")
    expect(page.locator("#parser-status")).to_contain_text("Replaying")
    assert httpx.get(f"{app}/v1/models", timeout=60).is_success
    press(page, "Stop")
    expect(page.locator("#parser-status")).to_contain_text("The check was stopped.")
