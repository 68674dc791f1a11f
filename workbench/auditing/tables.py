"""Per-row results, streamed to CSV or Parquet."""

import codecs
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from workbench.auditing.rows import Checked
from workbench.core.errors import WorkbenchError
from workbench.core.files import PathLike
from workbench.core.write import csv_bytes, replacing

_COLUMNS = {
    "line": "int64",
    "kind": "string",
    "tokens": "int64",
    "trained_tokens": "int64",
    "codes": "string",
    "messages": "string",
}
_BUFFERED_ROWS = 10_000


@contextmanager
def row_writer(path: PathLike | None) -> Iterator[Callable[[Checked], None]]:
    if path is None:
        yield lambda row: None
        return
    suffix = Path(path).suffix.lower()
    if suffix not in (".csv", ".parquet"):
        raise WorkbenchError(f"Per-row results go to a .csv or a .parquet file, not to {path}.")
    rows: list[tuple[Any, ...]] = []
    with replacing(path) as file, ExitStack() as stack:
        flush = _csv(file) if suffix == ".csv" else _parquet(file, stack)

        def write(row: Checked) -> None:
            codes = " ".join(each.code for each in row.findings)
            messages = "\n".join(each.message for each in row.findings)
            rows.append((*row[:4], codes, messages))
            if len(rows) >= _BUFFERED_ROWS:
                flush(rows)
                rows.clear()

        yield write
        flush(rows)


def _csv(file: Any) -> Callable[[list[Any]], Any]:
    file.write(codecs.BOM_UTF8 + csv_bytes([_COLUMNS]))
    return lambda rows: file.write(csv_bytes(rows))


def _parquet(file: Any, stack: ExitStack) -> Callable[[list[Any]], Any]:
    import pyarrow
    import pyarrow.parquet

    schema = pyarrow.schema(list(_COLUMNS.items()))
    writer = stack.enter_context(pyarrow.parquet.ParquetWriter(file, schema))
    return lambda rows: writer.write_table(
        pyarrow.Table.from_pylist([dict(zip(_COLUMNS, row, strict=True)) for row in rows], schema)
    )
