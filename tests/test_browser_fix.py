"""In the app, a finding's Fix button shows a diff with its proof, which the user accepts."""

import re

import pytest
from playwright.sync_api import expect

import workbench as wb
from tests.browsing import choose, open_record, press
from tests.templates.samples import CHATML
from workbench import examples

pytestmark = pytest.mark.browser


@pytest.mark.model
def test_a_fix_is_proposed_accepted_and_undone(page, app):
    original = examples.template("wrong_mask")
    page.goto(app)
    choose(page, "Load an example", "A wrong loss mask")
    page.locator("#trace-view").get_by_label("Fix stop-token-untrained").click()
    report = page.locator("#template-report")
    expect(report).to_contain_text("evidence, not a theorem")
    expect(report).to_contain_text("with 1 request of your own")
    editor = page.get_by_label("Template editor")
    expect(editor).to_have_value(original)
    press(page, "Accept")
    expect(editor).to_have_value(wb.fix(original, "stop-token-untrained").source)
    expect(page.locator("#template-view")).to_contain_text("No findings")
    press(page, "Undo")
    expect(editor).to_have_value(original)
    expect(page.locator("#template-view").get_by_label("Fix stop-token-untrained")).to_be_visible()

    editor.fill(CHATML)
    expect(page.locator("#template-report-stale")).to_contain_text("the template has changed")
    press(page, "Accept")
    expect(page.locator("#template-status")).to_contain_text("accepting it would undo that")
    press(page, "Lay out")
    expect(report).to_contain_text("Put each tag on a line of its own")
    press(page, "Accept")
    expect(editor).to_have_value(wb.fix(CHATML, pretty=True).source)

    press(page, "Lint")
    parts = report.get_by_role("row", name=re.compile("user's text as parts"))
    expect(parts).to_contain_text("converted")
    parts.get_by_label("Fix render-error").click()
    expect(report).to_contain_text("newly accepted")


def test_a_page_of_a_fix_shows_the_source_as_text_and_has_nothing_to_accept(page, tmp_path):
    source = CHATML + "<img src=x onerror='window.pwned=1'>"
    open_record(page, wb.fix(source, "empty-mask"), tmp_path / "fix.html")
    expect(page.get_by_label("Diff", exact=True)).to_contain_text("<img src=x")
    expect(page.locator(".wb-new-text", has_text="endgeneration").first).to_be_visible()
    expect(page.get_by_label("Files")).to_contain_text("without generation tags")
    expect(page.get_by_role("button", name="Accept")).to_have_count(0)

    open_record(page, wb.lint(source), tmp_path / "lint.html")
    expect(page.get_by_label("Other engines")).to_contain_text("not checked")
    expect(page.locator(".wb-fix")).to_have_count(0)
