"""Reading text and JSON files as people save them."""

import json
import os
import re
import sys
from pathlib import Path
from typing import Any

from workbench.core import limits
from workbench.core.errors import WorkbenchError

PathLike = str | os.PathLike[str]

_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
_SURROGATE = re.compile("[\ud800-\udfff]")
_NOT_BLANK = re.compile(r"[^\s\ufeff]")
_DECODER = json.JSONDecoder()


def display_name(path: PathLike) -> str:
    """What messages call a path."""
    if path == "-":
        return "standard input"
    return os.fspath(path)


def read_bytes(path: PathLike) -> bytes:
    """A file's bytes, or standard input's for '-'."""
    try:
        if path == "-":
            data = sys.stdin.buffer.read(limits.FILE_BYTES + 1)
        else:
            with Path(path).expanduser().open("rb") as file:
                data = file.read(limits.FILE_BYTES + 1)
    except (OSError, ValueError) as error:
        raise unreadable(path, error) from error
    if len(data) > limits.FILE_BYTES:
        megabytes = limits.FILE_BYTES // limits.MB
        raise WorkbenchError(f"{display_name(path)} is over the limit of {megabytes} MB. Split it.")
    return data


def unreadable(path: PathLike, error: Exception) -> WorkbenchError:
    """The error for a file that can't be opened."""
    reason = getattr(error, "strerror", error)
    return WorkbenchError(f"Cannot read {display_name(path)}: {reason}. Check the path.")


def decode(data: bytes, name: str) -> str:
    """Text from UTF-8, UTF-16 or UTF-32. CRLF becomes LF if it ends every line, else it is data."""
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise WorkbenchError(
            f"{name}, line {line}: not {error.encoding.upper()} text. Save the file as UTF-8."
        ) from error
    if text.count("\r\n") == text.count("\n"):
        return text.replace("\r\n", "\n")
    return text


def read_text(path: PathLike) -> str:
    """A file's text, or standard input's for '-'."""
    return decode(read_bytes(path), display_name(path))


def read_json(path: PathLike) -> Any:
    """A JSON file's value, or the list of a JSONL file's values."""
    values = parse_json_values(read_text(path), display_name(path))
    if len(values) == 1:
        return values[0]
    return values


def parse_json_values(text: str, name: str) -> list[Any]:
    """The JSON values that follow one another in `text`: one for JSON, one a line for JSONL."""
    values = []
    position = 0
    while start := _NOT_BLANK.search(text, position):
        value, position = _decode_value(text, start.start(), name)
        values.append(value)
    if not values:
        raise WorkbenchError(f"{name} is empty. It should hold JSON.")
    if _SURROGATE_ESCAPE.search(text):
        require_whole_characters(json.dumps(values, ensure_ascii=False), name)
    return values


def _decode_value(text: str, start: int, name: str) -> tuple[object, int]:
    """The value that begins at `start`, and the position after it."""
    try:
        return _DECODER.raw_decode(text, start)
    except json.JSONDecodeError as error:
        near = text[error.pos : error.pos + 20].partition("\n")[0]
        where = f"at {near!r}" if near else "at the end"
        reason = error.msg.removesuffix(" at").removesuffix(" starting")
        raise WorkbenchError(
            f"{name}, line {error.lineno}, column {error.colno}: broken JSON {where} ({reason}). "
            "Check quotes, commas and brackets."
        ) from error
    except RecursionError as error:
        message = f"{name}: JSON nested past the limit of {limits.JSON_DEPTH} levels."
        raise WorkbenchError(message) from error
    except ValueError as error:
        message = f"{name}: a number has too many digits. Write it as a string."
        raise WorkbenchError(message) from error


def require_whole_characters(text: str, name: str) -> None:
    """Refuse text with a lone surrogate, which can be neither tokenized nor saved."""
    half = _SURROGATE.search(text)
    if half is None:
        return
    before = text[max(0, half.start() - 20) : half.start()]
    raise WorkbenchError(
        f"{name} holds half of a character (\\u{ord(half[0]):x}, after {before!r}): "
        "text was cut inside an emoji. Remove it or restore its other half."
    )


def parse_integers(text: str, name: str) -> list[int]:
    """The numbers in a list as JSON, Python or torch print it, or with only spaces between."""
    words = re.findall(r"[^\s,\[\]()]+", text.strip().removeprefix("tensor"))
    for word in words:
        if not re.fullmatch(r"-?\d{1,18}", word):
            raise WorkbenchError(
                f"{name}: {word[:30]!r} is not a whole number. Give numbers such as [1, 2, 3]."
            )
    return [int(word) for word in words]
