"""Findings: their codes, their blame and their identity."""

import ast
import re
from dataclasses import replace

from tests.support import ROOT
from workbench.core.codes import CODES, GROUPS
from workbench.core.finding import Finding, merge_findings

SOURCES = [path for path in (ROOT / "workbench").rglob("*.py") if path.name != "codes.py"]


def finding(code="python-repr", severity="warning", message="Text.", **fields):
    return Finding(code, severity, message, **fields)


def test_one_cause_is_kept_once_at_its_worst():
    mild = finding(severity="info", line=3)
    severe = finding(severity="error", message="Other words.", line=3)
    elsewhere = finding(line=4)
    assert merge_findings([mild, elsewhere], [severe]) == [severe, elsewhere]
    assert merge_findings([elsewhere], [replace(elsewhere, message="Later.")]) == [elsewhere]


def test_subjects_tell_findings_apart_where_places_do_not():
    first = finding(line=3, subject="a")
    second = finding(line=3, subject="b")
    assert merge_findings([first, second, replace(first, line=9)]) == [first, second]


def test_findings_with_neither_place_nor_subject_are_never_lost():
    first = finding(message="One.")
    second = finding(message="Two.")
    assert merge_findings([first, second, first]) == [first, second]


def test_a_symptom_goes_only_at_its_causes_path():
    cause = finding("placeholder-mismatch", "error", path="messages[0].content")
    symptom = finding("control-token-in-input", path="messages[0].content")
    unrelated = finding("control-token-in-input", path="messages[1].content")
    assert merge_findings([symptom, unrelated], [cause]) == [cause, unrelated]


def test_blame_comes_from_the_check_or_else_the_table():
    assert finding("dropped-tools").blame == "template"
    assert finding("dropped-field").blame is None
    assert finding("invalid-request", blame="data").blame == "data"
    assert finding("a-users-own-code").blame is None


def strings_in(node):
    constants = (inner for inner in ast.walk(node) if isinstance(inner, ast.Constant))
    return {constant.value for constant in constants if isinstance(constant.value, str)}


def codes_given_in(tree):
    """Strings that stand first in a call which also names a severity, or are assigned to `code`."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Call):
            is_finding = "finding" in ast.unparse(node.func).lower().rpartition(".")[2]
            arguments = {
                argument.value for argument in node.args if isinstance(argument, ast.Constant)
            }
            if is_finding or arguments & {"error", "warning", "info"}:
                yield from (text for argument in node.args[:2] for text in strings_in(argument))
        elif isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "code":
            yield from strings_in(node.value)


def test_the_table_has_exactly_the_codes_that_the_source_gives():
    trees = [ast.parse(path.read_text("utf-8")) for path in SOURCES]
    given = {text for tree in trees for text in codes_given_in(tree)}
    given = {text for text in given if re.fullmatch(r"[a-z]+(-[a-z]+)+", text)}
    assert len(given) > len(CODES) / 2
    assert given - CODES.keys() == set()
    assert CODES.keys() - set().union(*map(strings_in, trees)) == set()
    assert {symptom for code in CODES.values() for symptom in code.explains} <= CODES.keys()


def code_tables():
    """The tables of docs/findings.md, as they follow from the table of codes."""
    sections = []
    for title, group in GROUPS.items():
        lines = [f"### {title}", "", "| Code | Meaning | Fix | Always blames |"]
        lines.append("| --- | --- | --- | --- |")
        for name, code in group.items():
            lines.append(f"| `{name}` | {code.meaning} | {code.fix} | {code.blame or ''} |")
        sections.append("\n".join(lines))
    return "\n\n".join(sections) + "\n"


def test_the_manual_lists_the_table():
    manual = (ROOT / "docs/findings.md").read_text("utf-8")
    assert manual[manual.index("### ") :] == code_tables()
