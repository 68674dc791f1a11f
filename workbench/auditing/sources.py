"""Rows from files and iterables, one at a time. JSON stays text here: the workers parse it."""

import gzip
import io
import json
import os
import re
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from workbench.core import files, limits
from workbench.core.errors import WorkbenchError
from workbench.core.json_scanner import Scanner

_BLOCK = 2**20
_ARRAY_OF_ROWS = re.compile(r'\s*\[\s*(\]|\[|null|\{(?!\s*"(role|content|from|value)"\s*:))')
_SPREAD_OVER_LINES = re.compile(r"\s*[\[{][ \t\r]*\n")
_GAP = re.compile(r"[\s,]*")
_SCALAR = re.compile(r"[^,\]\s]*")


class JsonText(NamedTuple):
    text: str


class Unreadable(NamedTuple):
    reason: str


def rows_of(dataset: Any) -> Iterator[tuple[int, Any]]:
    """Each row with its number: the line in JSONL, else the position. Both count from 1."""
    if isinstance(dataset, str | os.PathLike):
        if os.fspath(dataset).lower().removesuffix(".gz").endswith((".csv", ".tsv", ".xlsx")):
            hint = "Save it as JSONL or Parquet, or pass a pandas DataFrame."
            raise WorkbenchError(
                f"{files.display_name(dataset)} is a spreadsheet, which is not read. {hint}"
            )
        return _file_rows(dataset)
    if hasattr(dataset, "columns") and hasattr(
        dataset, "iloc"
    ):  # A DataFrame iterates over its column names.
        import pyarrow

        dataset = (
            row
            for batch in pyarrow.Table.from_pandas(dataset).to_batches(1000)
            for row in batch.to_pylist()
        )
    if isinstance(dataset, dict) or not (
        isinstance(dataset, Iterable) or hasattr(dataset, "__getitem__")
    ):
        raise WorkbenchError(
            "A dataset is a file, or an iterable of rows. Of several splits, choose one."
        )
    return enumerate(dataset, 1)


def _file_rows(path: files.PathLike) -> Iterator[tuple[int, Any]]:
    with ExitStack() as stack:
        try:
            raw: Any = (
                sys.stdin.buffer
                if path == "-"
                else stack.enter_context(Path(path).expanduser().open("rb"))
            )
        except (OSError, ValueError) as error:
            raise files.unreadable(path, error) from error
        number = 0
        try:
            if raw.peek(4).startswith(b"PAR1"):
                rows = _parquet_rows(
                    raw if raw.seekable() else io.BytesIO(raw.read()), files.display_name(path)
                )
            else:
                rows = _text_rows(
                    gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
                )
            for number, row in rows:
                yield number, row
        except (OSError, EOFError, zlib.error, UnicodeError) as error:
            yield (
                number + 1,
                Unreadable(f"The file is cut or damaged from here on ({error}). Copy it again."),
            )


def _parquet_rows(file: Any, name: str) -> Iterator[tuple[int, Any]]:
    import pyarrow
    import pyarrow.parquet

    try:
        batches = pyarrow.parquet.ParquetFile(file).iter_batches(batch_size=1000)
        yield from enumerate((row for batch in batches for row in batch.to_pylist()), 1)
    except pyarrow.ArrowException as error:
        raise WorkbenchError(
            f"{name} is a damaged Parquet file: {error}. Copy it again."
        ) from error


def _text_rows(raw: Any) -> Iterator[tuple[int, Any]]:
    encoding = json.detect_encoding(raw.peek(4)[:4])
    # A bad byte spoils its own row, not the file.
    text = io.TextIOWrapper(
        raw, encoding, errors="surrogateescape" if encoding.startswith("utf-8") else "surrogatepass"
    )
    head = text.read(4096)
    blocks = chain([head], iter(lambda: text.read(_BLOCK), ""))
    try:
        if _ARRAY_OF_ROWS.match(head):
            yield from enumerate(_values(blocks, head.index("[") + 1), 1)
        elif _SPREAD_OVER_LINES.match(head):
            yield from enumerate(_values(blocks, 0), 1)
        else:
            yield from _lines(blocks)
    finally:
        if not raw.closed:
            text.detach()


def _too_long() -> Unreadable:
    return Unreadable(f"It is over the limit of {limits.ROW_CHARS:,} characters. Split it.")


def _lines(blocks: Iterator[str]) -> Iterator[tuple[int, Any]]:
    number, rest, is_too_long = 0, "", False
    for block in chain(blocks, ["\n"]):
        *lines, rest = (rest + block).split("\n")  # Not splitlines(), which also cuts at U+2028.
        for line in lines:
            number += 1
            if is_too_long or line.strip():
                yield number, _too_long() if is_too_long else JsonText(line.removeprefix("\ufeff"))
            is_too_long = False
        if len(rest) > limits.ROW_CHARS:
            rest, is_too_long = "", True


def _values(blocks: Iterator[str], skip: int) -> Iterator[Any]:
    """Values found by their brackets, so that one with broken JSON inside doesn't end the run."""
    scanner, parts, size, is_open = Scanner(), list[str](), 0, skip > 0
    for block in blocks:
        position, skip = skip, 0
        while position < len(block):
            if not size:
                position = _GAP.match(block, position).end()  # type: ignore[union-attr]
                if block[position : position + 1] in ("", "]"):
                    is_open, position = is_open and position == len(block), position + 1
                    continue
            is_scalar = (parts[0] if parts else block[position])[0] not in '{["'
            end = (
                _SCALAR.match(block, position).end() if is_scalar else scanner.scan(block, position)
            )  # type: ignore[union-attr]
            goes_on = end < 0 or (is_scalar and end == len(block))
            end = len(block) if goes_on else end
            size += end - position
            parts += [block[position:end]] if size <= limits.ROW_CHARS or not parts else []
            position = end
            if not goes_on:
                yield JsonText("".join(parts)) if size <= limits.ROW_CHARS else _too_long()
                parts, size = [], 0
    if size or is_open:
        yield Unreadable(
            "The file ends inside this row, or a quote or bracket in it is never closed. Repair it."
        )
