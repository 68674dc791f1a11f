"""Writing files so that a crash loses nothing, and tables so that a spreadsheet runs nothing."""

import codecs
import csv
import io
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from workbench.core.errors import WorkbenchError
from workbench.core.files import PathLike, require_whole_characters

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def write_atomically(path: PathLike, content: str | bytes) -> None:
    """Write a whole file. Text is written as UTF-8."""
    if isinstance(content, str):
        require_whole_characters(content, f"The text for {os.fspath(path)}")
        content = content.encode()
    with replacing(path) as file:
        file.write(content)


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole.

    Readers, and a crash, see the old file or the new one.
    """
    target = Path(path).expanduser()
    try:
        if target.exists() and not target.is_file():  # A device or a pipe must not be replaced.
            with target.open("wb") as file:
                yield file
        else:
            with _draft_of(target.resolve()) as file:
                yield file
    except OSError as error:
        message = f"Cannot write {os.fspath(path)}: {error.strerror}. Check the path."
        raise WorkbenchError(message) from error


@contextmanager
def _draft_of(target: Path) -> Iterator[BinaryIO]:
    draft = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with draft.open("xb") as file:
            if target.exists():
                draft.chmod(target.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def write_csv(path: PathLike, rows: Iterable[Iterable[object]]) -> None:
    """Write a table, with the BOM without which Excel misreads UTF-8."""
    write_atomically(path, codecs.BOM_UTF8 + csv_bytes(rows))


def csv_bytes(rows: Iterable[Iterable[object]]) -> bytes:
    """Rows as CSV. Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    for row in rows:
        writer.writerow(map(_as_inert, row))
    return buffer.getvalue().encode(errors="backslashreplace")


def _as_inert(cell: object) -> object:
    if isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS):
        return f"'{cell}"
    return cell
