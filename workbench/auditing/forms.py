"""A row with the form that it has in its file, from which it can be written back as it was."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    from pyarrow import RecordBatch, Schema


@dataclass
class JsonForm:
    """JSONL, one array of rows, or indented rows in a series."""

    layout: Literal["lines", "array", "series"] = "lines"
    encoding: str = "utf-8"
    newline: str = "\n"


@dataclass
class CsvForm:
    """A spreadsheet's text. `head` is all up to the end of the header, without its line end.

    `is_ansi` is set once a row has shown that the file is in Windows' encoding, not in UTF-8.
    """

    names: list[str]
    delimiter: str
    encoding: str
    head: str = field(compare=False)
    newline: str = field(compare=False)
    is_ansi: bool = field(default=False, compare=False)


@dataclass
class ArrowForm:
    """Parquet, or another table of Arrow's."""

    schema: "Schema"


Form = JsonForm | CsvForm | ArrowForm


class CsvRecord(NamedTuple):
    """A spreadsheet's row, without its line end. It has no `cells` if it can't be cut into them."""

    text: str
    cells: list[str] | None


class ArrowRecord(NamedTuple):
    """A row's place in a table."""

    batch: "RecordBatch"
    position: int


class SourceRow(NamedTuple):
    """A row as it was read. One that is a Python object has no `form`.

    `line` is its number in the report. Over several files that runs on, while `file_line` starts
    afresh in each `file`.
    """

    line: int
    value: object
    form: Form | None = None
    record: CsvRecord | ArrowRecord | None = None
    file: str | None = None
    file_line: int | None = None


def error_handler(encoding: str) -> str:
    """The handler by which a bad byte spoils only its own row, and is written back as it was."""
    return "surrogateescape" if encoding.startswith("utf-8") else "surrogatepass"
