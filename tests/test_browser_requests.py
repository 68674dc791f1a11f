"""The Requests tab: search, pages, pins, the notice of evictions, and rejected requests."""

import json

import httpx
import pytest
from playwright.sync_api import expect

import workbench as wb
from tests.browsing import open_tab, press
from tests.servers import workbench_process
from tests.support import user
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
