"""Scores on the command line and in the app."""

import csv
import io
import json

import pytest
from playwright.sync_api import expect

import workbench as wb
from tests.browsing import open_tab, press, set_request, upload
from tests.commands import runner
from tests.generation import architectures
from tests.servers import workbench_process
from tests.support import user
from tests.viewing import low_contrasts

pytestmark = pytest.mark.model

MARKUP = "=1+<img src=x onerror=alert(1)>"
ROWS = [
    {"messages": [user("Tide?"), {"role": "assistant", "content": text}]}
    for text in (MARKUP, "Six.")
]


@pytest.fixture(scope="module")
def adapter(tmp_path_factory):
    return str(architectures.saved("lora", tmp_path_factory.mktemp("models")))


def test_the_command_ranks_a_dataset_and_opens_a_row(adapter, tmp_path, capsys, monkeypatch):
    run = runner(capsys, monkeypatch)
    data = tmp_path / "rows.jsonl"
    data.write_text("\n".join(map(json.dumps, ROWS)))
    flags = ("--model", adapter, "--against", "base")
    expected = wb.score(ROWS[0], adapter, against="base")

    ranked = run("score", data, *flags, "--json").json["rows"]
    first = next(row for row in ranked if row["line"] == 1)
    assert (first["loss"], first["against_loss"]) == pytest.approx(
        (expected.loss, expected.against.loss)
    )
    assert "2 rows scored" in run("score", data, *flags).out

    shown = run("score", data, "--row", 1, *flags, "--csv", tmp_path / "tokens.csv")
    assert (shown.code, "Largest changes" in shown.out) == (0, True)
    table = list(csv.DictReader(io.StringIO((tmp_path / "tokens.csv").read_text("utf-8-sig"))))
    assert table[0]["loss"] == ""
    assert [float(row["change"]) for row in table[1:]] == pytest.approx(expected.changes[1:])
    assert "'=" in [row["text"] for row in table]

    piped = run("score", "-", *flags, "--json", "--strict", stdin=ROWS[0])
    assert (piped.code, piped.codes) == (1, ["unlikely-stop"])
    assert run("score", data, "--row", 3, *flags).code == 2


@pytest.mark.browser
def test_the_app_scores_the_request_and_ranks_a_dataset(page, adapter, tmp_path):
    expected = wb.score(ROWS[0], adapter, against="base")
    with workbench_process("--model", adapter) as url:
        page.goto(url)
        set_request(page, json.dumps(ROWS[0]))
        open_tab(page, "Tokens")
        expect(page.locator("#tokens-view")).to_contain_text("onerror")
        page.get_by_label("Against").locator("visible=true").fill("base")
        press(page, "Score")
        report = page.locator("#tokens-report")
        expect(report).to_contain_text(f"{expected.loss:.3f} ({expected.against.loss:.3f})")
        report.get_by_role("button", name="messages[1]", exact=True).last.click()
        start = expected.turns[1].start
        expect(report).to_contain_text(f"loss {expected.losses[start]:.3f}")
        expect(report).to_contain_text("By its base")
        assert report.locator("img").count() == 0
        assert low_contrasts(page) == []
        page.reload()
        expect(report).to_contain_text("Loss of each token")

        data = tmp_path / "rows.jsonl"
        data.write_text("\n".join(map(json.dumps, ROWS)))
        open_tab(page, "Audit")
        upload(page, "Upload a dataset", data)
        expect(page.locator("#dataset-chip")).to_contain_text("rows.jsonl")
        press(page, "Rank by loss")
        expect(page.locator("#audit-view")).to_contain_text(f"{wb.score(data, adapter).loss:.3f}")
        press(page, "Score row 1")
        expect(page.locator("#audit-row")).to_contain_text(f"Loss{expected.loss:.3f}")
