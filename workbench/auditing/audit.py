"""`audit`: which rows of a dataset will train wrongly, and why."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from workbench.auditing.report import Audit, Tally
from workbench.auditing.rows import Setup, check_row
from workbench.auditing.shapes import RawOutput, shape_of
from workbench.auditing.sources import rows_of
from workbench.auditing.tables import row_writer
from workbench.auditing.workers import checked_rows
from workbench.core.errors import WorkbenchError
from workbench.core.files import PathLike, display_name
from workbench.core.finding import worst_first
from workbench.core.progress import progress_bar
from workbench.core.validation import require_count
from workbench.generation.assets import ModelAssets
from workbench.generation.model_cache import load_assets
from workbench.parsing.formats.detect import mentioned_format, round_trip_format
from workbench.parsing.formats.load import FormatLike, load_format
from workbench.parsing.parse import parse
from workbench.parsing.recorder import Parse
from workbench.templates.template import TemplateLike
from workbench.tokens.detached import detached
from workbench.tracing.run import prepare
from workbench.tracing.trace import Trace


def audit(
    dataset: Any,
    model: Any,
    *,
    template: TemplateLike | None = None,
    max_length: int | None = None,
    format: FormatLike | None = None,
    thinking: bool | None = None,
    output: PathLike | None = None,
    workers: int | None = None,
    scheduler: Any = None,
    progress: Callable[[int, None], Any] | None = None,
    cancel: threading.Event | None = None,
    trust_remote_code: bool = False,
) -> Audit:
    """Check every row of a JSONL, JSON or Parquet file, or of any iterable. A bad row is a finding; the run goes on.

    `output` is a .csv or .parquet file for per-row results. `workers` processes are used, by default one a core.
    `scheduler` is a Dask scheduler's address, or any `concurrent.futures` executor. Ctrl-C keeps the partial report.
    """
    for argument, number in {"max_length": max_length, "workers": workers}.items():
        if number is not None:
            require_count(argument, number)
    is_file = isinstance(dataset, str | os.PathLike)
    if is_file and output is not None and Path(dataset).resolve() == Path(output).resolve():
        raise WorkbenchError(
            f"The results would overwrite the dataset {dataset}. Choose another file."
        )
    rows = rows_of(dataset)
    assets = load_assets(model, trust_remote_code=trust_remote_code)
    chosen, vocabulary = assets.template(template), assets.vocabulary
    program = chosen.program(tools=True)
    spec = (
        load_format(format) if format else round_trip_format(program) or mentioned_format(program)
    )
    setup, tally, complete = (
        Setup(chosen, ModelAssets(detached(vocabulary)), spec, thinking, max_length),
        Tally(max_length),
        False,
    )
    with row_writer(output) as write, progress_bar("Auditing", progress, "row") as report:
        try:
            with closing(checked_rows(setup, rows, workers, scheduler)) as results:  # type: ignore[type-var]
                for row in results:
                    tally.add(row)
                    write(row)
                    if not tally.rows % 100:
                        report(tally.rows, None)
                        if cancel is not None and cancel.is_set():
                            break
                else:
                    complete = True
        except KeyboardInterrupt:
            pass
        name = display_name(dataset) if is_file else type(dataset).__name__
        if complete and not tally.rows:
            raise WorkbenchError(
                f"{name if is_file else 'The dataset'} has no rows. Check that it is the right one."
            )
    result = tally.report(name, vocabulary.name, complete=complete)
    result.__dict__["_open_row"] = partial(
        _open_row, dataset, Setup(chosen, assets, spec, thinking, max_length)
    )
    return result


def _open_row(dataset: Any, setup: Setup, line: int) -> Parse | Trace:
    """With the findings that only an audit makes."""
    if isinstance(dataset, Iterator) or (isinstance(dataset, str) and dataset == "-"):
        raise WorkbenchError(
            "A stream can be read only once. Audit a file or a list to open its rows."
        )
    found = next((pair for pair in rows_of(dataset) if pair[0] == line), None)
    if found is None:
        raise WorkbenchError(f"There is no row at line {line}.")
    shape, own = shape_of(found[1]), check_row(setup, *found).findings
    if isinstance(shape, RawOutput):
        record: Parse | Trace = parse(
            [shape.text], setup.format, thinking=setup.thinking, tools=shape.tools
        )
    else:
        record = prepare(
            shape.request,
            setup.assets,
            purpose="inspection",
            template=setup.template,
            adapt=not shape.is_training,
        ).to_trace()
    shown = {finding.code for finding in record.findings if finding.severity != "info"}
    added = {finding.code: finding for finding in own if finding.code not in shown}
    others = [finding for finding in record.findings if finding.code not in added]
    return replace(record, findings=worst_first([*others, *added.values()]))
