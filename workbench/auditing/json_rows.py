"""Cutting JSONL or JSON into rows without parsing it, so that a broken row spoils no other."""

import json
import re
from collections.abc import Iterator
from itertools import chain
from typing import Literal, NamedTuple

from workbench.core import limits
from workbench.core.errors import RequestError, WorkbenchError
from workbench.core.files import require_whole_characters
from workbench.core.json_scanner import Scanner

HEAD_CHARS = 4096
"""So much of a file tells its layout."""

# An array whose first item is a message is one row of JSONL, not an array of rows.
_ARRAY_OF_ROWS = re.compile(r'\s*\[\s*(\]|\[|null|\{(?!\s*"(role|content|from|value)"\s*:))')
_SPREAD_OVER_LINES = re.compile(r"\s*[\[{][ \t\r]*\n")
_AFTER_GAP = re.compile(r"[^\s,]")
_AFTER_SCALAR = re.compile(r"[,\]\s]")


class JsonText(NamedTuple):
    """A row that is still text. The workers parse it."""

    text: str


class Unreadable(NamedTuple):
    """What stands in for a row that could not be read, with as much of its text as is known."""

    reason: str
    text: str = ""


def json_layout(head: str) -> Literal["lines", "array", "series"]:
    """Whether a text begins as JSONL, as an array of rows, or as indented rows in a series."""
    if _ARRAY_OF_ROWS.match(head):
        return "array"
    if _SPREAD_OVER_LINES.match(head):
        return "series"
    return "lines"


def json_rows(
    blocks: Iterator[str], layout: str, *, is_lossless: bool
) -> Iterator[tuple[int, JsonText | Unreadable]]:
    """The numbered rows in a text. With `is_lossless`, one that is too long keeps its text."""
    if layout == "lines":
        return _lines(blocks, is_lossless)
    if layout == "array":
        _, _, items = next(blocks).partition("[")
        blocks = chain([items], blocks)
    return enumerate(_values(blocks, is_lossless, in_array=layout == "array"), 1)


def decode_json(text: str, name: str) -> object:
    """The value in a row's text. `name` is what a `RequestError` calls the text."""
    try:
        value: object = json.loads(text)
    except (ValueError, RecursionError) as error:
        reason = "it is too deep or long"
        if isinstance(error, json.JSONDecodeError):
            reason = f"{error.msg.removesuffix(' at')} at column {error.colno}"
        raise RequestError(f"{name} is broken JSON ({reason}). Repair or remove it.") from error
    may_hold_surrogates = not text.isascii() or "\\ud" in text or "\\uD" in text
    if may_hold_surrogates:
        try:
            require_whole_characters(json.dumps(value, ensure_ascii=False), name)
        except WorkbenchError as error:
            raise RequestError(
                f"{name} holds bytes that are not UTF-8, or half of a character. Save it as UTF-8."
            ) from error
    return value


def too_long(text: str) -> Unreadable:
    return Unreadable(f"It is over the limit of {limits.ROW_CHARS:,} characters. Split it.", text)


def _lines(blocks: Iterator[str], is_lossless: bool) -> Iterator[tuple[int, JsonText | Unreadable]]:
    """Each line that is not blank, with its number."""
    number = 0
    unfinished = ""
    overflow: list[str] = []  # The start of a line that is too long.
    for block in chain(blocks, ["\n"]):
        # Not splitlines(), which also cuts at U+2028.
        *lines, unfinished = (unfinished + block).split("\n")
        for line in lines:
            number += 1
            if overflow:
                yield number, too_long("".join([*overflow, line]) if is_lossless else "")
                overflow.clear()
            elif line.strip():
                yield number, JsonText(line.removeprefix("\ufeff"))
        if len(unfinished) > limits.ROW_CHARS:
            overflow.append(unfinished if is_lossless else "")
            unfinished = ""


def _values(
    blocks: Iterator[str], is_lossless: bool, *, in_array: bool
) -> Iterator[JsonText | Unreadable]:
    """Each value, found by its brackets. `in_array` says that a closing bracket must follow."""
    value: _OpenValue | None = None
    for block in blocks:
        position = 0
        while position < len(block):
            if value is None:
                first = _AFTER_GAP.search(block, position)
                if first is None:
                    break
                if first[0] == "]":
                    in_array = False
                    position = first.end()
                    continue
                value = _OpenValue(first[0], is_lossless)
                position = first.start()
            end = value.read(block, position)
            if end is None:
                break
            yield value.row()
            value = None
            position = end
    if value is not None or in_array:
        reason = (
            "The file ends inside this row, or a quote or bracket in it is never closed. Repair it."
        )
        yield Unreadable(reason, value.row().text if value else "")


class _OpenValue:
    """A JSON value that is being read, perhaps over several blocks."""

    def __init__(self, first_char: str, is_lossless: bool) -> None:
        self._is_lossless = is_lossless
        self._is_scalar = first_char not in '{["'
        self._scanner = Scanner()
        self._parts: list[str] = []
        self._chars = 0

    def read(self, block: str, start: int) -> int | None:
        """Take the value's part of a block. Returns where it ends, or None if it goes on."""
        end = self._find_end(block, start)
        part = block[start:end]
        self._chars += len(part)
        if self._chars <= limits.ROW_CHARS or self._is_lossless:
            self._parts.append(part)
        return end

    def row(self) -> JsonText | Unreadable:
        if self._chars > limits.ROW_CHARS:
            return too_long("".join(self._parts) if self._is_lossless else "")
        return JsonText("".join(self._parts))

    def _find_end(self, block: str, start: int) -> int | None:
        if self._is_scalar:
            after = _AFTER_SCALAR.search(block, start)
            return after.start() if after else None
        end = self._scanner.scan(block, start)
        if end < 0:
            return None
        return end
