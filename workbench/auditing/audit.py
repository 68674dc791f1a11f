"""`audit`: which rows of a dataset will train wrongly, and why."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import NamedTuple, cast

from workbench.auditing import preparing
from workbench.auditing.columns import (
    checked_columns,
    find_id_column,
    own_names,
    renamed,
    require_columns,
)
from workbench.auditing.duplicates import Duplicates
from workbench.auditing.example import Mode, Packing, Recipe
from workbench.auditing.forms import CsvForm, SourceRow
from workbench.auditing.intake import Intake, TakenRow, readable_columns
from workbench.auditing.notes import reading_notes
from workbench.auditing.repairs import Repairer, chosen_repairs, repairable_columns
from workbench.auditing.report import Audit, Tally, tie_to_dataset
from workbench.auditing.rows import RowChecker, RowResult
from workbench.auditing.signals import StopSignal, deferred_signals
from workbench.auditing.sorting import RowSorter, refuse_overwriting, row_sorter
from workbench.auditing.sources import Dataset, NumberedRow, RowSource
from workbench.auditing.tables import RowWriter, row_writer
from workbench.auditing.trainers import TrainerLike, TrainerRows, is_trainer, refuse_options
from workbench.auditing.workers import Scheduler, check_rows
from workbench.core.errors import WorkbenchError
from workbench.core.files import PathLike
from workbench.core.finding import merge_findings
from workbench.core.progress import ProgressReport, progress_bar
from workbench.core.validation import require_count
from workbench.generation.model_cache import load_assets
from workbench.parsing.formats.load import FormatLike
from workbench.parsing.recorder import Parse
from workbench.protocol.dialects import named_dialect
from workbench.templates.template import Template, TemplateLike
from workbench.tracing.trace import Trace

_ROWS_PER_REPORT = 100
_FIRST_ROWS = 100  # They tell the dataset's columns, and what its rows are.


def audit(
    dataset: Dataset | TrainerLike,
    model: object = None,
    *,
    template: TemplateLike | None = None,
    mode: Mode | None = None,
    max_length: int | None = None,
    packing: bool | Packing | None = None,
    columns: Mapping[str, str] | None = None,
    id_column: str | None = None,
    split: str | None = None,
    subset: str | None = None,
    format: FormatLike | None = None,
    thinking: bool | None = None,
    protocol: str | None = None,
    output: PathLike | None = None,
    keep: PathLike | None = None,
    drop: PathLike | None = None,
    repair: bool | str | Iterable[str] | None = None,
    workers: int | None = None,
    scheduler: Scheduler | None = None,
    progress: Callable[[int, None], object] | None = None,
    cancel: threading.Event | None = None,
    trust_remote_code: bool = False,
) -> Audit:
    """Check every row of a file, a folder, a glob, a Hub dataset or any iterable.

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

    `model` is a Hub id, a folder or a tokenizer: no weights are loaded. `mode` is what the trainer
    computes its loss on: "whole", "completion" or "assistant". Without it, each row's form
    decides. `packing` is True or one of TRL's strategies. `columns` maps our names to the
    dataset's, as in `{"prompt": "query"}`.

    Given a trainer of TRL's or transformers', it checks what the collator yields, and needs no
    `model`. There, `mode="whole"` says that you mean to train the user's turns too, and
    `split="eval"` chooses its evaluation set.

    `keep` gets the clean rows and `drop` the others with their reasons, in their original form.
    `repair` is True, or names "null-padding" or "double-encoded-arguments". `output` is a .csv or
    .parquet file for each row's results. `workers` processes are used, by default one for each
    core. `scheduler` is a Dask client or address, or any `concurrent.futures` executor.

    A bad row is a finding, and the run goes on. Ctrl-C or SIGTERM keeps the report so far, with
    `complete` false, and the files then hold the same rows.
    """
    recipe = Recipe(mode, max_length, "bfd" if packing is True else packing or None)
    columns = checked_columns({} if columns is None else columns)
    repairs = chosen_repairs(repair)
    if workers is not None:
        require_count("workers", workers)
    if protocol is not None:
        named_dialect(protocol)  # Or else every row would be blamed for an unknown one.
    names = own_names(columns, id_column)
    batches = None
    if is_trainer(dataset):
        refuse_options(max_length=max_length, packing=packing, columns=columns, repair=repair)
        refuse_options(keep=keep, drop=drop, id_column=id_column, mode=mode not in (None, "whole"))
        dataset = batches = TrainerRows(dataset, split, subset)
        split = subset = None
    source = RowSource(cast(Dataset, dataset), split=split, subset=subset, own_names=names)
    refuse_overwriting(source.files, {"output": output, "keep": keep, "drop": drop})
    load = load_assets if batches is None else batches.assets
    assets = load(model, trust_remote_code=trust_remote_code)

    def checker_of(chosen_template: Template) -> RowChecker:
        return RowChecker(
            template=chosen_template,
            assets=assets,
            format=preparing.output_format(format, chosen_template),
            thinking=thinking,
            recipe=recipe,
            protocol=protocol,
            expects=preparing.stated_rows(recipe, columns, bool(format) or thinking is not None),
        )

    if batches is None:
        checker = checker_of(preparing.template_of(assets, template))
    else:
        checker = batches.checker(assets, template, checker_of)
    duplicates = Duplicates()
    tally = Tally(max_length)
    with deferred_signals() as stop:
        rows = source.rows(is_lossless=keep is not None or drop is not None)
        first_rows = _first_rows(rows, source.name, stop)
        checker, intake = _fit(checker, first_rows, columns, id_column, repairs)
        with (
            row_writer(output, intake, has_files=len(source.files) > 1) as write,
            _sorter(keep, drop, source, first_rows, intake) as sorter,
            progress_bar("Auditing", progress, "row") as report,
        ):
            unchecked: deque[TakenRow] = deque()
            taken = _taken_in(chain(first_rows, rows) if first_rows else (), intake, unchecked)
            results = check_rows(checker, taken, workers, scheduler, stop)
            is_complete = False
            with suppress(KeyboardInterrupt), closing(results):
                outlets = _Outlets(tally, write, sorter, report)
                is_complete = _collect(
                    duplicates.marked(results), unchecked, intake, outlets, cancel
                )
        result = replace(
            tally.report(
                source.name, assets.vocabulary.name, complete=is_complete and tally.rows > 0
            ),
            mode=recipe.mode,
            packing=recipe.packing,
            id_column=intake.id_column,
            files=[file.name for file in source.files] if len(source.files) > 1 else [],
            sorted=sorter.summary() if sorter else None,
        )
        notes = [*source.notes, *_encoding_notes(first_rows), *reading_notes(result, checker)]
        notes += sorter.notes() if sorter else ()
        result = replace(result, notes=notes)
    if batches is not None:
        result = batches.completed(result)
    tie_to_dataset(result, partial(_open_row, source, intake, checker, duplicates))
    return result


class _Outlets(NamedTuple):
    """Where each row's result goes."""

    tally: Tally
    write: RowWriter
    sorter: RowSorter | None
    report: ProgressReport


def _first_rows(rows: Iterator[SourceRow], name: str, stop: StopSignal) -> list[SourceRow]:
    """The dataset's first rows, or none if a signal comes while they are read."""
    try:
        first_rows = stop.allow(lambda: list(islice(rows, _FIRST_ROWS)))
    except KeyboardInterrupt:
        return []
    if not first_rows:
        raise WorkbenchError(f"{name} has no rows. Check that it is the right one.")
    return first_rows


def _fit(
    checker: RowChecker,
    first_rows: list[SourceRow],
    columns: Mapping[str, str],
    id_column: str | None,
    repairs: frozenset[str],
) -> tuple[RowChecker, Intake]:
    """The checker and the intake for a dataset that begins with these rows."""
    samples = list(readable_columns(first_rows))
    require_columns(columns, id_column, samples)
    id_column = id_column or find_id_column(samples)
    samples = [renamed(sample, columns) for sample in samples]
    checker = preparing.with_trainers_template(checker, samples)
    if checker.expects is None:
        checker = replace(checker, expects=preparing.apparent_rows(samples, checker))
    preparing.require_template(checker, samples)
    checker = replace(checker, needs_answers=preparing.needs_answers(checker.recipe, samples))
    repairer = None
    if repairs:
        repairer = Repairer(repairs, columns, preparing.wants_objects(checker))
    return checker, Intake(columns, id_column, repairer)


def _sorter(
    keep: PathLike | None,
    drop: PathLike | None,
    source: RowSource,
    first_rows: list[SourceRow],
    intake: Intake,
) -> AbstractContextManager[RowSorter | None]:
    if not first_rows or (keep is None and drop is None):
        return nullcontext()
    first = first_rows[0]
    forms = dict(source.forms()) | {first.file or source.name: first.form}
    return row_sorter(
        keep, drop, forms, repairable_columns(intake.columns) if intake.repairer else ()
    )


def _taken_in(
    rows: Iterable[SourceRow], intake: Intake, unchecked: deque[TakenRow]
) -> Iterator[NumberedRow]:
    """Each row as it is to be checked. All that is known of it waits in `unchecked` meanwhile."""
    for row in rows:
        taken = intake.take(row)
        unchecked.append(taken)
        yield row.line, taken.checked


def _collect(
    results: Iterator[RowResult],
    unchecked: deque[TakenRow],
    intake: Intake,
    outlets: _Outlets,
    cancel: threading.Event | None,
) -> bool:
    """Count and write each row's result, and return whether the last row was reached."""
    tally = outlets.tally
    for result in results:
        row = unchecked.popleft()
        tally.add(result)
        if result.findings or row.repairs:
            tally.add_origin(row, intake)
        outlets.write(result, row)
        if outlets.sorter is not None:
            outlets.sorter.add(row, result.findings)
        if tally.rows % _ROWS_PER_REPORT == 0:
            outlets.report(tally.rows, None)
            if cancel is not None and cancel.is_set():
                return False
    return True


def _encoding_notes(first_rows: list[SourceRow]) -> list[str]:
    if any(isinstance(row.form, CsvForm) and row.form.is_ansi for row in first_rows):
        return ["The file is not UTF-8, and was read as Windows-1252. Trainers expect UTF-8."]
    return []


def _open_row(
    source: RowSource,
    intake: Intake,
    checker: RowChecker,
    duplicates: Duplicates,
    line: int,
    side: str | None,
) -> Parse | Trace:
    """Read the dataset again up to a row, and trace that row."""
    if source.is_stream:
        raise WorkbenchError(
            "A stream can be read only once. Audit a file or a list to open its rows."
        )
    for row in source.rows():
        if row.line == line:
            opened = checker.trace(intake.take(row).checked, side)
            findings = merge_findings(opened.findings, duplicates.findings_of(line))
            return replace(opened, findings=findings)
    raise WorkbenchError(f"There is no row at line {line}.")
