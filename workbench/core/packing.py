"""Format 2 of a saved trace: format 1, with its bulky fields compressed into `packed`.

`packed` is base64 of an xz stream of JSON. In that JSON, long tables are stored by column, rising
numbers as their differences, and the tokens' repetitive columns as runs. xz is used because it
finds a repeat megabytes away, and a trace holds the same text several times.
"""

import base64
import lzma
import re
import sys
from collections.abc import Iterable, Iterator
from itertools import chain, groupby, repeat
from typing import Any

from workbench.core import limits
from workbench.core.errors import WorkbenchError
from workbench.core.files import parse_json_values
from workbench.core.record import Damage, encodable_json
from workbench.core.values import Json

VERSION = 2

Column = list[Any]
"""A list of decoded JSON values."""

_BULKY_FIELDS = ("conversion", "prompt", "response", "tokens", "choices", "chunks")
_REPEATED_FIELDS = ("generation", "parse")  # They are the first choice's.
_MOST_READABLE_MESSAGES = 200  # The JSON around many short messages outweighs their text.
_RUN_COLUMNS = ("assistant_mask", "spans", "lines", "paths", "items", "messages", "roles")
_RISING_COLUMNS = ("start", "end", "message", "messages", "spans")
_PATH_COLUMNS = ("path", "paths", "item", "items")
_IN_MESSAGE = re.compile(r"messages\[(0|[1-9][0-9]{0,9})\](.*)")
_MOST_SLOWLY_PACKED_BYTES = 4 * limits.MB
_SMALLEST_WINDOW_BYTES = 4096
_LARGEST_WINDOW_BYTES = 16 * limits.MB


def pack(trace: Json) -> Json:
    """Format 2 of a trace's `to_dict()`, which is used up."""
    for name in _REPEATED_FIELDS:
        del trace[name]
    bulk = {}
    if len(trace["request"]["messages"]) > _MOST_READABLE_MESSAGES:
        bulk["request"] = trace.pop("request")
    for name in _BULKY_FIELDS:
        bulk[name] = trace.pop(name)
    if "server" in trace:
        bulk["server"] = trace.pop("server")
    for owner, name in _tables(bulk):
        owner[name] = _as_columns(owner[name])
    if bulk["tokens"] is not None:
        _pack_tokens(bulk["tokens"])
    data = encodable_json(bulk, separators=(",", ":")).encode()
    _require_within_limits(data)
    window_bytes = min(max(len(data), _SMALLEST_WINDOW_BYTES), _LARGEST_WINDOW_BYTES)
    settings = {"id": lzma.FILTER_LZMA2, "preset": 1, "dict_size": window_bytes}
    if "request" in bulk and len(data) < _MOST_SLOWLY_PACKED_BYTES:
        settings["preset"] = 6  # Short messages are mostly structure, which this packs better.
    packed = base64.b64encode(lzma.compress(data, filters=[settings])).decode()
    return trace | {"schema_version": VERSION, "packed": packed}


def unpack(saved: Json, *, with_prompt: bool = True) -> Json:
    """Format 1 of a trace that `pack` wrote. Without its prompt and tokens it is much quicker."""
    try:
        (bulk,) = parse_json_values(_decompressed(saved["packed"]).decode(), "The packed part")
        if not with_prompt:
            bulk |= {"prompt": None, "tokens": None}
        if bulk["tokens"] is not None:
            _unpack_tokens(bulk["tokens"])
        for owner, name in _tables(bulk):
            owner[name] = _as_rows(owner[name])
        return {**saved, **bulk, "schema_version": 1}
    except (LookupError, TypeError, ValueError, AttributeError, lzma.LZMAError) as error:
        raise Damage("packed", "it can't be unpacked") from error


def _decompressed(packed: str) -> bytes:
    decompressor = lzma.LZMADecompressor(lzma.FORMAT_XZ, memlimit=2 * _LARGEST_WINDOW_BYTES)
    data = decompressor.decompress(base64.b64decode(packed), limits.FILE_BYTES + 1)
    _require_within_limits(data)
    if not decompressor.eof:
        raise Damage("packed", "it is cut short")
    return data


def _require_within_limits(data: bytes) -> None:
    """Refuse JSON that is too long, or whose values would fill the memory once decoded."""
    if len(data) > limits.FILE_BYTES:
        limit = f"{limits.FILE_BYTES // limits.MB} MB"
    elif sum(map(data.count, (b",", b"[", b"{"))) > limits.PACKED_VALUES:
        limit = f"{limits.PACKED_VALUES:,} values"
    else:
        return
    raise WorkbenchError(
        f"The trace unpacks to over the limit of {limit}. Trace a shorter request."
    )


def _tables(bulk: Json) -> Iterator[tuple[Json, str]]:
    """Each long list of like objects, as the object that holds it and its name there."""
    yield bulk, "chunks"
    if bulk["prompt"] is not None:
        yield bulk["prompt"], "spans"
    for choice in bulk["choices"]:
        yield choice["generation"], "tokens"
        yield choice["parse"], "steps"


def _as_columns(rows: list[Json]) -> Json:
    if not rows:
        return {}
    return {name: _pack_column(name, [row[name] for row in rows]) for name in rows[0]}


def _as_rows(packed: Json) -> list[Json]:
    columns = [_unpack_column(name, column) for name, column in packed.items()]
    return [dict(zip(packed, row, strict=True)) for row in zip(*columns, strict=True)]


def _pack_tokens(tokens: Json) -> None:
    tokens["offsets"] = _differences(chain.from_iterable(tokens["offsets"]))
    tokens["partial"] = _differences(tokens["partial"])
    for name in _RUN_COLUMNS:
        values = []
        lengths = []
        for value, run in groupby(tokens[name]):
            values.append(value)
            lengths.append(len(list(run)))
        tokens[name] = [_pack_column(name, values), lengths]


def _unpack_tokens(tokens: Json) -> None:
    bounds = _sums(tokens["offsets"])
    tokens["offsets"] = list(zip(bounds[::2], bounds[1::2], strict=True))
    tokens["partial"] = _sums(tokens["partial"])
    for name in _RUN_COLUMNS:
        values, lengths = tokens[name]
        if sum(map(abs, lengths)) != len(tokens["offsets"]):
            raise Damage(f"tokens.{name}", "it should have a value for each token")
        runs = map(repeat, _unpack_column(name, values), lengths)
        tokens[name] = list(chain.from_iterable(runs))


def _pack_column(name: str, values: Column) -> Column:
    """A column in a form that repeats itself. Paths lose their message's index to a second one."""
    if name in _RISING_COLUMNS:
        return _differences(values)
    if name not in _PATH_COLUMNS:
        return values
    rests = []
    indexes = []
    for path in values:
        in_message = _IN_MESSAGE.fullmatch(path or "")
        rests.append(in_message[2] if in_message else path)
        indexes.append(int(in_message[1]) if in_message else None)
    return [rests, _differences(indexes)]


def _unpack_column(name: str, packed: Column) -> Column:
    if name in _RISING_COLUMNS:
        return _sums(packed)
    if name not in _PATH_COLUMNS:
        return packed
    rests, differences = packed
    pairs = zip(_sums(differences), rests, strict=True)
    return [rest if index is None else f"messages[{index}]{rest}" for index, rest in pairs]


def _differences(numbers: Iterable[int | None]) -> list[int | None]:
    """Each number less the one before it. A None stays."""
    differences: list[int | None] = []
    previous = 0
    for number in numbers:
        if number is None:
            differences.append(None)
        else:
            differences.append(number - previous)
            previous = number
    return differences


def _sums(differences: Iterable[int | None]) -> list[int | None]:
    numbers: list[int | None] = []
    total = 0
    for difference in differences:
        if difference is None:
            numbers.append(None)
        elif abs(difference) > sys.maxsize:  # Every later sum would be as large.
            raise Damage("packed", "a position is out of range")
        else:
            total += difference
            numbers.append(total)
    return numbers
