"""Each row's results, streamed to a CSV or Parquet file."""

import codecs
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from workbench.auditing.rows import RowResult
from workbench.core.errors import WorkbenchError
from workbench.core.files import PathLike
from workbench.core.write import csv_bytes, replacing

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
def row_writer(path: PathLike | None) -> Iterator[Callable[[RowResult], None]]:
    """A function that adds a row to the table at `path`. Without a path, it does nothing."""
    if path is None:
        yield lambda row: None
        return
    writers = {".csv": _csv_writer, ".parquet": _parquet_writer}
    suffix = Path(path).suffix.lower()
    if suffix not in writers:
        raise WorkbenchError(f"Per-row results go to a .csv or a .parquet file, not to {path}.")

    batch: list[_Cells] = []
    with replacing(path) as file, writers[suffix](file) as write_batch:

        def write(row: RowResult) -> None:
            batch.append(_cells(row))
            if len(batch) >= _BUFFERED_ROWS:
                write_batch(batch)
                batch.clear()

        yield write
        write_batch(batch)


def _cells(row: RowResult) -> _Cells:
    distinct_codes = dict.fromkeys(finding.code for finding in row.findings)
    messages = "\n".join(finding.message for finding in row.findings)
    return row.line, row.kind, row.tokens, row.trained_tokens, " ".join(distinct_codes), messages


@contextmanager
def _csv_writer(file: BinaryIO) -> Iterator[_BatchWriter]:
    file.write(codecs.BOM_UTF8 + csv_bytes([_COLUMN_TYPES]))
    yield lambda batch: file.write(csv_bytes(batch))


@contextmanager
def _parquet_writer(file: BinaryIO) -> Iterator[_BatchWriter]:
    import pyarrow
    import pyarrow.parquet

    schema = pyarrow.schema(list(_COLUMN_TYPES.items()))
    with pyarrow.parquet.ParquetWriter(file, schema) as writer:

        def write_batch(batch: list[_Cells]) -> None:
            rows = [dict(zip(_COLUMN_TYPES, cells, strict=True)) for cells in batch]
            writer.write_table(pyarrow.Table.from_pylist(rows, schema))

        yield write_batch
