"""An audit's report, as text."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rich.text import Text

from workbench.core.text import count, listing
from workbench.views.terminal.parts import Lines, finding_title, heading, plain

if TYPE_CHECKING:
    from workbench.auditing.report import Audit, Cause

_MOST_LINES = 8


def audit_lines(audit: Audit) -> Lines:
    """The totals, and then each cause with the first rows that have it."""
    summary = f"{count(audit.rows, 'row')}, {audit.clean_rows:,} clean"
    if not audit.complete:
        summary += "; stopped early"
    yield heading(audit.source, summary)
    yield plain("Read as: " + ", ".join(f"{kind} {rows:,}" for kind, rows in audit.kinds.items()))
    if audit.tokens:
        yield plain(_token_totals(audit))
    for code, rate in audit.rates.items():
        yield plain(f"{code}: {rate:.1%} of outputs")
    for cause in audit.findings:
        yield from _cause_lines(cause)


def _token_totals(audit: Audit) -> str:
    totals = [count(audit.tokens, "token")]
    if audit.kept_tokens < audit.tokens:
        totals.append(f"{audit.kept_tokens:,} within the length")
    totals.append(f"{audit.trained_tokens:,} trained")
    return ", ".join(totals)


def _cause_lines(cause: Cause) -> Lines:
    first_lines = [str(line) for line in cause.lines[:_MOST_LINES]]
    place = f"{count(cause.count, 'row')}; first at line {listing(first_lines, _MOST_LINES)}"
    yield Text.assemble("\n", finding_title(cause.severity, cause.code, place, cause.blame))
    yield plain(f"  {cause.message}")
