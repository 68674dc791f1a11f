"""Rows from CSV and TSV as spreadsheets save them: with any delimiter, and perhaps a title."""

import ast
import csv
import json
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice

from workbench.auditing.columns import KNOWN_NAMES
from workbench.auditing.forms import CsvForm, CsvRecord, SourceRow
from workbench.auditing.json_rows import Unreadable, too_long
from workbench.core import limits
from workbench.core.errors import WorkbenchError
from workbench.core.text import count
from workbench.core.values import Json

ANSI = "cp1252"

_DELIMITERS = ",;\t|"
_HEAD_LINES = 30
_DECLARED_DELIMITER = re.compile(r'"?sep=(.)"?\s*\Z')  # Excel reads this line.
_BAD_BYTE = re.compile("[\ud800-\udfff]")
_WHOLE_NON_ASCII = re.compile("[\x80-\ud7ff\ue000-\U0010ffff]")
_STRUCTURED_NAMES = frozenset(
    ("messages", "conversations", "tools", "history", "chat_template_kwargs", "input_ids", "labels")
)
_LIST_OF_OBJECTS = re.compile(r"""\s*\[\s*\{\s*["']""")


def looks_like_table(first_line: str, own_names: Collection[str]) -> bool:
    """Whether a line is a header that names a column which an audit reads."""
    if _DECLARED_DELIMITER.match(first_line):
        return True
    cells = [cell.strip('"') for cell in re.split(f"[{_DELIMITERS}]", first_line.strip())]
    return _count_known(cells, own_names) > 0


def csv_rows(
    lines: Iterator[str], encoding: str, name: str, own_names: Collection[str]
) -> Iterator[SourceRow]:
    """The rows below the header, counted from 1. An empty one is counted, but is no row.

    `lines` keep their ends. `own_names` are the columns that the user has named.
    """
    csv.field_size_limit(max(csv.field_size_limit(), limits.ROW_CHARS))
    head = list(islice(lines, _HEAD_LINES))
    delimiter, skipped = _find_header(head, own_names)
    records = _records(chain(head, lines), delimiter, _is_spaced(head, delimiter, skipped))
    above = list(islice(records, skipped + 1))
    if not above:
        return
    header_text, header = above[-1]
    if header is None:
        raise WorkbenchError(f"A quote in the header of {name} is never closed. Repair it.")
    form = CsvForm(
        names=_names([_as_ansi(cell) for cell in header], own_names, name),
        delimiter=delimiter,
        encoding=encoding,
        head=_without_end("".join(text for text, _ in above)),
        newline=header_text[len(_without_end(header_text)) :] or "\n",
    )
    is_utf8 = encoding != "utf-8"  # A byte order mark leaves no doubt.
    for line, (text, cells) in enumerate(records, 1):
        if cells is not None and not "".join(cells).strip():
            continue
        if not text.isascii() and not is_utf8:
            form.is_ansi = form.is_ansi or bool(_BAD_BYTE.search(text))
            is_utf8 = not form.is_ansi and bool(_WHOLE_NON_ASCII.search(text))
        value = _value(text, cells, form)
        if isinstance(value, Unreadable):
            cells = None
        yield SourceRow(line, value, form, CsvRecord(_without_end(text), cells))


def _records(
    lines: Iterable[str], delimiter: str, is_spaced: bool = False
) -> Iterator[tuple[str, list[str] | None]]:
    """Each record's text, with its cells unless its quotes are broken."""
    taken: list[str] = []

    def taking() -> Iterator[str]:
        for line in lines:
            taken.append(line)
            yield line

    reader = csv.reader(taking(), delimiter=delimiter, skipinitialspace=is_spaced, strict=True)
    while True:
        cells: list[str] | None = None
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error:
            if delimiter == "\t" and len(taken) == 1:  # Some programs quote nothing in TSV.
                cells = _without_end(taken[0]).split("\t")
        yield "".join(taken), cells
        taken.clear()


def _without_end(text: str) -> str:
    return text.removesuffix("\n").removesuffix("\r")


def _find_header(head: list[str], own_names: Collection[str]) -> tuple[str, int]:
    """The delimiter, and the number of records above the header."""
    declared = _DECLARED_DELIMITER.match(head[0]) if head else None
    best = (-1, 0, 0, 0)
    found = (",", 0)
    for delimiter in declared[1] if declared else _DELIMITERS:
        is_below_title = False
        records = [cells or [] for _, cells in _records(head, delimiter)]
        for position, cells in enumerate(records):
            filled = [cell for cell in cells if cell.strip()]
            if not filled or (declared and position == 0):
                continue
            known = _count_known(filled, own_names)
            # A header of one column shows no delimiter, but a wrong one would cut the rows.
            fitting = sum(len(record) == len(cells) for record in records)
            rank = (known, -position, len(filled), fitting)
            # Further down, one cell that reads "text" is likelier to be data than a header.
            if rank > best and (known > 1 or not is_below_title):
                best = rank
                found = (delimiter, position)
            is_below_title = is_below_title or len(filled) > 1 or known > 0
    return found


def _is_spaced(head: list[str], delimiter: str, skipped: int) -> bool:
    """Whether the header has a space after each delimiter, as a table that was typed may."""
    _, header = next(islice(_records(head, delimiter), skipped, None), ("", None))
    later = (header or [])[1:]
    return bool(later) and all(cell.startswith(" ") for cell in later)


def _count_known(cells: Iterable[str], own_names: Collection[str]) -> int:
    names = {_name(_as_ansi(cell), own_names) for cell in cells}
    return sum(name in KNOWN_NAMES or name in own_names for name in names)


def _name(cell: str, own_names: Collection[str]) -> str:
    name = cell.strip()
    if name not in own_names and name.lower() in KNOWN_NAMES:
        return name.lower()
    return name


def _names(header: list[str], own_names: Collection[str], file_name: str) -> list[str]:
    """A name for each column, no two of them alike."""
    names: list[str] = []
    for position, cell in enumerate(header, 1):
        name = _name(cell, own_names)
        if name in names and (name in KNOWN_NAMES or name in own_names):
            raise WorkbenchError(f"{file_name} has two columns named {name!r}. Rename one.")
        if not name or name in names:
            name = f"{name or 'column'} {position}"
        names.append(name)
    return names


def _as_ansi(text: str) -> str:
    """Text whose bytes are no UTF-8, read as Windows' encoding."""
    if not _BAD_BYTE.search(text):
        return text
    return text.encode(errors="surrogateescape").decode(ANSI, errors="surrogateescape")


def _value(text: str, cells: list[str] | None, form: CsvForm) -> Json | Unreadable:
    raw = _without_end(text)
    if len(text) > limits.ROW_CHARS:
        return too_long(raw)
    if cells is None:
        reason = "A quote in this row is never closed, or is not doubled. Repair it."
        if later_lines := raw.count("\n"):
            reason += f" It takes in {count(later_lines, 'more line')}, where other rows may be."
        return Unreadable(reason, raw)
    if "".join(cells[len(form.names) :]).strip():
        reason = (
            f"The row has {len(cells)} cells, and the header {len(form.names)}. "
            f"Put quotes around a cell that holds {form.delimiter!r}."
        )
        return Unreadable(reason, raw)
    if form.is_ansi:
        cells = list(map(_as_ansi, cells))
    if not text.isascii() and any(map(_BAD_BYTE.search, cells)):
        return Unreadable("The row holds bytes that are not UTF-8. Save it as UTF-8.", raw)
    return {name: _cell(name, cell) for name, cell in zip(form.names, cells, strict=False)}


def _cell(name: str, text: str) -> object:
    """A cell's text, or the messages or other list that it holds as JSON or as Python prints it."""
    if name in _STRUCTURED_NAMES:
        if not text.strip():
            return None
        value = _structure(text)
        return value if isinstance(value, list | dict) else text
    if _LIST_OF_OBJECTS.match(text):
        value = _structure(text)
        if isinstance(value, list) and all(map(_is_message, value)):
            return value
    return text


def _structure(text: str) -> object:
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return json.loads(json.dumps(ast.literal_eval(text.strip())))
    return None


def _is_message(value: object) -> bool:
    return isinstance(value, dict) and ("role" in value or {"from", "value"} <= value.keys())
