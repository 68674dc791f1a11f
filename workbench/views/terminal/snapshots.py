"""A check against a snapshot, as text."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

from workbench.views.terminal.parts import Lines, heading, plain

if TYPE_CHECKING:
    from workbench.checking.report import SnapshotCheck

_STYLES = {"-": "red", "+": "green", "@": "cyan"}


def check_lines(check: SnapshotCheck) -> Lines:
    """The diff of each case that changed. Cases with the very same diff share it."""
    names_by_diff: dict[tuple[str, ...], list[str]] = {}
    for case in check.cases:
        if case.diff:
            names_by_diff.setdefault(tuple(case.diff), []).append(case.name)
    for diff, names in names_by_diff.items():
        yield heading("Changed", ", ".join(names))
        for line in diff:
            yield plain(line, _STYLES.get(line[0], "dim"))

    statuses = Counter(case.status for case in check.cases)
    summary = ", ".join(f"{number:,} {status}" for status, number in statuses.items())
    yield heading("Updated" if check.is_updated else "Checked", f"{check.snapshot}: {summary}")
    accepted = Counter(
        f"{finding.severity} {finding.code}"
        for case in check.cases
        for finding in case.findings
        if finding.severity != "info"
    )
    if accepted:
        listed = ", ".join(f"{name} ({number:,})" for name, number in accepted.items())
        yield plain(f"The cases have: {listed}. Only --strict fails on those in the snapshot.")
