"""The doctor's report as text."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rich.text import Text

from workbench.core.text import count
from workbench.views.terminal.parts import Lines, finding_lines, heading, plain

if TYPE_CHECKING:
    from workbench.probing.report import Checkup

_STATUS_STYLES = {"passed": "green", "failed": "bold red", "skipped": "yellow"}


def checkup_lines(checkup: Checkup) -> Lines:
    """A line for each probe, the commands of those that failed, the findings and the changes."""
    engine = " ".join(filter(None, [checkup.engine or "an unknown engine", checkup.version]))
    yield heading(checkup.url, f"{engine}; serves {checkup.model or 'an unnamed model'}")
    yield plain(f"Reference: {checkup.reference or 'none'}\n", "dim")
    width = max(len(check.name) for check in checkup.checks)
    for check in checkup.checks:
        status = plain(f"{check.status:<8}", _STATUS_STYLES[check.status])
        yield Text.assemble(status, plain(f"{check.name:<{width}}  "), plain(check.reason, "dim"))
    yield plain(f"\n{checkup.summary}; {count(checkup.tokens, 'token')} spent", "bold")
    if not checkup.complete:
        yield plain("Stopped early: the remaining probes did not run.")

    failed = [check for check in checkup.checks if check.status == "failed" and check.curl]
    if failed:
        yield heading("To reproduce", "--json and --html have every probe's command")
    for check in failed:
        yield plain(f"# {check.name}", "dim")
        yield plain(check.curl)
    yield from finding_lines(checkup.findings)
    if checkup.changes:
        yield heading("What to change")
    for change in checkup.changes:
        yield plain(f"- {change}")
