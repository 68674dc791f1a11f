"""The app's actions that run users' templates, patterns or parsers, as a worker process does them.

They are apart from the app so that a worker need not import Gradio.
"""

import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from workbench.auditing.audit import audit
from workbench.auditing.json_rows import JsonText, Unreadable
from workbench.auditing.report import Audit
from workbench.auditing.sources import numbered_rows
from workbench.core import worker
from workbench.core.errors import WorkbenchError
from workbench.core.finding import Finding
from workbench.core.record import Record
from workbench.core.values import Json
from workbench.parsing.formats.find import FoundFormat, find_format
from workbench.parsing.formats.inference.examine import examine
from workbench.parsing.formats.spec import Format
from workbench.parsing.output import Output, in_pieces
from workbench.parsing.parse import parse
from workbench.server.wording import in_page_words
from workbench.templates.template import Template
from workbench.tokens.load import as_vocabulary
from workbench.tokens.vocabulary import Vocabulary
from workbench.views.payloads import json_text, payload

_MOST_AUDIT_PROCESSES = 4  # They count against the workers' memory limit.
_SHOWN_ROW_CHARS = 100_000


@dataclass(frozen=True)
class NamedTokenizer:
    """A model's tokenizer, which a worker loads for itself."""

    model: str
    trust_remote_code: bool

    def load(self) -> Vocabulary:
        return as_vocabulary(self.model, trust_remote_code=self.trust_remote_code)


@dataclass(frozen=True)
class UnreadableRow(Record):
    """A dataset's row that is neither a request nor an output, as it stands in its file."""

    view = "UnreadableRow"

    text: str
    findings: list[Finding]


def call(function: Callable[..., Record], arguments: tuple[object, ...], options: Json) -> Record:
    """The result of a library function, to which each `NamedTokenizer` is given loaded."""
    loaded_options = {name: _loaded(value) for name, value in options.items()}
    return function(*map(_loaded, arguments), **loaded_options)


def _loaded(value: object) -> object:
    return value.load() if isinstance(value, NamedTokenizer) else value


def parse_in_pieces(
    output: Output, spec: Format | None, options: Json, notice: str | None
) -> tuple[Output, str]:
    """The output cut into chunks, and the payload that shows their parse."""
    pieces = in_pieces(output, spec, options["thinking"])
    parsed = call(parse, (pieces, spec), options)
    return pieces, payload(in_page_words(parsed), notice=notice)


def try_template(template: Template) -> None:
    """Render the small chats with which an audit begins."""
    examine(template.program(tools=True))


def format_of(template: Template) -> FoundFormat:
    """The template's format. The page has a place only for an error if there is none."""
    found = find_format(template, response_template=True)
    if found is not None:
        return found
    if template.capabilities.tools:
        raise WorkbenchError(
            "This template lists tools but writes no calls, so it can't show their format. "
            "Paste one of the model's outputs in the Parser tab."
        )
    raise WorkbenchError("This template writes neither calls nor reasoning, so it has no format.")


def audit_dataset(dataset: Path, tokenizer: NamedTokenizer, options: Json) -> Audit:
    """An audit that reports its rows, and stops with a partial report when it is answered True."""
    cancel = threading.Event()

    def report(rows: int, total: None) -> None:
        if worker.report(rows):
            cancel.set()

    processes = min(os.cpu_count() or 1, _MOST_AUDIT_PROCESSES)
    return audit(
        dataset, tokenizer.load(), workers=processes, progress=report, cancel=cancel, **options
    )


def audited_row(dataset: Path, tokenizer: NamedTokenizer, options: Json, line: int) -> Record:
    """One row of a dataset, with the findings that an audit gives it."""
    for number, row in numbered_rows(dataset):
        if number == line:
            return _row_record(row, tokenizer, options)
        if number % 10_000 == 0:
            worker.report(number)
    raise WorkbenchError(f"There is no row at line {line}.")


def _row_record(row: object, tokenizer: NamedTokenizer, options: Json) -> Record:
    alone = audit([row], tokenizer.load(), progress=worker.report, **options)
    try:
        return alone.trace(1)
    except WorkbenchError:  # It is no request, and the audit has said why.
        findings = [
            Finding(cause.code, cause.severity, cause.message, "request", blame=cause.blame)
            for cause in alone.findings
        ]
        return UnreadableRow(_row_text(row)[:_SHOWN_ROW_CHARS], findings)


def _row_text(row: object) -> str:
    if isinstance(row, Unreadable):
        return ""
    if isinstance(row, JsonText):
        return row.text
    return json_text(row)
