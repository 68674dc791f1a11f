"""The rows of one file, whose first bytes tell its format."""

import gzip
import io
import json
import sys
import zlib
from collections.abc import Collection, Generator, Iterator
from contextlib import AbstractContextManager, nullcontext
from itertools import chain
from pathlib import Path
from typing import Any, cast

from workbench.auditing.csv_rows import csv_rows, looks_like_table
from workbench.auditing.forms import JsonForm, SourceRow, error_handler
from workbench.auditing.json_rows import HEAD_CHARS, Unreadable, json_layout, json_rows
from workbench.auditing.locations import DataFile
from workbench.core import files
from workbench.core.errors import WorkbenchError

_BLOCK_CHARS = 2**20
_ARROW_MAGICS = (b"PAR1", b"ARRO", b"\xff\xff\xff\xff")
_WORKBOOK_MAGICS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_GZIP_MAGIC = b"\x1f\x8b"
_TABLE_SUFFIXES = (".csv", ".tsv", ".tab")


def file_rows(
    source: DataFile, own_names: Collection[str], *, is_lossless: bool
) -> Generator[SourceRow, None, None]:
    """A file's rows. If it is damaged part of the way in, the last row says so.

    `own_names` are the columns that the user has named. With `is_lossless`, even a row that is
    too long to check keeps its text.
    """
    with _open(source.path) as file:
        magic = file.peek(4)[:4]
        if magic.startswith(_ARROW_MAGICS):
            from workbench.auditing import arrow_rows

            yield from arrow_rows.file_rows(file, magic, source.name)
            return
        if magic.startswith(_WORKBOOK_MAGICS):
            raise WorkbenchError(
                f"{source.name} is a spreadsheet's workbook or an archive, which is not read. "
                "Save the sheet as CSV, or unpack it."
            )
        stream = _UpToDamage(gzip.GzipFile(fileobj=file) if magic[:2] == _GZIP_MAGIC else file)
        row = SourceRow(0, None, JsonForm())
        try:
            for row in _text_rows(io.BufferedReader(stream), source.name, own_names, is_lossless):
                yield row
        except UnicodeError as error:
            stream.damage = stream.damage or error
        if stream.damage is not None:
            reason = f"The file is cut or damaged from here on ({stream.damage}). Copy it again."
            yield SourceRow(row.line + 1, Unreadable(reason), row.form)


def _open(path: files.PathLike) -> AbstractContextManager[io.BufferedReader]:
    if path == "-":
        return nullcontext(cast(io.BufferedReader, sys.stdin.buffer))  # Its stub lacks `peek`.
    try:
        return Path(path).expanduser().open("rb")
    except (OSError, ValueError, RuntimeError) as error:
        raise files.unreadable(path, error) from error


class _UpToDamage(io.RawIOBase):
    """A stream that ends where its file is damaged, so that all before that is still read."""

    def __init__(self, file: io.BufferedReader | gzip.GzipFile) -> None:
        self._file = file
        self.damage: Exception | None = None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any, /) -> int:
        view = memoryview(buffer)
        if self.damage is not None:
            return 0
        try:
            data = self._file.read1(len(view))
        except (OSError, EOFError, zlib.error) as error:
            self.damage = error
            return 0
        view[: len(data)] = data
        return len(data)


def _text_rows(
    file: io.BufferedReader, name: str, own_names: Collection[str], is_lossless: bool
) -> Iterator[SourceRow]:
    start = file.peek(HEAD_CHARS)[:HEAD_CHARS]
    encoding = json.detect_encoding(start[:4])
    errors = error_handler(encoding)
    if _is_table(start.decode(encoding, errors="ignore"), name, own_names):
        lines = io.TextIOWrapper(file, encoding, errors, newline="")
        yield from csv_rows(lines, encoding, name, own_names)
        return
    text = io.TextIOWrapper(file, encoding, errors)
    head = text.read(HEAD_CHARS)
    form = JsonForm(json_layout(head), encoding)
    blocks = chain([head], iter(lambda: text.read(_BLOCK_CHARS), ""))
    for line, value in json_rows(blocks, form.layout, is_lossless=is_lossless):
        if text.newlines == "\r\n":
            form.newline = "\r\n"
        yield SourceRow(line, value, form)


def _is_table(start: str, name: str, own_names: Collection[str]) -> bool:
    lines = start.strip().splitlines()
    if not lines or lines[0].startswith(("{", "[{")):
        return False
    if name.lower().removesuffix(".gz").endswith(_TABLE_SUFFIXES):
        return True
    return not lines[0].startswith("[") and looks_like_table(lines[0], own_names)
