"""An agent's run: its exported page, and the Requests tab."""

import json

import pytest
from playwright.sync_api import expect

import workbench as wb
from tests.agents.runs import agent, answered
from tests.agents.test_recorded_run import SAMPLE, record_run
from tests.browsing import choose, download, open_record, open_tab, press, upload
from tests.servers import workbench_process
from tests.support import assistant
from tests.viewing import low_contrasts
from workbench import examples

pytestmark = pytest.mark.browser

ADDRESS = "harbourmaster@brest.test"
MARKUP = '<img src=x onerror="window.pwned=1">'


def test_the_page_opens_a_step_from_the_chart_and_narrows_to_a_conversation(page, tmp_path):
    first, second = agent("a", task=MARKUP), agent("b", steps=2)
    first[3]["messages"][3]["content"] = MARKUP
    open_record(page, wb.trace_log(first + second), tmp_path / "log.html")
    expect(page.get_by_label("Cache breaks")).to_contain_text(MARKUP)
    expect(page.get_by_label("Step 3", exact=True)).to_contain_text("never called")
    assert low_contrasts(page) == []
    columns = page.locator(".wb-log-chart .wb-column")
    columns.nth(1).click()
    expect(page.get_by_label("Step 1", exact=True)).to_contain_text("The file a/0")
    page.get_by_label("Conversation", exact=True).select_option("1")
    expect(columns).to_have_count(2)
    press(page, "Open step 3")
    expect(columns).to_have_count(6)


def test_the_page_says_that_the_prefix_holds_only_if_the_server_agrees(page, tmp_path):
    for cached, expected in [(2000, 1), (0, 0)]:
        run = [answered(body, assistant("Yes."), 2000, cached) for body in agent(steps=2)]
        open_record(page, wb.trace_log(run), tmp_path / f"{cached}.html")
        expect(page.locator(".wb-log-chart")).to_be_visible()
        expect(page.get_by_text("The prefix holds")).to_have_count(expected)


@pytest.mark.model
def test_the_history_an_upload_and_the_example_as_conversations(page, tmp_path):
    record_run(tmp_path)
    with_secrets = tmp_path / "uploads" / "mail.json"
    with_secrets.parent.mkdir()
    with_secrets.write_text(json.dumps(agent(task=f"Write to {ADDRESS}.")))
    shown = page.locator("#requests-log")
    with workbench_process(WORKBENCH_DATA_DIR=str(tmp_path)) as app:
        page.goto(app)
        choose(page, "Load an example", examples.AGENT_EXAMPLE)
        expect(shown).to_contain_text("reordered-tools")
        expect(shown).to_contain_text("granite")

        open_tab(page, "Requests")
        choose(page, "Counting", "No tokenizer")
        press(page, "Conversations")
        expect(shown).to_contain_text("The history")
        expect(shown).to_contain_text("text compared")
        press(page, "Open its trace")
        expect(page.locator("#requests-view")).to_contain_text("berths")

        upload(page, "Open a log", SAMPLE)
        expect(shown).to_contain_text("agent.jsonl")
        page.get_by_label("Prices per million tokens").fill("input=3,cached=0.3,output=15")
        expect(page.locator("#requests-log-stale")).to_contain_text("Out of date")
        press(page, "Count again")
        expect(shown).to_contain_text("at a price of")
        assert "reordered-tools" in download(page, "Export the log", tmp_path).read_text()

        page.get_by_label("Redact", exact=True).check()
        upload(page, "Open a log", with_secrets)
        expect(shown).to_contain_text(ADDRESS)
        shared = download(page, "Export the log", tmp_path)
        assert shared.name == "log-redacted.html"
        assert "Write to ***" in shared.read_text()
        assert ADDRESS not in shared.read_text()

        press(page, "Close Conversations")
        expect(page.locator("#requests-list")).to_be_visible()
