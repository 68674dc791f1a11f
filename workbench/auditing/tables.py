"""Each row's results, streamed to a CSV or Parquet file."""

import codecs
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from workbench.auditing.intake import Intake, TakenRow
from workbench.auditing.rows import RowResult
from workbench.core.errors import WorkbenchError
from workbench.core.files import PathLike
from workbench.core.write import csv_bytes, replacing

RowWriter = Callable[[RowResult, TakenRow], None]

_Cells = tuple[object, ...]
_BatchWriter = Callable[[list[_Cells]], object]

_COLUMN_TYPES = {
    "line": "int64",
    "kind": "string",
    "tokens": "int64",
    "trained_tokens": "int64",
    "codes": "string",
    "messages": "string",
}
_BUFFERED_ROWS = 10_000


@contextmanager
def row_writer(path: PathLike | None, intake: Intake, *, has_files: bool) -> Iterator[RowWriter]:
    """A function that adds a row to the table at `path`. Without a path, it does nothing.

    The table has columns for ids, for files and for repairs only where there are any.
    """
    if path is None:
        yield lambda result, row: None
        return
    writers = {".csv": _csv_writer, ".parquet": _parquet_writer}
    suffix = Path(path).suffix.lower()
    if suffix not in writers:
        raise WorkbenchError(f"Per-row results go to a .csv or a .parquet file, not to {path}.")

    further = _further_columns(intake, has_files)
    types = _COLUMN_TYPES | {name: kind for name, (kind, _) in further.items()}
    batch: list[_Cells] = []
    with replacing(path) as file, writers[suffix](file, types) as write_batch:

        def write(result: RowResult, row: TakenRow) -> None:
            batch.append((*_cells(result), *(cell_of(row) for _, cell_of in further.values())))
            if len(batch) >= _BUFFERED_ROWS:
                write_batch(batch)
                batch.clear()

        yield write
        write_batch(batch)


def _further_columns(
    intake: Intake, has_files: bool
) -> dict[str, tuple[str, Callable[[TakenRow], object]]]:
    """The type of each, and what gives its cell."""

    def id_text(row: TakenRow) -> str | None:
        row_id = intake.id_of(row.source)
        return None if row_id is None else str(row_id)

    columns: dict[str, tuple[str, Callable[[TakenRow], object]]] = {}
    if intake.id_column is not None:
        columns["id"] = ("string", id_text)
    if has_files:
        columns["file"] = ("string", lambda row: row.source.file)
        columns["file_line"] = ("int64", lambda row: row.source.file_line)
    if intake.repairer is not None:
        columns["repairs"] = ("string", lambda row: "\n".join(one.message for one in row.repairs))
    return columns


def _cells(row: RowResult) -> _Cells:
    distinct_codes = dict.fromkeys(finding.code for finding in row.findings)
    messages = "\n".join(finding.message for finding in row.findings)
    return row.line, row.kind, row.tokens, row.trained_tokens, " ".join(distinct_codes), messages


@contextmanager
def _csv_writer(file: BinaryIO, types: dict[str, str]) -> Iterator[_BatchWriter]:
    file.write(codecs.BOM_UTF8 + csv_bytes([types]))
    yield lambda batch: file.write(csv_bytes(batch))


@contextmanager
def _parquet_writer(file: BinaryIO, types: dict[str, str]) -> Iterator[_BatchWriter]:
    import pyarrow
    import pyarrow.parquet

    schema = pyarrow.schema(list(types.items()))
    with pyarrow.parquet.ParquetWriter(file, schema) as writer:

        def write_batch(batch: list[_Cells]) -> None:
            rows = [dict(zip(types, cells, strict=True)) for cells in batch]
            writer.write_table(pyarrow.Table.from_pylist(rows, schema))

        yield write_batch
