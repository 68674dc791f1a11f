"""What a command writes, and its exit code. Only results go to standard output."""

from __future__ import annotations

import json
import sys
from argparse import Namespace
from collections.abc import Iterable
from typing import TYPE_CHECKING, Protocol

from workbench.core.text import escape_controls, escape_json_controls

if TYPE_CHECKING:
    from rich.console import RenderableType

    from workbench.core.finding import Finding
    from workbench.core.record import Record

ERRORS_FOUND = 1
UNUSABLE_INPUT = 2
INTERRUPTED = 130

_PIPED_COLUMNS = 140


class HasSeverity(Protocol):
    """A finding, or an audit's cause."""

    @property
    def severity(self) -> str: ...


def emit(record: Record, arguments: Namespace, *, is_strict: bool = False) -> int:
    """Write a record as `--json` and `--html` ask, and return the exit code for its findings."""
    if arguments.html:
        record.to_html(arguments.html)
    if arguments.json:
        write_json(record.to_dict())
    else:
        from workbench.views.terminal import describe

        write_lines(describe(record))
    return exit_code(getattr(record, "findings", ()), is_strict=is_strict)


def emit_findings(findings: list[Finding], arguments: Namespace) -> int:
    """Write the findings of a stage that gave no record, and return their exit code."""
    if arguments.json:
        write_json({"findings": [finding.to_dict() for finding in findings]})
    else:
        from workbench.views.terminal.parts import finding_lines

        write_lines(finding_lines(findings))
    return exit_code(findings)


def exit_code(findings: Iterable[HasSeverity], *, is_strict: bool = False) -> int:
    """1 if any finding is an error, or with `is_strict` a warning. Else 0."""
    failing = ("error", "warning") if is_strict else ("error",)
    if any(finding.severity in failing for finding in findings):
        return ERRORS_FOUND
    return 0


def write_json(data: object) -> None:
    """Write one line of JSON as UTF-8, whatever the terminal's encoding is."""
    text = escape_json_controls(json.dumps(data, ensure_ascii=False))
    sys.stdout.flush()
    sys.stdout.buffer.write(text.encode(errors="backslashreplace") + b"\n")


def write_lines(lines: Iterable[RenderableType]) -> None:
    """Write text and tables. What the terminal's encoding lacks is written as an escape."""
    from rich.console import Console

    from workbench.views.terminal.parts import show

    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    width = None if sys.stdout.isatty() else _PIPED_COLUMNS
    show(lines, Console(highlight=False, width=width))


def note(text: str) -> None:
    """Tell the user something on standard error."""
    print(escape_controls(text), file=sys.stderr)


def complain(text: str) -> None:
    """Report unusable input on standard error."""
    note(f"workbench: {text}")
