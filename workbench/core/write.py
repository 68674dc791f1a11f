"""Writing files so that a crash loses nothing, and tables so that a spreadsheet runs nothing."""

import codecs
import csv
import io
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from workbench.core.errors import WorkbenchError
from workbench.core.files import PathLike, require_whole_characters

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def write_atomically(path: PathLike, content: str | bytes) -> None:
    try:
        data = content.encode() if isinstance(content, str) else content
    except UnicodeEncodeError as error:
        require_whole_characters(error.object, f"The text for {os.fspath(path)}")
        raise
    with replacing(path) as file:
        file.write(data)


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole. Readers, and a crash, see the old file or the new."""
    target = Path(path).expanduser()
    try:
        if target.exists() and not target.is_file():  # A device or a pipe must not be replaced.
            with target.open("wb") as file:
                yield file
            return
        target = target.resolve()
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
    except OSError as error:
        raise WorkbenchError(
            f"Cannot write {os.fspath(path)}: {error.strerror}. Check the path."
        ) from error


def write_csv(path: PathLike, rows: Iterable[Iterable[Any]]) -> None:
    """With a BOM, without which Excel misreads UTF-8."""
    write_atomically(path, codecs.BOM_UTF8 + csv_bytes(rows))


def csv_bytes(rows: Iterable[Iterable[Any]]) -> bytes:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    buffer = io.StringIO()
    csv.writer(buffer).writerows(
        [
            f"'{cell}"
            if isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS)
            else cell
            for cell in row
        ]
        for row in rows
    )
    return buffer.getvalue().encode(errors="backslashreplace")
