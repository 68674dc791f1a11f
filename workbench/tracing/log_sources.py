"""The entries of a log, wherever it is: in a file, a folder, standard input or a list."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, cast

from pydantic import BaseModel

from workbench.core.errors import WorkbenchError
from workbench.core.files import PathLike, display_name, unreadable
from workbench.core.values import private_copy
from workbench.protocol.logs.assemble import assemble
from workbench.protocol.logs.cursor import TextCursor
from workbench.protocol.logs.entry import LogEntry, LogItem, LogPlace, UnreadPart
from workbench.protocol.logs.pieces import LogPiece, ValuePiece, pieces_in
from workbench.tracing.trace import Trace

LogSource = PathLike | IO[bytes] | IO[str] | Mapping[str, Any] | Trace | Iterable[object]

_HISTORY_FILE = re.compile(r"(?:trace|capture)-(\d+)\.json")
_HISTORY_BOOKKEEPING = re.compile(r"trace-\d+\.pin|index-v\d+\.sqlite3.*")
_DIGITS = re.compile(r"(\d+)")
_LOG_TEXT = re.compile(r"""\s*(?:\{\s*["']|\[\s*\{|curl )|.*\n""")


def read_log(source: LogSource) -> Iterator[LogItem]:
    """Each request of a log in its order, and each part that can't be read. It reads as it goes.

    >>> lines = ['{"messages": [{"role": "user", "content": "Hi"}]}', '{"messages": [']
    >>> entry, unread = read_log(lines)
    >>> entry.body["messages"][0]["content"], str(unread)
    ('Hi', 'entry 2: this value is never closed.')

    Only a source that can't be opened raises. docs/logs.md lists the formats.
    """
    if isinstance(source, str) and _LOG_TEXT.match(source) and not os.path.exists(source):  # noqa: PTH110 (`Path` raises for a long text)
        return assemble(pieces_in(TextCursor(iter([source])), "The log"))
    if isinstance(source, str | os.PathLike):
        return _read_path(source)
    if hasattr(source, "read"):
        name = getattr(source, "name", None)
        return _read_file(cast(IO[bytes], source), name if isinstance(name, str) else "The log")
    if isinstance(source, Mapping | Trace | BaseModel):
        source = [source]
    if isinstance(source, bytes) or not isinstance(source, Iterable):
        raise WorkbenchError(
            f"A log is a file, a folder or a list of request bodies, not {type(source).__name__}."
        )
    return _read_values(source)


def log_files(folder: Path) -> list[Path]:
    """The files of a folder and of those in it, with numbers in their names in rising order."""
    files = {}
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        for name in sorted(names):
            if name.startswith(".") or _HISTORY_BOOKKEEPING.fullmatch(name):
                continue
            # A capture and the trace that is about to replace it count once.
            recorded = _HISTORY_FILE.fullmatch(name)
            files[Path(parent, recorded[1] if recorded else name)] = Path(parent, name)
    return [files[key] for key in sorted(files, key=_natural_order) if files[key].is_file()]


def _natural_order(path: Path) -> list[str]:
    return [_DIGITS.sub(lambda digits: digits[0].zfill(30), part) for part in path.parts]


def _read_path(location: PathLike) -> Iterator[LogItem]:
    name = display_name(location)
    if location == "-":
        return _read_file(sys.stdin.buffer, name)
    try:
        path = Path(location).expanduser()
        if path.is_dir():
            return _read_folder(path)
        return _read_and_close(path.open("rb"), name)
    except (OSError, ValueError, RuntimeError) as error:
        raise unreadable(location, error) from error


def _read_folder(folder: Path) -> Iterator[LogItem]:
    def pieces() -> Iterator[LogPiece]:
        for path in log_files(folder):
            name = path.relative_to(folder).as_posix()
            try:
                with _open_recorded(path) as file:
                    yield from pieces_in(TextCursor.of_file(file), name)
            except OSError as error:
                yield UnreadPart(LogPlace(name), f"the file can't be opened: {error.strerror}.")

    return assemble(pieces())


def _open_recorded(path: Path) -> IO[bytes]:
    """A file, or the trace with which a running app has replaced it since it was listed."""
    try:
        return path.open("rb")
    except FileNotFoundError:
        return path.with_name(path.name.replace("capture-", "trace-", 1)).open("rb")


def _read_and_close(file: IO[bytes], name: str) -> Iterator[LogItem]:
    with file:
        yield from _read_file(file, name)


def _read_file(file: IO[bytes], name: str) -> Iterator[LogItem]:
    return assemble(pieces_in(TextCursor.of_file(file), name))


def _read_values(values: Iterable[object]) -> Iterator[LogItem]:
    def pieces() -> Iterator[LogPiece | LogEntry]:
        for number, value in enumerate(values, 1):
            place = LogPlace("", item=f"entry {number}")
            if isinstance(value, LogEntry | UnreadPart):
                yield value
            elif isinstance(value, os.PathLike) or _names_a_file(value):
                yield from _read_path(cast(PathLike, value))
            elif isinstance(value, str):
                for piece in pieces_in(TextCursor(iter([value])), ""):
                    yield replace(piece, place=place)
            else:
                yield _value_piece(value, place)

    return assemble(pieces())


def _names_a_file(value: object) -> bool:
    return isinstance(value, str) and os.path.exists(value)  # noqa: PTH110 (as above)


def _value_piece(value: object, place: LogPlace) -> LogPiece:
    try:
        return ValuePiece(place, _as_plain(value))
    except RecursionError:
        return UnreadPart(place, "this value is nested too deeply.")


def _as_plain(value: object, depth: int = 0) -> object:
    """A copy as JSON values. An SDK's object may be a response, or a message among dicts."""
    if isinstance(value, Trace):
        return replace(value, prompt=None, tokens=None, media=None).to_dict()
    if isinstance(value, BaseModel):
        return value.model_dump(exclude_none=True)
    if depth < 3 and isinstance(value, Mapping):
        return {name: _as_plain(item, depth + 1) for name, item in value.items()}
    if depth < 3 and isinstance(value, list | tuple):
        return [_as_plain(item, depth + 1) for item in value]
    return private_copy(value)
