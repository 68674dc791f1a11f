"""Rows from files and iterables, one at a time."""

import gzip
import io
import json
import os
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Protocol, cast, runtime_checkable

from workbench.auditing.json_rows import Unreadable, json_rows
from workbench.core import files
from workbench.core.errors import WorkbenchError

_SPREADSHEET_SUFFIXES = (".csv", ".tsv", ".xlsx")
_PARQUET_MAGIC = b"PAR1"
_GZIP_MAGIC = b"\x1f\x8b"
_ARROW_BATCH_ROWS = 1000


@runtime_checkable
class Indexed(Protocol):
    """Rows that can only be asked for by their position, as those of torch's datasets."""

    def __getitem__(self, index: int, /) -> object: ...


Dataset = files.PathLike | Iterable[object] | Indexed
NumberedRow = tuple[int, object]


def numbered_rows(dataset: Dataset) -> Iterator[NumberedRow]:
    """Each row with its number: the line in JSONL, else the position. Both count from 1."""
    if isinstance(dataset, str | os.PathLike):
        _refuse_spreadsheet(dataset)
        return _file_rows(dataset)
    if hasattr(dataset, "columns") and hasattr(dataset, "iloc"):
        return enumerate(_dataframe_rows(dataset), 1)
    if isinstance(dataset, dict) or not isinstance(dataset, Iterable | Indexed):
        raise WorkbenchError(
            "A dataset is a file, or an iterable of rows. Of several splits, choose one."
        )
    return enumerate(iter(dataset), 1)


def _refuse_spreadsheet(path: files.PathLike) -> None:
    if os.fspath(path).lower().removesuffix(".gz").endswith(_SPREADSHEET_SUFFIXES):
        raise WorkbenchError(
            f"{files.display_name(path)} is a spreadsheet, which is not read. "
            "Save it as JSONL or Parquet, or pass a pandas DataFrame."
        )


def _dataframe_rows(frame: object) -> Iterator[object]:
    """The rows of a pandas DataFrame, which itself iterates over its column names."""
    import pyarrow

    for batch in pyarrow.Table.from_pandas(frame).to_batches(_ARROW_BATCH_ROWS):
        yield from batch.to_pylist()


def _file_rows(path: files.PathLike) -> Iterator[NumberedRow]:
    """A file's rows. If it is damaged part of the way in, the last row says so."""
    with _open(path) as file:
        number = 0
        try:
            for number, row in _rows_by_content(file, files.display_name(path)):
                yield number, row
        except (OSError, EOFError, zlib.error, UnicodeError) as error:
            reason = f"The file is cut or damaged from here on ({error}). Copy it again."
            yield number + 1, Unreadable(reason)


def _open(path: files.PathLike) -> AbstractContextManager[io.BufferedReader]:
    if path == "-":
        return nullcontext(cast(io.BufferedReader, sys.stdin.buffer))  # Its stub lacks `peek`.
    try:
        return Path(path).expanduser().open("rb")
    except (OSError, ValueError) as error:
        raise files.unreadable(path, error) from error


def _rows_by_content(file: io.BufferedReader, name: str) -> Iterator[NumberedRow]:
    """The rows of Parquet, or of plain or gzipped text. Its first bytes say which it is."""
    head = file.peek(len(_PARQUET_MAGIC))
    if head.startswith(_PARQUET_MAGIC):
        return enumerate(_parquet_rows(file, name), 1)
    if head.startswith(_GZIP_MAGIC):
        return _text_rows(gzip.GzipFile(fileobj=file))
    return _text_rows(file)


def _parquet_rows(file: io.BufferedIOBase, name: str) -> Iterator[object]:
    import pyarrow
    import pyarrow.parquet

    if not file.seekable():  # Parquet's index is at its end.
        file = io.BytesIO(file.read())
    try:
        for batch in pyarrow.parquet.ParquetFile(file).iter_batches(_ARROW_BATCH_ROWS):
            yield from batch.to_pylist()
    except pyarrow.ArrowException as error:
        message = f"{name} is a damaged Parquet file: {error}. Copy it again."
        raise WorkbenchError(message) from error


def _text_rows(file: io.BufferedReader | gzip.GzipFile) -> Iterator[NumberedRow]:
    encoding = json.detect_encoding(file.peek(4)[:4])
    # A bad byte becomes a surrogate, which spoils its own row and not the whole file.
    errors = "surrogateescape" if encoding.startswith("utf-8") else "surrogatepass"
    text = io.TextIOWrapper(file, encoding, errors=errors)
    try:
        yield from json_rows(text)
    finally:
        if not file.closed:
            text.detach()  # Or it would close the file, which may be standard input.
