"""The Audit tab's options and downloads."""

import pytest
from playwright.sync_api import expect

from tests.browsing import choose, download, open_tab, press, shown_script, upload
from tests.support import assistant, user

pytestmark = [pytest.mark.browser, pytest.mark.model]


def test_a_table_is_mapped_sorted_and_downloaded(page, app, tmp_path):
    import pandas as pd

    asked = [user("When is high tide?")]
    six = [assistant("At six.")]
    frame = pd.DataFrame(
        [
            {"key": "<b>k1", "prompt": asked, "good": six, "bad": six},
            {"key": "k2", "prompt": asked, "good": six, "bad": [assistant("No idea.")]},
        ]
    )
    frame.to_parquet(tmp_path / "pairs.parquet")
    page.goto(app)
    open_tab(page, "Audit")
    upload(page, "Upload a dataset", tmp_path / "pairs.parquet")
    expect(page.locator("#dataset-chip")).to_contain_text("pairs.parquet")
    page.get_by_label("Columns", exact=True).fill("chosen=good, rejected=bad")
    page.get_by_label("Id column").fill("key")
    page.get_by_label("Decode arguments").check()
    choose(page, "Train on", "completion only")
    press(page, "Audit")
    view = page.locator("#audit-view")
    expect(view).to_contain_text("2 rows of preference pair")
    expect(view).to_contain_text("ids: <b>k1")

    def keys_in(button):
        return list(pd.read_parquet(download(page, button, tmp_path))["key"])

    assert keys_in("Kept rows") == ["k2"]
    assert keys_in("Dropped rows") == ["<b>k1"]
    choose(page, "Of a pair", "rejected")
    page.get_by_label("Row", exact=True).fill("2")
    press(page, "Open the row")
    expect(page.locator("#audit-row").get_by_label("Prompt text")).to_contain_text("No idea.")
    script = shown_script(page).input_value()
    assert "mode='completion', columns={'chosen': 'good', 'rejected': 'bad'}" in script
    assert "repair=['double-encoded-arguments']" in script
    page.get_by_label("Id column").fill("")
    expect(page.locator("#audit-view-stale")).to_contain_text("has changed")
