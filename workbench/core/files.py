"""Reading files as people save them."""

import codecs
import json
import os
import re
import sys
from pathlib import Path
from typing import Any

from workbench.core import limits
from workbench.core.errors import WorkbenchError

PathLike = str | os.PathLike[str]

_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
_SURROGATE = re.compile("[\ud800-\udfff]")
_BLANK = re.compile(r"[\s\ufeff]*")
_DECODER = json.JSONDecoder()


def display_name(path: PathLike) -> str:
    return "standard input" if path == "-" else os.fspath(path)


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
        raise WorkbenchError(
            f"{display_name(path)} is over the limit of {limits.FILE_BYTES // limits.MB} MB. Split it."
        )
    return data


def unreadable(path: PathLike, error: Exception) -> WorkbenchError:
    return WorkbenchError(
        f"Cannot read {display_name(path)}: {getattr(error, 'strerror', error)}. Check the path."
    )


def encoding_of(head: bytes) -> str:
    for bom, encoding in _BOMS:
        if head.startswith(bom):
            return encoding
    even, odd = head[:200:2].count(0), head[1:200:2].count(0)
    if max(even, odd) > len(head[:200]) // 4:  # ASCII in UTF-16 has a zero in every other byte.
        return "utf-16-le" if odd > even else "utf-16-be"
    return "utf-8-sig"


def decode(data: bytes, name: str) -> str:
    """Text from UTF-8, -16 or -32. CRLF becomes LF when it ends every line; in a mix, it is data."""
    encoding = encoding_of(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise WorkbenchError(
            f"{name}, line {line}: not {encoding.removesuffix('-sig').upper()} text. Save the file as UTF-8."
        ) from error
    return text.replace("\r\n", "\n") if text.count("\r\n") == text.count("\n") else text


def read_text(path: PathLike) -> str:
    return decode(read_bytes(path), display_name(path))


def parse_json_values(text: str, name: str) -> list[Any]:
    """The JSON values that follow one another in `text`: one for JSON, one a line for JSONL."""
    values, position = [], _skip_blank(text, 0)
    while position < len(text):
        try:
            value, position = _DECODER.raw_decode(text, position)
        except json.JSONDecodeError as error:
            near = text[error.pos : error.pos + 20].partition("\n")[0]
            where = f"at {near!r}" if near else "at the end"
            raise WorkbenchError(
                f"{name}, line {error.lineno}, column {error.colno}: broken JSON {where} "
                f"({error.msg.removesuffix(' at').removesuffix(' starting')}). Check quotes, commas and brackets."
            ) from error
        except RecursionError as error:
            raise WorkbenchError(
                f"{name}: JSON nested past the limit of {limits.JSON_DEPTH} levels."
            ) from error
        except ValueError as error:
            raise WorkbenchError(
                f"{name}: a number has too many digits. Write it as a string."
            ) from error
        values.append(value)
        position = _skip_blank(text, position)
    if not values:
        raise WorkbenchError(f"{name} is empty. It should hold JSON.")
    if _SURROGATE_ESCAPE.search(text):
        require_whole_characters(json.dumps(values, ensure_ascii=False), name)
    return values


def require_whole_characters(text: str, name: str) -> None:
    if half := _SURROGATE.search(text):
        before = text[max(0, half.start() - 20) : half.start()]
        raise WorkbenchError(
            f"{name} holds half of a character (\\u{ord(half[0]):x}, after {before!r}): "
            "text was cut inside an emoji. Remove it or restore its other half."
        )


def _skip_blank(text: str, position: int) -> int:
    blank = _BLANK.match(text, position)
    return blank.end() if blank else position


def parse_integers(text: str, name: str) -> list[int]:
    """A list as JSON, Python or torch print it, or numbers with spaces between."""
    words = re.findall(r"[^\s,\[\]()]+", text.strip().removeprefix("tensor"))
    if odd := next((word for word in words if not re.fullmatch(r"-?\d{1,18}", word)), None):
        raise WorkbenchError(
            f"{name}: {odd[:30]!r} is not a whole number. Give numbers such as [1, 2, 3]."
        )
    return [int(word) for word in words]


def read_json(path: PathLike) -> Any:
    values = parse_json_values(read_text(path), display_name(path))
    return values if values[1:] else values[0]
