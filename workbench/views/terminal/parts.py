"""Text, headings, tables and findings for a terminal, safe for users' text."""

import json
from collections.abc import Iterable, Iterator, Sequence

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from workbench.core.finding import Finding
from workbench.core.text import escape_controls

Lines = Iterator[RenderableType]

MOST_ROWS = 2000

_SEVERITY_STYLES = {"error": "bold red", "warning": "bold yellow", "info": "bold blue"}


def plain(value: object, style: str = "") -> Text:
    """A value as text that is never read as markup, and can't send escape codes to the terminal."""
    return Text(escape_controls(_spelled(value)), style)


def _spelled(value: object) -> str:
    if value is None:
        return ""
    if not isinstance(value, float):
        return str(value)
    if abs(value) >= 100:
        return f"{value:,.0f}"
    return f"{value:.3g}"


def heading(title: str, note: str | None = None) -> Text:
    """A title after a blank line, with a dim note beside it."""
    line = Text.assemble("\n", plain(title, "bold underline"))
    if note:
        line.append(plain(f"  {note}", "dim"))
    return line


def table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    """A table of the first `MOST_ROWS` rows. Its caption says how many are left out."""
    result = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for name in head:
        result.add_column(plain(name), overflow="fold")
    all_rows = list(rows)
    for row in all_rows[:MOST_ROWS]:
        result.add_row(*map(plain, row))
    if len(all_rows) > MOST_ROWS:
        result.caption = f"{len(all_rows) - MOST_ROWS:,} more rows; --json has them all"
    return result


def finding_lines(findings: Sequence[Finding]) -> Lines:
    """The section that lists findings, or says that there are none."""
    yield heading("Findings", None if findings else "none")
    for finding in findings:
        yield finding_title(finding.severity, finding.code, finding.location, finding.blame)
        yield plain(f"  {finding.message}")
        if finding.request:
            yield plain(f"  request: {json.dumps(finding.request, ensure_ascii=False)}", "dim")


def finding_title(severity: str, code: str, place: str, blame: str | None) -> Text:
    """The first line of a finding or of an audit's cause: what, where, and who is at fault."""
    notes = []
    if place:
        notes.append(place)
    if blame:
        notes.append(f"at fault: {blame}")
    label = plain(f"{severity} {code}", _SEVERITY_STYLES[severity])
    return Text.assemble(label, " ", plain("; ".join(notes), "dim"))


def show(lines: Iterable[RenderableType], console: Console) -> None:
    """Print the lines on a console."""
    for line in lines:
        # The terminal wraps text, so that what is copied or piped has no newlines of ours.
        console.print(line, soft_wrap=isinstance(line, Text))
