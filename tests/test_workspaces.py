"""Stored workspaces: who may change them, their limits, their keys, and the app's wording."""

import ast
import json
import os

import pytest

import workbench as wb
from tests.support import ROOT, user
from workbench.server.wording import PAGE_WORDS, in_page_words
from workbench.ui.store import WorkspaceStore
from workbench.ui.workspace import Caption, SavedResult, Workspace, inputs_without_keys

KEY = "sk-tide0123456789abcdefTIDE"
FIRST, SECOND, THIRD = (digit * 32 for digit in "123")


def test_the_sample_of_version_1_opens_with_its_results():
    workspace = Workspace.load(ROOT / "tests/cases/workspace-v1.json")
    assert workspace.inputs["format"] == "hermes"
    assert workspace.results["trace_view"].opened().finish_reason == "length"
    assert "dropped-tools" in workspace.results["template_report"].opened().to_json()


def test_the_sample_with_a_doctors_report_and_a_found_format_opens():
    results = Workspace.load(ROOT / "tests/cases/workspace-v1-doctor.json").results
    checkup = results["doctor_view"].opened()
    assert checkup.summary == "1 passed, 1 failed, 1 skipped"
    assert checkup.checks[1].raw_output.startswith("<tool_call>")
    assert [(found.code, found.blame) for found in checkup.findings] == [("marker-leak", "server")]
    assert "--skip-chat-parsing" in checkup.to_html()

    found = results["template_report"].opened()
    assert (found.name, found.is_inferred) == ("hermes", False)
    assert "--tool-call-parser hermes" in found.to_html()
    (call,) = wb.parse(checkup.checks[1].raw_output, found).message.tool_calls
    assert call.function.name == "get_weather"


def opened_sample(name):
    """A sample workspace's records. Each must lose nothing of what is stored, and show itself."""
    records = {}
    for slot, result in Workspace.load(ROOT / "tests/cases" / name).results.items():
        records[slot] = result.opened()
        assert result.record.keys() <= records[slot].to_dict().keys()
        assert records[slot].to_html()
    return records


def test_the_sample_with_a_log_and_a_lint_opens():
    records = opened_sample("workspace-v1-agents.json")
    found = records["requests_log"].steps[1].prefix_break
    assert (found.kind, found.blame, found.path) == ("timestamp", "client", "system")

    lint = records["template_report"]
    assert (lint.findings[0].code, lint.findings[0].line) == ("stop-token-untrained", 9)
    assert [row.shape for row in lint.shapes if row.vllm == "dropped"] == ["tools", "calls"]
    assert (lint.engines[0].engine, lint.engines[0].status) == ("minijinja", "fails")


def test_the_sample_with_a_fix_scores_and_an_audit_opens():
    records = opened_sample("workspace-v1-training.json")
    fix = records["template_report"]
    assert [finding.mend for finding in fix.fixed] == ["generation-tags"]
    assert "{% generation %}" in fix.source

    scores = records["tokens_report"]
    assert scores.pieces[scores.worst_token] == " Milan"
    assert [row.id for row in records["audit_row"].rows] == ["italy", "france"]

    audit = records["audit_view"]
    assert (audit.mode, audit.id_column, audit.sorted.kept_rows) == ("completion", "id", 2)
    assert [(cause.code, cause.ids) for cause in audit.findings] == [("duplicate-row", ["again"])]


@pytest.mark.parametrize(("owner", "revision"), [("another", 2), ("mine", 1)])
def test_a_change_that_would_overwrite_work_gets_a_new_address(tmp_path, owner, revision):
    store = WorkspaceStore(tmp_path)
    store.save(FIRST, "mine", 0, {"model": "a"})
    assert store.save(FIRST, "mine", 1, {"model": "b"}) == (FIRST, 2)
    address, _ = store.save(FIRST, owner, revision, {"model": "c"})
    assert store.load(FIRST).values == {"model": "b"}
    assert store.load(address).values == {"model": "c"}


@pytest.mark.parametrize("address", ["../history", "short", "", "G" * 32])
def test_only_an_address_names_a_file(tmp_path, address):
    store = WorkspaceStore(tmp_path)
    assert store.load(address) is None
    with pytest.raises(wb.WorkbenchError, match="not the address"):
        store.save(address, "mine", 0, {})
    with pytest.raises(wb.WorkbenchError, match="Gone"):
        store.content(address, "Gone.")


def age_files(folder):
    """Make every file a second older, so that the next one is the newest on any clock."""
    for path in folder.iterdir():
        os.utime(path, (0, path.stat().st_mtime - 1))


def test_the_workspace_that_was_used_longest_ago_goes_first(tmp_path):
    store = WorkspaceStore(tmp_path, most_workspaces=2)
    for address in (FIRST, SECOND):
        store.save(address, "mine", 0, {})
        age_files(tmp_path)
    store.load(FIRST)
    store.save(THIRD, "mine", 0, {})
    assert [bool(store.load(address)) for address in (FIRST, SECOND, THIRD)] == [True, False, True]


def test_results_that_no_workspace_names_go_before_any_workspace(tmp_path):
    store = WorkspaceStore(tmp_path, cap_bytes=2500)
    (tmp_path / "notes.txt").write_text("The user's own." * 1000)
    named = store.add_text("a" * 1000)
    store.save(FIRST, "mine", 0, {"trace_view": named})
    unnamed = store.add_text("b" * 1000)
    newest = store.add_text("c" * 1000)
    assert store.content(named, "Gone.").exists()
    with pytest.raises(wb.WorkbenchError, match="Gone"):
        store.content(unnamed, "Gone.")

    age_files(tmp_path)
    store.save(SECOND, "mine", 0, {"trace_view": newest})
    store.add_text("d" * 1000)
    assert store.load(FIRST) is None
    assert store.content(newest, "Gone.").exists()
    assert (tmp_path / "notes.txt").exists()


@pytest.mark.parametrize(
    "inputs",
    [
        {"request": json.dumps({"messages": [user("Hi")], "api_key": KEY})},
        {"request": f'{{"api_key": "{KEY}", "messages": ['},
        {"request": f"curl http://x/v1 -H 'Authorization: Bearer {KEY}' -d '{{}}'"},
        {
            "request": json.dumps(
                [user([{"type": "image_url", "image_url": f"http://x/?sig={KEY}"}])]
            )
        },
        {"profile_url": f"http://me:{KEY}@x/v1"},
    ],
)
def test_no_key_is_stored(inputs):
    stored = inputs_without_keys({**inputs, "parser_output": f"It was {KEY}."}, ())
    assert KEY not in json.dumps(stored)
    assert stored["parser_output"] == "It was …."


def test_a_result_is_stored_without_the_operators_key():
    parsed = wb.parse(f"It was {KEY}.", "hermes")
    result = SavedResult.of(parsed, Caption(script=f"wb.parse({KEY!r})"), {KEY})
    assert KEY not in result.to_json()
    assert len(result.opened().text) == len(parsed.text)


def test_the_apps_findings_name_its_controls():
    parsed = wb.parse("Six.</think>At six.", "think")
    assert "thinking=True" in parsed.findings[0].message
    assert 'set Thinking to "on"' in in_page_words(parsed).findings[0].message
    assert in_page_words(parsed).text == parsed.text


def test_every_advice_that_the_app_rewords_is_still_given():
    texts = []
    for path in (ROOT / "workbench").rglob("*.py"):
        if path.name != "wording.py":
            nodes = ast.walk(ast.parse(path.read_bytes()))
            texts += [str(node.value) for node in nodes if isinstance(node, ast.Constant)]
    library = "\n".join(texts)
    assert [words for words in PAGE_WORDS if words not in library] == []
