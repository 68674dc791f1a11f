"""Files that hold rows in the form in which they were read: JSON, CSV or Parquet."""

import base64
import codecs
import csv
import gzip
import io
import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import date, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import IO, NamedTuple, Protocol
from uuid import UUID

from workbench.auditing.csv_rows import ANSI
from workbench.auditing.forms import ArrowForm, CsvForm, CsvRecord, Form, JsonForm, error_handler
from workbench.auditing.intake import TakenRow
from workbench.auditing.json_rows import JsonText, Unreadable, json_layout
from workbench.core.errors import WorkbenchError
from workbench.core.files import PathLike
from workbench.core.write import replacing

_FORMS_BY_SUFFIX = {".csv": CsvForm, ".tsv": CsvForm, ".parquet": ArrowForm}
_LINES_SUFFIXES = (".jsonl", ".ndjson")


class Reasons(NamedTuple):
    """What is added to a dropped row, in columns of these names."""

    audit_line: int
    audit_reasons: list[str]


RAW_COLUMN = "audit_raw"
"""The column for the text of a dropped row that has no columns to which reasons can be added."""


class RowFile(Protocol):
    """A file that is being written. A row with `reasons` is written without its repairs."""

    def add(self, row: TakenRow, reasons: Reasons | None) -> None: ...

    def close(self) -> None: ...


def form_for(path: PathLike, forms: Mapping[str, Form | None]) -> Form:
    """The form in which to write rows from files of these forms: theirs, or JSON if so named."""
    suffix = Path(Path(path).name.lower().removesuffix(".gz")).suffix
    (first_name, first), *others = forms.items()
    wanted = _FORMS_BY_SUFFIX.get(suffix)
    if suffix in (".json", *_LINES_SUFFIXES) or (wanted is None and _is_json(first)):
        is_own = isinstance(first, JsonForm) and all(_is_like(first, form) for _, form in others)
        if not isinstance(first, JsonForm) or not is_own:
            return JsonForm()
        return JsonForm() if suffix in _LINES_SUFFIXES and first.layout != "lines" else first
    if first is None or (wanted is not None and not isinstance(first, wanted)):
        raise WorkbenchError(
            f"Rows are written in their own format or as JSON, so those of {first_name} can't go "
            f"to {path}. End its name in {own_suffix({first_name: first})}."
        )
    for name, form in others:
        if form != first:
            raise WorkbenchError(
                f"{first_name} and {name} differ in their format or columns, so one table can't "
                f"hold both. End the name of {path} in .jsonl."
            )
    return first


def own_suffix(forms: Mapping[str, Form | None]) -> str:
    """The suffix of a file that can hold rows of all these forms: theirs, or else JSONL's."""
    first = next(iter(forms.values()), None)
    if any(form != first for form in forms.values()):
        return ".jsonl"
    if isinstance(first, CsvForm):
        return ".tsv" if first.delimiter == "\t" else ".csv"
    if isinstance(first, ArrowForm):
        return ".parquet"
    return ".jsonl" if first is None or first.layout == "lines" else ".json"


def free_name(name: str, taken: Collection[str]) -> str:
    """A name for a column of ours that replaces none of the user's."""
    while name in taken:
        name += "_"
    return name


@contextmanager
def row_file(
    path: PathLike, form: Form, *, has_reasons: bool, json_columns: Collection[str] = ()
) -> Iterator[RowFile]:
    """A file that takes the place of `path` once it is whole. A name in .gz compresses text.

    Parquet stores the `json_columns` as JSON, so that their objects need not share their keys.
    """
    with ExitStack() as stack:
        file: IO[bytes] | gzip.GzipFile = stack.enter_context(replacing(path))
        if Path(path).suffix.lower() == ".gz" and not isinstance(form, ArrowForm):
            file = stack.enter_context(gzip.GzipFile("", "wb", 6, file, mtime=0))
        opened: RowFile
        if isinstance(form, ArrowForm):
            from workbench.auditing.parquet_file import ParquetRows

            opened = ParquetRows(file, form, has_reasons, json_columns)
        elif isinstance(form, CsvForm):
            opened = _CsvRows(_TextFile(file, form.encoding), form, has_reasons)
        else:
            opened = _JsonRows(_TextFile(file, form.encoding), form)
        yield stack.enter_context(closing(opened))


def json_text(value: object) -> str:
    """A value as JSON. Half of a character is escaped, and a date or bytes become text."""
    try:
        text = json.dumps(value, ensure_ascii=False, default=_as_json)
    except (TypeError, ValueError, RecursionError) as error:
        raise WorkbenchError(f"A row can't be written as JSON: {error}.") from error
    return text.encode(errors="backslashreplace").decode()


def _as_json(value: object) -> object:
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, Decimal | UUID | timedelta):
        return str(value)
    raise TypeError(f"it holds a {type(value).__name__}")


def _is_json(form: Form | None) -> bool:
    return form is None or isinstance(form, JsonForm)


def _is_like(first: JsonForm, other: Form | None) -> bool:
    return isinstance(other, JsonForm) and other.layout == first.layout


class _TextFile:
    """Text in an encoding, in which a byte that could not be read is written back as it was."""

    def __init__(self, file: IO[bytes] | gzip.GzipFile, encoding: str) -> None:
        self._file = file
        self._encoder = codecs.getincrementalencoder(encoding)(error_handler(encoding))

    def write(self, text: str) -> None:
        self._file.write(self._encoder.encode(text))


class _JsonRows:
    def __init__(self, file: _TextFile, form: JsonForm) -> None:
        self._file = file
        self._form = form
        self._is_empty = True

    def add(self, row: TakenRow, reasons: Reasons | None) -> None:
        if reasons is None and row.repairs:
            text = json_text(row.repaired)
        else:
            text = _original_text(row.source.value)
        if reasons is not None:
            text = _with_reasons(text, reasons, row.source.value)
        if self._form.layout == "array":
            self._write(("[\n" if self._is_empty else ",\n") + text)
        elif self._form.layout == "series" and self._is_empty and json_layout(text) != "series":
            self._write(f"{text[0]}\n{text[1:]}\n")  # A break after its bracket marks a series.
        else:
            self._write(text + "\n")
        self._is_empty = False

    def close(self) -> None:
        if self._form.layout == "array":
            self._write("[]\n" if self._is_empty else "\n]\n")

    def _write(self, text: str) -> None:
        if self._form.layout == "lines" and "\n" in text[:-1]:  # It comes from indented JSON.
            text = " ".join(line.strip(" \t") for line in text[:-1].split("\n")) + "\n"
        self._file.write(text.replace("\n", self._form.newline))


def _original_text(value: object) -> str:
    return value.text if isinstance(value, JsonText | Unreadable) else json_text(value)


def _with_reasons(text: str, reasons: Reasons, value: object) -> str:
    """A row's text with the reasons as its last keys. Any but an object's goes into a string."""
    columns = None
    if not isinstance(value, Unreadable):
        with suppress(ValueError, RecursionError):
            columns = json.loads(text.encode())  # Encoding it refuses a bad byte.
    if not isinstance(columns, dict):
        return json_text({RAW_COLUMN: text, **reasons._asdict()})
    added = {free_name(name, columns): value for name, value in reasons._asdict().items()}
    opened = text.rstrip().removesuffix("}").rstrip()
    return opened + (", " if columns else "") + json_text(added).removeprefix("{")


class _CsvRows:
    def __init__(self, file: _TextFile, form: CsvForm, has_reasons: bool) -> None:
        self._file = file
        self._form = form
        head = form.head
        if has_reasons:
            added = [free_name(name, form.names) for name in (*Reasons._fields, RAW_COLUMN)]
            head += form.delimiter + self._joined(added)
        file.write(head + form.newline)

    def add(self, row: TakenRow, reasons: Reasons | None) -> None:
        record = row.source.record
        if not isinstance(record, CsvRecord):  # It stands for the rest of a damaged file.
            record = CsvRecord("", None)
        text = record.text
        if reasons is not None:
            text = self._with_reasons(record, reasons)
        elif row.repairs:
            text = self._joined(self._repaired_cells(row, record))
        self._file.write(text + self._form.newline)

    def close(self) -> None:
        pass

    def _with_reasons(self, record: CsvRecord, reasons: Reasons) -> str:
        width = len(self._form.names)
        added = [str(reasons.audit_line), self._own_text("\n".join(reasons.audit_reasons))]
        if record.cells is None:
            return self._joined([*[""] * width, *added, record.text])
        if len(record.cells) == width:
            return record.text + self._form.delimiter + self._joined([*added, ""])
        cells = [*record.cells, *[""] * width][:width]
        return self._joined([*cells, *added, ""])

    def _repaired_cells(self, row: TakenRow, record: CsvRecord) -> list[str]:
        cells = list(record.cells or ())
        before = row.source.value
        after = row.repaired
        if isinstance(before, dict) and isinstance(after, dict):
            for position, name in enumerate(self._form.names):
                if after.get(name) != before.get(name):
                    value = after[name]
                    if isinstance(value, str):  # Only a cell that holds JSON is ever repaired.
                        value = json.loads(value)
                    cells[position] = json.dumps(value, ensure_ascii=self._form.is_ansi)
        return cells

    def _own_text(self, text: str) -> str:
        """Text of ours, as the bytes that it has in the file's encoding."""
        if not self._form.is_ansi:
            return text.encode(errors="backslashreplace").decode()
        return text.encode(ANSI, errors="backslashreplace").decode(errors="surrogateescape")

    def _joined(self, cells: list[str]) -> str:
        line = io.StringIO()
        csv.writer(line, delimiter=self._form.delimiter).writerow(cells)
        return line.getvalue().removesuffix("\r\n")
