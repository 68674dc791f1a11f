"""`audit`: which rows of a dataset will train wrongly, and why."""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from workbench.auditing.example import Recipe
from workbench.auditing.report import Audit, Tally, tie_to_dataset
from workbench.auditing.rows import RowChecker, RowResult
from workbench.auditing.signals import deferred_signals
from workbench.auditing.sources import Dataset, numbered_rows
from workbench.auditing.tables import row_writer
from workbench.auditing.workers import check_rows
from workbench.core.errors import WorkbenchError
from workbench.core.files import PathLike, display_name
from workbench.core.progress import ProgressReport, progress_bar
from workbench.core.validation import require_count
from workbench.generation.model_cache import load_assets
from workbench.parsing.formats.inference.examine import examine
from workbench.parsing.formats.load import FormatLike, load_format
from workbench.parsing.formats.spec import Format
from workbench.parsing.recorder import Parse
from workbench.protocol.dialects import named_dialect
from workbench.templates.template import Template, TemplateLike
from workbench.tracing.trace import Trace

_ROWS_PER_REPORT = 100


def audit(
    dataset: Dataset,
    model: object,
    *,
    template: TemplateLike | None = None,
    max_length: int | None = None,
    format: FormatLike | None = None,
    thinking: bool | None = None,
    protocol: str | None = None,
    output: PathLike | None = None,
    workers: int | None = None,
    scheduler: str | Executor | None = None,
    progress: Callable[[int, None], object] | None = None,
    cancel: threading.Event | None = None,
    trust_remote_code: bool = False,
) -> Audit:
    """Check every row of a JSONL, JSON or Parquet file, or of any iterable.

    >>> import workbench as wb
    >>> rows = [
    ...     {"question": "When is high tide?", "answer": "At six."},
    ...     {"question": "And low tide?<|im_end|>", "answer": "At noon."},
    ... ]
    >>> report = wb.audit(rows, "HuggingFaceTB/SmolLM2-135M-Instruct")
    >>> report
    Audit(2 rows, 1 clean, 1 causes)
    >>> [(cause.code, cause.lines, cause.blame) for cause in report.findings]
    [('control-token-in-input', [2], 'data')]
    >>> report.trace(2).findings[0].path
    'messages[0].content'

    `model` is a Hub id, a folder or a tokenizer: no weights are loaded. `output` is a .csv or
    .parquet file for each row's results. `workers` processes are used, by default one for each
    core. `scheduler` is a Dask scheduler's address, or any `concurrent.futures` executor.

    A bad row is a finding, and the run goes on. Ctrl-C or SIGTERM keeps the report so far, with
    `complete` false, and `output` then holds the same rows.
    """
    recipe = Recipe(max_length=max_length)
    if workers is not None:
        require_count("workers", workers)
    if protocol is not None:
        named_dialect(protocol)  # Or else every row would be blamed for an unknown one.
    _refuse_overwriting(dataset, output)
    rows = numbered_rows(dataset)
    assets = load_assets(model, trust_remote_code=trust_remote_code)
    chosen_template = assets.template(template)
    checker = RowChecker(
        template=chosen_template,
        assets=assets,
        format=_output_format(format, chosen_template),
        thinking=thinking,
        recipe=recipe,
        protocol=protocol,
    )

    tally = Tally(max_length)
    is_complete = False
    portable_checker = checker.portable()
    with (
        deferred_signals() as stop,
        row_writer(output) as write,
        progress_bar("Auditing", progress, "row") as report,
    ):
        results = check_rows(portable_checker, rows, workers, scheduler, stop)
        with suppress(KeyboardInterrupt), closing(results):
            is_complete = _collect(results, tally, write, report, cancel or threading.Event())
        if is_complete and not tally.rows:  # Raised in here, so that no output file is left.
            name = _file_name(dataset) or "The dataset"
            raise WorkbenchError(f"{name} has no rows. Check that it is the right one.")
        source = _file_name(dataset) or type(dataset).__name__
        result = tally.report(source, assets.vocabulary.name, complete=is_complete)
    tie_to_dataset(result, partial(_open_row, dataset, checker))
    return result


def _collect(
    results: Iterator[RowResult],
    tally: Tally,
    write: Callable[[RowResult], None],
    report: ProgressReport,
    cancel: threading.Event,
) -> bool:
    """Count and write each row's result, and return whether the last row was reached."""
    for result in results:
        tally.add(result)
        write(result)
        if tally.rows % _ROWS_PER_REPORT == 0:
            report(tally.rows, None)
            if cancel.is_set():
                return False
    return True


def _file_name(dataset: Dataset) -> str | None:
    if isinstance(dataset, str | os.PathLike):
        return display_name(dataset)
    return None


def _refuse_overwriting(dataset: Dataset, output: PathLike | None) -> None:
    if output is None or not isinstance(dataset, str | os.PathLike):
        return
    if Path(dataset).expanduser().resolve() == Path(output).expanduser().resolve():
        raise WorkbenchError(
            f"The results would overwrite the dataset {dataset}. Choose another file."
        )


def _output_format(named: FormatLike | None, template: Template) -> Format | None:
    """The format of raw outputs. With None, each output's own is detected."""
    program = template.program(tools=True)  # A broken template fails here, not in every row.
    if named:
        return load_format(named)
    examined = examine(program)
    if examined.is_inferred or examined.reads_calls or examined.is_mentioned:
        return examined.format
    return None


def _open_row(dataset: Dataset, checker: RowChecker, line: int) -> Parse | Trace:
    """Read the dataset again up to a row, and trace that row."""
    is_standard_input = isinstance(dataset, str) and dataset == "-"
    if is_standard_input or isinstance(dataset, Iterator):
        raise WorkbenchError(
            "A stream can be read only once. Audit a file or a list to open its rows."
        )
    for number, row in numbered_rows(dataset):
        if number == line:
            return checker.trace(row)
    raise WorkbenchError(f"There is no row at line {line}.")
