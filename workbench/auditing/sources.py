"""Rows from files and iterables, one at a time."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, cast, runtime_checkable

from workbench.auditing.file_rows import file_rows
from workbench.auditing.forms import Form, SourceRow
from workbench.auditing.locations import DataFile, locate
from workbench.auditing.splits import chosen_split
from workbench.core.errors import WorkbenchError
from workbench.core.files import PathLike, display_name, unreadable
from workbench.core.text import listing

if TYPE_CHECKING:
    from pandas import DataFrame
    from pyarrow import Table


@runtime_checkable
class Indexed(Protocol):
    """Rows that can only be asked for by their position, as those of torch's datasets."""

    def __getitem__(self, index: int, /) -> object: ...


Dataset = PathLike | Iterable[object] | Indexed
NumberedRow = tuple[int, object]


class RowSource:
    """A dataset, with its files found. `name` is what the report calls it.

    `own_names` are the columns that the user has named, by which a spreadsheet's header is found.
    """

    def __init__(
        self,
        dataset: Dataset,
        *,
        split: str | None = None,
        subset: str | None = None,
        own_names: Collection[str] = (),
    ) -> None:
        self.files: list[DataFile] = []
        self.notes: list[str] = []
        self._own_names = own_names
        names = _file_names(dataset)
        if names:
            self.name = listing([display_name(name) for name in names], 3)
            self.files, self.notes = locate(names, split, subset)
            _require_existing(self.files)
        else:
            self.name = type(dataset).__name__
            dataset = _one_split(dataset, split, subset)
        self._dataset = dataset

    @property
    def is_stream(self) -> bool:
        """Whether the rows can be read only once."""
        return isinstance(self._dataset, Iterator) or any(file.path == "-" for file in self.files)

    def rows(self, *, is_lossless: bool = False) -> Iterator[SourceRow]:
        """Each row with its number: the line in JSONL, else the position. Both count from 1.

        With `is_lossless`, each row has all that it takes to write it back.
        """
        if len(self.files) == 1:
            return file_rows(self.files[0], self._own_names, is_lossless=is_lossless)
        if self.files:
            return self._rows_of_files(is_lossless)
        dataset = cast(Any, self._dataset)
        if is_lossless and _is_arrow_dataset(dataset):
            return _arrow_dataset_rows(dataset)
        if hasattr(dataset, "to_batches"):  # pyarrow's Table
            return _table_rows([dataset])
        if hasattr(dataset, "columns") and hasattr(dataset, "iloc"):
            dataset = _dataframe_rows(dataset)
        return (SourceRow(line, value) for line, value in enumerate(dataset, 1))

    def forms(self) -> Iterator[tuple[str, Form | None]]:
        """The name and form of each file that has rows. A pipe is left out: this would drain it."""
        for file in self.files:
            if file.path != "-" and Path(file.path).expanduser().is_file():
                with closing(file_rows(file, self._own_names, is_lossless=False)) as rows:
                    first = next(rows, None)
                if first is not None:
                    yield file.name, first.form

    def _rows_of_files(self, is_lossless: bool) -> Iterator[SourceRow]:
        line = 0
        for file in self.files:
            lines_before = line
            for row in file_rows(file, self._own_names, is_lossless=is_lossless):
                line = lines_before + row.line
                yield SourceRow(line, row.value, row.form, row.record, file.name, row.line)


def numbered_rows(dataset: Dataset) -> Iterator[NumberedRow]:
    """Each row of a dataset with its number, and nothing of its file."""
    return ((row.line, row.value) for row in RowSource(dataset).rows())


def _file_names(dataset: Dataset) -> list[PathLike]:
    """The names that a dataset is given by. A list of texts is one only if all of them exist."""
    if isinstance(dataset, str | os.PathLike):
        return [dataset]
    if isinstance(dataset, list | tuple) and all(map(_is_file_name, dataset)):
        return list(dataset)
    return []


def _is_file_name(value: object) -> bool:
    if isinstance(value, str):
        return os.path.exists(os.path.expanduser(value))  # noqa: PTH110, PTH111 (never raise)
    return isinstance(value, os.PathLike)


def _require_existing(files: list[DataFile]) -> None:
    """Refuse a missing file now, and not when the rows before it have been checked."""
    for file in files:
        try:
            if file.path != "-":
                os.stat(os.path.expanduser(file.path))  # noqa: PTH111, PTH116
        except (OSError, ValueError) as error:
            raise unreadable(file.path, error) from error


def _one_split(dataset: Dataset, split: str | None, subset: str | None) -> Dataset:
    if isinstance(dataset, dict) and split is not None and subset is None:
        splits = cast(Mapping[str, Dataset], dataset)
        dataset = splits[chosen_split(list(map(str, splits)), split, "The dataset")]
    elif split is not None or subset is not None:
        raise WorkbenchError("These rows have no splits or subsets to choose from.")
    if isinstance(dataset, dict) or not isinstance(dataset, Iterable | Indexed):
        raise WorkbenchError(
            "A dataset is a file, or an iterable of rows. Of several splits, choose one. "
            "Make a DataFrame of a dict of columns."
        )
    return dataset


def _is_arrow_dataset(dataset: object) -> bool:
    """Whether it is a Hugging Face dataset whose rows are its table's, with no transform."""
    shown = getattr(dataset, "format", None)
    return hasattr(dataset, "with_format") and isinstance(shown, dict) and not shown.get("type")


def _arrow_dataset_rows(dataset: Any) -> Iterator[SourceRow]:
    from workbench.auditing.arrow_rows import BATCH_ROWS

    return _table_rows(dataset.with_format("arrow").iter(BATCH_ROWS))


def _table_rows(tables: Iterable["Table"]) -> Iterator[SourceRow]:
    from workbench.auditing.arrow_rows import BATCH_ROWS, batch_rows

    combined = (table.combine_chunks() for table in tables)
    return batch_rows(batch for table in combined for batch in table.to_batches(BATCH_ROWS))


def _dataframe_rows(frame: "DataFrame") -> Iterator[object]:
    """The rows of a pandas DataFrame, without their missing cells. A named index is a column."""
    import pandas as pd

    if all(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()
    for cells in frame.itertuples(index=False, name=None):
        yield {
            name: _without_arrays(cell)
            for name, cell in zip(frame.columns, cells, strict=True)
            if not (pd.api.types.is_scalar(cell) and pd.isna(cell))
        }


def _without_arrays(value: object) -> object:
    """A value with lists in place of the arrays as which pandas reads those of Parquet."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list):
        return [_without_arrays(item) for item in value]
    if isinstance(value, dict):
        return {key: _without_arrays(item) for key, item in value.items()}
    return value
