"""Results go to standard output, and everything else to standard error."""

import json
import sys
from argparse import Namespace
from collections.abc import Iterable
from typing import Any

from rich.console import Console, RenderableType

from workbench.core.record import Record
from workbench.views import terminal, terminal_parts


def note(text: str) -> None:
    print(terminal_parts.plain(text).plain, file=sys.stderr)


def complain(text: str) -> None:
    note(f"workbench: {text}")


def write_json(data: Any) -> None:
    sys.stdout.flush()
    sys.stdout.buffer.write(
        json.dumps(data, ensure_ascii=False).encode(errors="backslashreplace") + b"\n"
    )


def write_lines(lines: Iterable[RenderableType]) -> None:
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    terminal_parts.show(lines, Console(highlight=False, width=None if sys.stdout.isatty() else 140))


def exit_code(findings: Iterable[Any]) -> int:
    return int(any(finding.severity == "error" for finding in findings))


def emit(record: Record, arguments: Namespace) -> int:
    if arguments.html:
        record.to_html(arguments.html)
    if arguments.json:
        write_json(record.to_dict())
    else:
        write_lines(terminal.describe(record))
    return exit_code(getattr(record, "findings", ()))
