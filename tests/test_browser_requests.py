"""The Requests tab: search, filters, pages, pins, deleting, and comparing two runs."""

import json
import re
from datetime import date

import httpx
import pytest
from playwright.sync_api import expect

import workbench as wb
from tests.browsing import choose, open_tab, press, shown_script
from tests.server.recording import Canned, canned_server
from tests.servers import workbench_process
from tests.support import SMOL, user
from workbench.server.entry import trace_entry
from workbench.server.history import History
from workbench.tracing.capture import Capture
from workbench.tracing.served import client_left, trace_capture

pytestmark = pytest.mark.browser

BROKEN_BODY = '{"messages": [<img src=x onerror="window.pwned=1">'


def question(number):
    request = {"messages": [user(f"Question no.{number:03}")]}
    return wb.Trace.from_dict({"model": "tides", "request": request})


def test_the_history_is_searched_paged_and_pinned(page, tmp_path):
    history = History(tmp_path / "history")
    for number in range(60):
        history.add(question(number))
    listed = page.locator("#requests-list")
    search = page.get_by_label("Search requests")
    with workbench_process(WORKBENCH_DATA_DIR=str(tmp_path)) as app:
        page.goto(app)
        press(page, "JSON")
        open_tab(page, "Requests")
        expect(listed).to_contain_text("1 to 50 of 60")
        press(page, "Older")
        expect(listed).to_contain_text("51 to 60 of 60")

        search.fill("no.000")
        expect(listed).to_contain_text("1 to 1 of 1")
        press(page, "Pin")
        expect(listed).to_contain_text("Unpin")
        search.fill("")
        History(history.folder, cap_bytes=1).add(question(60))
        expect(listed).to_contain_text("has evicted 59 of its oldest requests")
        expect(listed).to_contain_text("Question no.000")

        httpx.post(f"{app}/v1/chat/completions", content=BROKEN_BODY, timeout=120)
        search.fill("invalid-request")
        expect(listed).to_contain_text("1 to 1 of 1")
        page.get_by_title("Open this trace").click()
        expect(page.locator("#requests-view")).to_contain_text(BROKEN_BODY)
        press(page, "Put this request in the editor")
        expect(page.get_by_label("Request JSON")).to_have_value(BROKEN_BODY)

        open_tab(page, "Requests")
        search.fill("")
        expect(listed).to_contain_text("1 to 3 of 3")
        press(page, "Unpin")
        expect(listed).not_to_contain_text("Unpin")
    assert not list(history.folder.glob("*.pin"))


def test_a_long_row_fits_and_says_that_its_client_left(page, tmp_path):
    history = History(tmp_path / "history")
    body = json.dumps({"model": "M" * 200, "messages": [user("W" * 200)]})
    left = client_left("before the answer began")
    history.add(question(0))
    history.add(trace_capture(Capture(body=body, failure=left)))
    page.set_viewport_size({"width": 1280, "height": 720})
    listed = page.locator("#requests-list")
    with workbench_process(WORKBENCH_DATA_DIR=str(tmp_path)) as app:
        page.goto(app)
        press(page, "JSON")
        open_tab(page, "Requests")
        expect(listed).to_contain_text("client left")
        box = listed.locator(".wb-scroll")
        assert box.evaluate("box => box.scrollWidth - box.clientWidth") == 0


@pytest.mark.model
def test_the_whole_history_is_filtered_compared_and_deleted(page, tmp_path):
    history = History(tmp_path / "history")
    long_ago = trace_entry(question(999), {"time": 1_000_000_000})
    history.store("trace-1000000000000000000.json", "analysed", long_ago)
    for number in range(120):
        history.add(question(number))
    listed = page.locator("#requests-list")
    rows = listed.locator("tbody tr")
    page.set_viewport_size({"width": 1280, "height": 720})
    page.on("dialog", lambda dialog: dialog.accept())
    with workbench_process("--model", SMOL, WORKBENCH_DATA_DIR=str(tmp_path)) as app:
        page.goto(app)
        open_tab(page, "Requests")
        expect(shown_script(page)).to_have_value(re.compile(re.escape(f"'{app}/v1'")))
        expect(rows.first).to_contain_text(f"{date.today():%b} {date.today().day}, ")

        watched = listed.get_by_text("Question no.080")
        watched.scroll_into_view_if_needed()
        page.evaluate("new Promise(requestAnimationFrame)")
        top = watched.bounding_box()["y"]
        history.add(question(120))
        expect(listed).to_contain_text("1 to 50 of 122")
        assert watched.bounding_box()["y"] == pytest.approx(top, abs=1)
        press(page, "Older")
        expect(rows.first).to_contain_text("no.070")
        history.add(question(121))
        expect(listed).to_contain_text("52 to 101 of 123")
        expect(rows.first).to_contain_text("no.070")
        press(page, "Older")
        expect(rows.last).to_contain_text("Sep 9, 2001")
        choose(page, "Period", "The last week")
        expect(listed).to_contain_text("1 to 50 of 122")

        unknown = {"model": str(tmp_path / "no-model"), "messages": [user("Lost.")]}
        refusal = httpx.post(f"{app}/v1/chat/completions", json=unknown, timeout=120)
        assert refusal.status_code == 404
        assert f"This server serves {SMOL}." in refusal.json()["error"]["message"]
        choose(page, "Severity", "With errors")
        expect(rows).to_have_text([re.compile("Lost.")])
        choose(page, "Severity", "With neither")
        expect(listed).to_contain_text("1 to 50 of 122")
        choose(page, "Severity", "Any findings")

        open_tab(page, "Trace")
        for text, most in (("Name a harbour.", "2"), ("Name a river.", "3")):
            page.get_by_label("Message 0 text").fill(text)
            page.get_by_label("max_tokens").fill(most)
            press(page, "Run")
            expect(page.locator("#trace-view")).to_contain_text(f"Output{most} tokens")
        open_tab(page, "Requests")
        choose(page, "Sender", "Run in the app")
        expect(rows).to_have_count(2)
        for row in rows.all():
            row.get_by_role("checkbox").check()
        press(page, "Compare")
        comparison = page.locator("#requests-view")
        expect(comparison.get_by_label("Figures")).to_contain_text("Output tokens23")
        differences = comparison.get_by_label("Requests").locator("tbody tr")
        changed = ['messages[0].content"Name a harbour.""Name a river."', "max_tokens23"]
        assert sorted(differences.all_text_contents()) == sorted(changed)
        expect(comparison.get_by_label("Prompts")).to_contain_text("1 difference")

        press(page, "Delete")
        expect(listed).to_contain_text("None matches")
        expect(comparison).to_be_hidden()
    assert history.page("harbour").total == 0
    assert len(list(history.folder.glob("trace-*.json"))) == 124


def test_the_proxy_lists_each_protocol_and_what_it_only_passed_on(page):
    answer = {"type": "message", "role": "assistant", "content": [{"type": "text", "text": "Six."}]}
    canned = Canned([json.dumps({**answer, "stop_reason": "end_turn"}).encode()])
    request = {"system": "Be brief.", "messages": [user("Tide?")]}
    page.set_viewport_size({"width": 1280, "height": 720})
    rows = page.locator("#requests-list tbody tr")
    with canned_server(canned) as upstream, workbench_process("--upstream", upstream) as app:
        for path in ("/v1/messages", "/embeddings"):
            httpx.post(app + path, json=request, timeout=120).raise_for_status()
        page.goto(app)
        press(page, "JSON")
        open_tab(page, "Requests")
        expect(rows.first).to_contain_text(re.compile("POST /v1/embeddings.*passed on: 200"))
        expect(rows.last).to_contain_text(re.compile("Anthropic.*Tide.*stop"))
        rows.last.get_by_title("Open this trace").click()
        expect(page.locator("#requests-view")).to_contain_text("POST /v1/messages")
        expect(page.locator("#requests-view")).to_contain_text("Six.")
        rows.first.get_by_title("Open this trace").click()
        expect(page.locator("#requests-view")).to_contain_text("only passed the request on")
