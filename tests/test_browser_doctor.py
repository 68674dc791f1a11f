"""The Doctor tab."""

import pytest
from playwright.sync_api import expect

from tests.browsing import open_tab, press, shown_script, upload
from tests.probing.deployment import Deployment
from tests.servers import workbench_process
from tests.support import GRANITE, ROOT
from tests.test_browser_frame import FAINT_TEXTS, LAYOUT_FAULTS

pytestmark = [pytest.mark.browser, pytest.mark.model]


def test_a_server_is_examined_and_its_words_stay_text(page):
    deployment = Deployment(parses=False, sayings={"capital": "<img src=x onerror=pwned=1>"})
    page.set_viewport_size({"width": 1280, "height": 720})
    with deployment.running() as url, workbench_process() as app:
        page.goto(app)
        open_tab(page, "Doctor")
        press(page, "Examine")
        expect(page.locator("#doctor-status")).to_contain_text("in the Model box")

        model_box = page.get_by_role("combobox", name="Model", exact=True)
        model_box.fill(url)
        model_box.press("Enter")
        page.get_by_label("Reference").fill(GRANITE)
        page.get_by_label("Only", exact=True).fill("answer call stream-reasoning")
        press(page, "Examine")
        view = page.locator("#doctor-view")
        expect(view.get_by_label("What to change")).to_contain_text("--skip-chat-parsing")
        expect(view).to_contain_text(f"Reference{GRANITE}")
        expect(view).to_contain_text("1 passed, 1 failed, 1 skipped")
        first = view.locator(".wb-probe").first
        first.locator("summary").click()
        expect(first).to_contain_text("failed")
        expect(first.locator("pre").last).to_contain_text(f"curl -sS {url}/chat/completions")
        assert page.evaluate(LAYOUT_FAULTS) == []
        assert not page.evaluate(FAINT_TEXTS)
        assert f"wb.doctor({url!r}" in shown_script(page).input_value()

        page.reload()
        expect(view).to_contain_text("<img src=x onerror=pwned=1>")

        press(page, "Workspace")
        upload(page, "Open a file", ROOT / "tests/cases/workspace-v1-doctor.json")
        expect(view).to_contain_text("It answered 'Paris'.")
        open_tab(page, "Template")
        expect(page.locator("#template-report")).to_contain_text("hermes")
