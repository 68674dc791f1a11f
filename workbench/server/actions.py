"""The app's actions that run users' templates, patterns or parsers, as a worker process does them.

They are apart from the app so that a worker need not import Gradio.
"""

import os
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from workbench.agents.log import LogOptions, analyse_log
from workbench.agents.logged import gather
from workbench.agents.report import Log
from workbench.auditing.audit import audit
from workbench.auditing.columns import own_names
from workbench.auditing.json_rows import JsonText, Unreadable
from workbench.auditing.report import Audit
from workbench.auditing.row_files import own_suffix
from workbench.auditing.sources import RowSource
from workbench.core import worker
from workbench.core.errors import WorkbenchError
from workbench.core.finding import Finding
from workbench.core.record import Record
from workbench.core.values import Json
from workbench.generation.model_cache import load_assets
from workbench.parsing.formats.find import FoundFormat, find_format
from workbench.parsing.formats.inference.examine import examine
from workbench.parsing.formats.spec import Format
from workbench.parsing.output import Output, in_pieces
from workbench.parsing.parse import parse
from workbench.protocol.logs.entry import LogItem
from workbench.server.wording import in_page_words
from workbench.templates.template import Template
from workbench.tokens.load import as_vocabulary
from workbench.tokens.vocabulary import Vocabulary
from workbench.tracing.log_sources import read_log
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


def audit_dataset(
    dataset: str | Path, tokenizer: NamedTokenizer, options: Json, folder: Path
) -> Audit:
    """An audit that reports its rows, and stops with a partial report when it is answered True.

    The kept and the dropped rows go into `folder`, in files whose bare names the report has.
    """
    cancel = threading.Event()

    def report(rows: int, total: None) -> None:
        if worker.report(rows):
            cancel.set()

    processes = min(os.cpu_count() or 1, _MOST_AUDIT_PROCESSES)
    suffix = own_suffix(dict(_source_of(dataset, options).forms()))
    names = {"keep": f"kept{suffix}", "drop": f"dropped{suffix}"}
    options = options | {option: folder / name for option, name in names.items()}
    result = audit(
        dataset, tokenizer.load(), workers=processes, progress=report, cancel=cancel, **options
    )
    if result.sorted is None:
        return result
    return replace(result, sorted=replace(result.sorted, keep=names["keep"], drop=names["drop"]))


def follow_log(source: Path, tokenizer: NamedTokenizer | None, options: LogOptions) -> Log:
    """A log that reports its steps. No model is loaded because the log names it."""
    assets = None
    if tokenizer is not None:
        assets = load_assets(tokenizer.model, trust_remote_code=tokenizer.trust_remote_code)

    def entries() -> Iterator[LogItem]:
        for item in read_log(source):
            worker.report(0)
            yield item

    options = replace(options, assets=assets)
    return analyse_log(gather(entries()), options, lambda done, _total: worker.report(done))


class WantedRow(NamedTuple):
    """A row to open. One that `may_repeat` an earlier row is only known to once those are read."""

    line: int
    side: str | None
    may_repeat: bool


def audited_row(
    dataset: str | Path, tokenizer: NamedTokenizer, options: Json, wanted: WantedRow
) -> Record:
    """One row of a dataset, with the findings that an audit gives it."""
    value = _row_at(_source_of(dataset, options), wanted.line)
    cancel = threading.Event()

    def report(rows: int, total: None) -> None:
        worker.report(rows)
        if rows >= wanted.line or not wanted.may_repeat:  # The first rows settle how all are read.
            cancel.set()

    begun = audit(dataset, tokenizer.load(), workers=1, progress=report, cancel=cancel, **options)
    try:
        return begun.trace(wanted.line, wanted.side)
    except WorkbenchError as error:
        finding = Finding("unreadable-row", "error", str(error), "request", path=error.path)
        return UnreadableRow(_row_text(value)[:_SHOWN_ROW_CHARS], [finding])


def _source_of(dataset: str | Path, options: Json) -> RowSource:
    names = own_names(options["columns"] or {}, options["id_column"])
    return RowSource(dataset, split=options["split"], subset=options["subset"], own_names=names)


def _row_at(source: RowSource, line: int) -> object:
    for row in source.rows():
        if row.line == line:
            return row.value
        if row.line % 10_000 == 0:
            worker.report(row.line)
    raise WorkbenchError(f"There is no row at line {line}.")


def _row_text(row: object) -> str:
    if isinstance(row, JsonText | Unreadable):
        return row.text
    return json_text(row)
