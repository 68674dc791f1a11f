"""What a user gives to be scored: one conversation in any of its forms, or a dataset."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import chain, islice
from typing import NamedTuple

from pydantic import BaseModel

from workbench.auditing.columns import checked_columns, find_id_column, own_names, require_columns
from workbench.auditing.forms import SourceRow
from workbench.auditing.intake import Intake, RowId, readable_columns
from workbench.auditing.json_rows import JsonText, decode_json
from workbench.auditing.sources import Dataset, RowSource
from workbench.core.errors import RequestError, WorkbenchError
from workbench.core.values import Json
from workbench.protocol.read import parse_requests
from workbench.protocol.request import ChatRequest
from workbench.scoring.served import ServedChat, answered_columns
from workbench.tracing.trace import Trace

Scorable = ChatRequest | Mapping[str, object] | Trace | Dataset

_FIRST_ROWS = 1000  # A conversation may be written with a message on each line.


class GivenRow(NamedTuple):
    """A dataset's row under our names for its columns, with its number and the user's own id."""

    line: int
    id: RowId | None
    value: object


class GivenRows:
    """A dataset to be scored. Its first rows are read at once, to check its columns' names."""

    def __init__(
        self,
        dataset: Dataset,
        *,
        columns: Mapping[str, str] | None = None,
        id_column: str | None = None,
        split: str | None = None,
        subset: str | None = None,
    ) -> None:
        columns = checked_columns(columns or {})
        names = own_names(columns, id_column)
        self._source = RowSource(dataset, split=split, subset=subset, own_names=names)
        self.name = self._source.name
        rows = self._source.rows()
        self._first_rows = list(islice(rows, _FIRST_ROWS))
        self._unread: Iterator[SourceRow] | None = chain(self._first_rows, rows)
        samples = list(readable_columns(self._first_rows))
        require_columns(columns, id_column, samples)
        self._intake = Intake(columns, id_column or find_id_column(samples), None)

    def __iter__(self) -> Iterator[GivenRow]:
        rows = self._unread
        self._unread = None
        if rows is None and self._source.is_stream:
            raise WorkbenchError(
                "A stream can be read only once. Score a file or a list to open its rows."
            )
        for row in rows or self._source.rows():
            yield GivenRow(row.line, self._intake.id_of(row), self._intake.take(row).checked)

    def row_at(self, line: int) -> Json:
        """The row with this number."""
        name = f"Row {line}"
        for row in self:
            if row.line == line:
                return as_row(answered_columns(row.value, name), name)
        raise WorkbenchError(f"There is no row at line {line}.")

    def only_conversation(self) -> Json | None:
        """The one conversation that a file holds. Rows in memory are a dataset, however few."""
        if not self._source.files or len(self._first_rows) == _FIRST_ROWS:
            return None
        values = [self._intake.take(row).checked for row in self._first_rows]
        only = _only_conversation(values, self.name)
        return None if only is None else as_row(only, self.name)


def is_conversation(given: Scorable) -> bool:
    """Whether a value is a chat, a request, a row or a trace."""
    if isinstance(given, list | tuple):
        return bool(given) and _is_message(given[0])
    if isinstance(given, Mapping):  # A Hugging Face DatasetDict is one too.
        return not any(hasattr(value, "features") for value in given.values())
    return isinstance(given, Trace | BaseModel)


def _only_conversation(rows: list[object], name: str) -> object | None:
    if not rows:
        return None
    first = rows[0]
    with suppress(RequestError):
        if isinstance(first, JsonText):
            first = decode_json(first.text, name)
        if len(rows) == 1:
            return first
        if not _is_message(first):
            return None
    texts = [row.text for row in rows if isinstance(row, JsonText)]
    if len(texts) < len(rows) or (
        isinstance(first, JsonText) and len(rows) > 1 and _is_row(rows[1])
    ):
        return None
    with suppress(WorkbenchError):  # Messages on lines of their own, or a pasted command.
        requests = parse_requests("\n".join(texts), name)
        if len(requests) == 1:
            only: object = requests[0]
            return only
    return None


def _is_row(row: object) -> bool:
    return isinstance(row, JsonText) and row.text.startswith("{")


def _is_message(value: object) -> bool:
    if isinstance(value, Mapping):
        return "role" in value or {"from", "value"} <= value.keys()
    return isinstance(value, BaseModel) and hasattr(value, "role")


def as_row(given: object, name: str) -> Json:
    """One conversation, in any of its forms, as a dataset's row. Errors call it `name`."""
    if isinstance(given, Trace):
        return ServedChat(answered_columns(given, name))
    if isinstance(given, BaseModel):
        return given.model_dump(exclude_none=True)
    if isinstance(given, Mapping):
        return given if isinstance(given, ServedChat) else dict(given)
    if isinstance(given, list | tuple):
        return {"messages": [as_row(one, name) if _is_message(one) else one for one in given]}
    raise RequestError(f"{name} holds no conversation. Give messages, or a dataset's rows.")
