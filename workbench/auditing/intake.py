"""What happens to a row between its file and its check: repairs, other names, and its id."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from workbench.auditing.columns import cell, renamed
from workbench.auditing.forms import SourceRow
from workbench.auditing.json_rows import JsonText, decode_json
from workbench.auditing.repairs import Repairer
from workbench.auditing.shapes import columns_of
from workbench.core.errors import RequestError
from workbench.core.finding import Finding
from workbench.core.text import escape_half_characters

RowId = str | int


class TakenRow(NamedTuple):
    """A row on its way to be checked, which is done on `checked`.

    If there are `repairs`, `repaired` is the row after them, with the dataset's own names.
    """

    source: SourceRow
    checked: object
    repaired: object = None
    repairs: tuple[Finding, ...] = ()


@dataclass(frozen=True)
class Intake:
    """How rows are taken in. `columns` maps our names to the dataset's."""

    columns: Mapping[str, str]
    id_column: str | None
    repairer: Repairer | None

    def take(self, row: SourceRow) -> TakenRow:
        """A row as it is to be checked. One that can't be read is left for its check to say so."""
        if self.repairer is None and not self.columns:  # A worker will parse it.
            return TakenRow(row, row.value)
        value = row.value
        repairs: list[Finding] = []
        try:
            if isinstance(value, JsonText):
                value = decode_json(value.text, "The row")
            if self.repairer is not None:
                value, repairs = self.repairer.repair(value)
            checked = renamed(columns_of(value), self.columns) if self.columns else value
        except RequestError:
            return TakenRow(row, row.value)
        if not repairs and not self.columns:
            return TakenRow(row, row.value)
        return TakenRow(row, checked, value, tuple(repairs))

    def id_of(self, row: SourceRow) -> RowId | None:
        """The user's own id of a row, if it has one."""
        if self.id_column is None:
            return None
        try:
            value = cell(columns_of(row.value), self.id_column)
        except RequestError:
            return None
        if value is None or type(value) is int:
            return value
        return escape_half_characters(str(value))


def readable_columns(rows: list[SourceRow]) -> Iterator[Mapping[str, object]]:
    """The columns of each row that has any."""
    for row in rows:
        with suppress(RequestError):
            yield columns_of(row.value)
