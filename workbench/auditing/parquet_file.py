"""A Parquet file of some of a table's rows, which keep their types."""

import gzip
import json
from collections.abc import Collection
from contextlib import suppress
from typing import IO

import pyarrow
import pyarrow.parquet

from workbench.auditing.forms import ArrowForm, ArrowRecord
from workbench.auditing.intake import TakenRow
from workbench.auditing.row_files import Reasons, free_name, json_text

_GROUP_BYTES = 16 * 2**20
_FEATURES_KEY = b"huggingface"
_REASON_TYPES = (pyarrow.int64(), pyarrow.list_(pyarrow.string()))


class ParquetRows:
    """Rows that are taken from their batches, and written a group at a time.

    The lists of objects among `json_columns` are written as lists of JSON values, as the datasets
    library stores objects whose keys differ. Any other type would pad them with nulls again.
    """

    def __init__(
        self,
        file: IO[bytes] | gzip.GzipFile,
        form: ArrowForm,
        has_reasons: bool,
        json_columns: Collection[str],
    ) -> None:
        schema = form.schema
        self._rewritten = [field.name for field in schema if _is_rewritten(field, json_columns)]
        for name in self._rewritten:
            if _is_list(schema.field(name).type):
                schema = _with_type(schema, name, pyarrow.list_(pyarrow.json_()))
        if has_reasons:
            for name, kind in zip(Reasons._fields, _REASON_TYPES, strict=True):
                schema = schema.append(pyarrow.field(free_name(name, schema.names), kind))
        self._schema = schema
        self._writer = pyarrow.parquet.ParquetWriter(file, schema)
        self._batch: pyarrow.RecordBatch | None = None
        self._taken: list[tuple[int, TakenRow, Reasons | None]] = []
        self._group: list[pyarrow.RecordBatch] = []
        self._group_bytes = 0

    def add(self, row: TakenRow, reasons: Reasons | None) -> None:
        record = row.source.record
        if not isinstance(record, ArrowRecord):
            raise TypeError("Only a table's row can be written to Parquet.")
        if record.batch is not self._batch:
            self._finish_batch()
            self._batch = record.batch
        self._taken.append((record.position, row, reasons))

    def close(self) -> None:
        with self._writer:
            self._finish_batch()
            self._write_group()

    def _finish_batch(self) -> None:
        if self._batch is None:
            return
        positions, rows, reasons = zip(*self._taken, strict=True)
        self._taken.clear()
        # Unlike `take`, this works on every type.
        taken = pyarrow.concat_batches([self._batch.slice(position, 1) for position in positions])
        self._batch = None
        arrays = [
            self._rewritten_column(name, rows) if name in self._rewritten else taken.column(index)
            for index, name in enumerate(taken.schema.names)
        ]
        if reasons[0] is not None:
            arrays += map(pyarrow.array, zip(*reasons, strict=True), _REASON_TYPES)
        batch = pyarrow.RecordBatch.from_arrays(arrays, schema=self._schema)
        self._group.append(batch)
        self._group_bytes += batch.nbytes
        if self._group_bytes >= _GROUP_BYTES:
            self._write_group()

    def _rewritten_column(self, name: str, rows: tuple[TakenRow, ...]) -> pyarrow.Array:
        columns = [row.repaired if row.repairs else row.source.value for row in rows]
        cells = [row[name] for row in columns if isinstance(row, dict)]
        kind = self._schema.field(name).type
        if _is_text(kind):
            return pyarrow.array(cells, kind)
        if not _is_list(kind):
            values = [None if cell is None else json_text(cell) for cell in cells]
            return pyarrow.array(values, kind.storage_type).cast(kind)
        texts = [None if cell is None else list(map(json_text, cell)) for cell in cells]
        return pyarrow.array(texts, pyarrow.list_(pyarrow.string())).cast(kind)

    def _write_group(self) -> None:
        if self._group:
            self._writer.write_table(pyarrow.Table.from_batches(self._group))
        self._group.clear()
        self._group_bytes = 0


def _is_text(kind: pyarrow.DataType) -> bool:
    return bool(pyarrow.types.is_string(kind) or pyarrow.types.is_large_string(kind))


def _is_list(kind: pyarrow.DataType) -> bool:
    return bool(pyarrow.types.is_list(kind) or pyarrow.types.is_large_list(kind))


def _is_rewritten(field: pyarrow.Field, json_columns: Collection[str]) -> bool:
    """Whether a column may be repaired, and is of a type that can hold messages or tools."""
    if field.name not in json_columns:
        return False
    return _is_list(field.type) or _is_text(field.type) or field.type == pyarrow.json_()


def _with_type(schema: pyarrow.Schema, name: str, kind: pyarrow.DataType) -> pyarrow.Schema:
    """The schema with a column's type changed, and the datasets library's note of it removed."""
    metadata = dict(schema.metadata or {})
    metadata.pop(b"pandas", None)
    with suppress(LookupError, TypeError, ValueError):
        described = json.loads(metadata[_FEATURES_KEY])
        del described["info"]["features"][name]
        metadata[_FEATURES_KEY] = json.dumps(described).encode()
    changed = schema.set(schema.get_field_index(name), pyarrow.field(name, kind))
    return changed.with_metadata(metadata)
