"""Text, tables and findings for a terminal, safe for users' text."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from workbench.core.finding import Finding

Lines = Iterator[RenderableType]
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
SEVERITY_STYLES = {"error": "bold red", "warning": "bold yellow", "info": "bold blue"}
MOST_ROWS = 2000


def plain(value: Any, style: str = "") -> Text:
    """Users' text is never read as markup, and can't send escape codes to the terminal."""
    if isinstance(value, float):
        value = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return Text(
        _CONTROL.sub(lambda char: f"\\x{ord(char[0]):02x}", "" if value is None else str(value)),
        style,
    )


def heading(title: str, note: Any = None) -> Text:
    return Text.assemble(
        "\n", plain(title, "bold underline"), plain(f"  {note}" if note else "", "dim")
    )


def table(head: Sequence[str], rows: Iterable[Sequence[Any]]) -> Table:
    result, rows = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False), list(rows)
    for name in head:
        result.add_column(plain(name), overflow="fold")
    for row in rows[:MOST_ROWS]:
        result.add_row(*map(plain, row))
    result.caption = (
        f"{len(rows) - MOST_ROWS:,} more rows; --json has them all" if rows[MOST_ROWS:] else None
    )
    return result


def findings(found: Sequence[Finding]) -> Lines:
    yield heading("Findings", None if found else "none")
    for each in found:
        yield Text.assemble(
            (f"{each.severity} {each.code}", SEVERITY_STYLES[each.severity]),
            " ",
            plain(each.location, "dim"),
        )
        yield plain(f"  {each.message}")
        if each.request:
            yield plain(f"  request: {json.dumps(each.request, ensure_ascii=False)}", "dim")


def show(lines: Iterable[RenderableType], console: Console) -> None:
    for line in lines:
        # The terminal wraps text, so that what is copied or piped has no newlines of ours.
        console.print(line, soft_wrap=isinstance(line, Text))
