"""An audit's report, as text."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich.text import Text

from workbench.core.text import count, listing
from workbench.views.terminal.parts import Lines, finding_title, heading, plain

if TYPE_CHECKING:
    from workbench.auditing.report import Audit, Cause
    from workbench.auditing.sorting import Sorted

_MOST_LINES = 8


def audit_lines(audit: Audit) -> Lines:
    """The totals, and then each cause with the first rows that have it."""
    summary = f"{count(audit.rows, 'row')}, {audit.clean_rows:,} clean"
    if not audit.complete:
        summary += "; stopped early"
    if audit.files:
        summary += f"; {count(len(audit.files), 'file')}: {listing(audit.files)}"
    yield heading(audit.source, summary)
    yield plain("Read as: " + ", ".join(f"{kind} {rows:,}" for kind, rows in audit.kinds.items()))
    for note in audit.notes:
        yield plain(f"  {note}")
    if audit.tokens:
        yield plain(_token_totals(audit))
    for code, rate in audit.rates.items():
        yield plain(f"{code}: {rate:.1%} of outputs")
    for cause in audit.findings:
        yield from _cause_lines(cause, audit.id_column)
    for repair in audit.repairs:
        yield Text(f"\nrepaired {repair.code} in {_rows_of(repair)}", style="bold")
        yield from _detail_lines(repair, audit.id_column)
    if audit.sorted is not None:
        yield plain("\n" + _sorting(audit.sorted, audit.complete))
    elif audit.repairs:
        yield plain("\nThe repairs were only tried. Give --keep to write the repaired rows.")


def _sorting(rows: Sorted, is_complete: bool) -> str:
    kept = f"Kept {count(rows.kept_rows, 'row')}"
    if rows.keep is not None:
        kept += f" in {rows.keep}"
    dropped = f"dropped {rows.dropped_rows:,}"
    if rows.drop is not None:
        dropped += f" into {rows.drop}"
    if is_complete:
        return f"{kept}, and {dropped}."
    return f"{kept}, and {dropped}. Every row after line {rows.last_line:,} is missing from both."


def _token_totals(audit: Audit) -> str:
    totals = [count(audit.tokens, "token")]
    if audit.kept_tokens < audit.tokens:
        totals.append(f"{audit.kept_tokens:,} within the length")
    totals.append(f"{audit.trained_tokens:,} trained")
    return ", ".join(totals)


def _cause_lines(cause: Cause, id_column: str | None) -> Lines:
    title = finding_title(cause.severity, cause.code, _rows_of(cause), cause.blame)
    yield Text.assemble("\n", title)
    yield from _detail_lines(cause, id_column)


def _rows_of(cause: Cause) -> str:
    if not cause.lines:  # A trainer has dropped them.
        return count(cause.count, "row")
    return f"{count(cause.count, 'row')}; first at line {_first(cause.lines)}"


def _detail_lines(cause: Cause, id_column: str | None) -> Lines:
    yield plain(f"  {cause.message}")
    if cause.places:
        yield plain(f"  In {_first(cause.places)}")
    if any(row_id is not None for row_id in cause.ids):
        yield plain(f"  {id_column}: {_first(cause.ids)}")


def _first(values: Sequence[object]) -> str:
    texts = ["none" if value is None else str(value) for value in values[:_MOST_LINES]]
    return listing(texts, _MOST_LINES)
