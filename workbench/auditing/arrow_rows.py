"""Rows from Parquet and Arrow tables, with their JSON columns decoded."""

import io
import json
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import pyarrow
import pyarrow.ipc
import pyarrow.parquet

from workbench.auditing.forms import ArrowForm, ArrowRecord, SourceRow
from workbench.core.errors import WorkbenchError

BATCH_ROWS = 1000

_Decoder = Callable[[Any], object]
_JSON_EXTENSION = "arrow.json"


def file_rows(file: io.BufferedIOBase, magic: bytes, name: str) -> Iterator[SourceRow]:
    """The rows of a Parquet or Arrow file, whose first bytes are `magic`."""
    if not file.seekable():  # Its index is at its end.
        file = io.BytesIO(file.read())
    try:
        yield from batch_rows(_batches(file, magic))
    except (pyarrow.ArrowException, OSError) as error:
        kind = "Parquet" if magic.startswith(b"PAR1") else "Arrow"
        raise WorkbenchError(f"{name} is a damaged {kind} file: {error}. Copy it again.") from error


def batch_rows(batches: Iterable[pyarrow.RecordBatch]) -> Iterator[SourceRow]:
    """The batches' rows, counted from 1."""
    line = 0
    form = None
    for batch in batches:
        form = form or ArrowForm(batch.schema)
        decode = _decoder(pyarrow.struct(list(batch.schema)))
        for position, value in enumerate(batch.to_pylist()):
            line += 1
            decoded = decode(value) if decode else value
            yield SourceRow(line, decoded, form, ArrowRecord(batch, position))


def _batches(file: io.BufferedIOBase, magic: bytes) -> Iterable[pyarrow.RecordBatch]:
    if magic.startswith(b"PAR1"):
        table = pyarrow.parquet.ParquetFile(file, arrow_extensions_enabled=True)
        yield from table.iter_batches(BATCH_ROWS)
    elif magic.startswith(b"ARRO"):
        reader = pyarrow.ipc.open_file(file)
        yield from map(reader.get_batch, range(reader.num_record_batches))
    else:
        yield from pyarrow.ipc.open_stream(file)


def _decoder(kind: pyarrow.DataType) -> _Decoder | None:
    """What decodes the JSON and the maps within a value of this type, or None if it has none."""
    if getattr(kind, "extension_name", None) == _JSON_EXTENSION:
        return _decode_json
    if pyarrow.types.is_map(kind):
        return partial(_decode_map, _decoder(kind.item_type))
    if pyarrow.types.is_struct(kind):
        found = {field.name: _decoder(field.type) for field in kind}
        decoders = {name: decode for name, decode in found.items() if decode}
        return partial(_decode_fields, decoders) if decoders else None
    if pyarrow.types.is_nested(kind) and hasattr(kind, "value_type"):
        decode = _decoder(kind.value_type)
        return partial(_decode_items, decode) if decode else None
    return None


def _decode_json(text: str | None) -> object:
    if text is None:
        return None
    try:
        return json.loads(text)
    except (ValueError, RecursionError):  # The row's checks will say that it does not belong.
        return text


def _decode_map(decode: _Decoder | None, pairs: list[tuple[object, object]] | None) -> object:
    if pairs is None:
        return None
    return {key: decode(value) if decode else value for key, value in pairs}


def _decode_fields(decoders: dict[str, _Decoder], fields: dict[str, object] | None) -> object:
    if fields is None:
        return None
    return fields | {name: decode(fields[name]) for name, decode in decoders.items()}


def _decode_items(decode: _Decoder, items: list[object] | None) -> object:
    if items is None:
        return None
    return [decode(item) for item in items]
