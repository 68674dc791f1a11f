"""The view of a raw output against a server's answer, on a page and in the app's Parser tab."""

import pytest
from playwright.sync_api import expect

import workbench as wb
from tests.browsing import open_record, shown_script
from tests.parsing.answers import answer, tagged
from tests.servers import workbench_process

pytestmark = pytest.mark.browser

HOSTILE = "<img src=x onerror=window.pwned=1>"
RAW = f"One {HOSTILE} moment." + tagged("edit", code="    return 1\n")
SERVED = answer("One moment.", calls=[("edit", '{"code": "return 1"}')])


def test_each_change_is_marked_in_the_raw_output(page, tmp_path):
    open_record(page, wb.parse(RAW, "qwen3_coder", served=SERVED), tmp_path / "served.html")
    card = page.get_by_label("Raw output against the answer")
    expect(card.locator(".wb-pane .wb-discarded")).to_contain_text(HOSTILE)
    expect(card.locator("tbody tr")).to_have_count(2)
    expect(card.locator("tbody tr").last).to_contain_text("trimmedtool_calls[0].arguments.code")


def test_the_parser_tab_compares_with_what_was_served(page):
    with workbench_process("--parser-only") as url:
        page.goto(url)
        page.get_by_label("Model output: text, chunks or ids").fill(RAW)
        page.get_by_text("What the server sent for it").click()
        page.get_by_label("Server's stream or response").fill(SERVED)
        card = page.get_by_label("Raw output against the answer")
        expect(card).to_contain_text("trimmed", timeout=120_000)
        names = {}
        *lines, last = shown_script(page).input_value().split("\n")
        exec("\n".join([*lines, f"result = {last}"]), names)
        assert [change.kind for change in names["result"].served.changes] == ["lost", "trimmed"]
