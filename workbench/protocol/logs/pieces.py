"""Cutting a log's text into values, curl commands and lines. A broken one spoils no other."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count

from workbench.core import limits
from workbench.core.json_scanner import Scanner
from workbench.protocol.curl import CURL_COMMAND, CURL_START
from workbench.protocol.events import decode_start
from workbench.protocol.logs.cursor import TextCursor
from workbench.protocol.logs.entry import LogPlace, UnreadPart
from workbench.protocol.python_repr import ReprError, read_repr_at

_VALUE = re.compile(r"""\{\s*["'}]|\{\s*\Z|\[\s*[{\[]""")
# An array whose first item is a message is one request, and no array of entries.
_ARRAY_OF_ENTRIES = re.compile(r"""\[(?=\s*(?:\[|\{(?!\s*["'](?:role|content)["']\s*:)))""")
_ARCHIVE = re.compile(r'\{\s*"log"\s*:\s*\{')
_MEMBER_NAME = re.compile(r'\s*,?\s*"(\w+)"\s*:\s*')
_ARRAY_START = re.compile(r"\[")
_ARRAY_END = re.compile(r"\]")
_OBJECT_END = re.compile(r"\s*\}")
_COMMA = re.compile(r"\s*,")
_INDENT = re.compile(r"[ \t]*+(?P<is_inside>[\]}\r\n])?")
_INNER_VALUE = re.compile(
    r"""
      \{\s*["'] | \{\s*\Z | \[\s*\{
    | (?<=litellm\.)a?(?:completion|responses)\(
    | (?<=\.)create\((?=\s*\Z)
    # A call or an object with the messages among its fields, whose other fields must not be lost.
    | \b(?:\w++\(|(?=model=|messages=))(?=\w+=)(?=(?:.{0,300}?\W)?(?:messages|input)=\[)
    """,
    re.VERBOSE,
)
# JSON inside a string, as `%r` prints a body's text or bytes, and as logfmt quotes it.
_QUOTED_JSON = re.compile(r"""b?'(?=\{")|"(?=\{\\")""")
# LiteLLM prints a dict between a shell's quotes, unescaped, so no shell could read it.
_PRINTED_CURL = re.compile(r"curl -X POST \\\s+\S+ \\\s+(?:-H .* \\\s+)?-d '(?=\{')")
_PYTHON_SIGN = re.compile(r"'|True\b|False\b|None\b|[A-Z]\w+\(")
_HALF_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
_HALF = re.compile("[\ud800-\udfff]")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_LONGEST_LEAD = 2000
_LONGEST_TOKEN = 16  # An error this near the end of what is held may be a token that was cut.


@dataclass(frozen=True)
class ValuePiece:
    """A JSON value or a Python repr, and the text that stands before it on its line."""

    place: LogPlace
    value: object
    lead: str = ""


@dataclass(frozen=True)
class TextPiece:
    """A line with no value in it. `fault` says why one that began in it can't be read."""

    place: LogPlace
    text: str
    fault: str | None = None


@dataclass(frozen=True)
class CommandPiece:
    """A curl command's words, still quoted."""

    place: LogPlace
    words: str


LogPiece = ValuePiece | TextPiece | CommandPiece | UnreadPart


class _BrokenValue(Exception):
    """The value at the cursor can't be read. The message says why."""


def pieces_in(cursor: TextCursor, source: str) -> Iterator[LogPiece]:
    """The pieces of a text. An array of entries, alone or in a HAR, is read an item at a time."""
    while cursor.skip_blanks():
        place = LogPlace(source, cursor.line)
        if cursor.take(_ARCHIVE):
            yield from _archive(cursor, place)
        elif cursor.take(_ARRAY_OF_ENTRIES):
            yield from _items(cursor, place)
        elif cursor.match(_VALUE):
            yield from _value_or_fault(cursor, place)
            cursor.take(_COMMA)
        elif cursor.match(CURL_START) and not cursor.match(_PRINTED_CURL):
            yield _command(cursor, place)
        else:
            yield from _line(cursor, place)
    if cursor.failure is not None:
        yield UnreadPart(LogPlace(source, cursor.line), cursor.failure)


def _archive(cursor: TextCursor, place: LogPlace) -> Iterator[LogPiece]:
    while name := cursor.take(_MEMBER_NAME):
        if name[1] == "entries" and cursor.take(_ARRAY_START):
            yield from _items(cursor, place)
            continue
        for piece in _value_or_fault(cursor, replace(place, line=cursor.line)):
            if isinstance(piece, UnreadPart):
                yield piece
    if cursor.take(_OBJECT_END):
        cursor.take(_OBJECT_END)


def _items(cursor: TextCursor, array: LogPlace) -> Iterator[LogPiece]:
    place = array
    is_whole = True
    for number in count(1):
        cursor.take(_COMMA)
        if not cursor.skip_blanks():
            break
        if cursor.take(_ARRAY_END):
            return
        place = LogPlace(array.source, cursor.line, f"entry {number}")
        for piece in _value_or_fault(cursor, place):
            is_whole = isinstance(piece, ValuePiece)
            yield piece
    if is_whole:
        yield UnreadPart(place, "the file ends after this, before its list does.")


def _value_or_fault(cursor: TextCursor, place: LogPlace) -> Iterator[LogPiece]:
    try:
        yield from _value(cursor, place)
    except _BrokenValue as error:
        yield UnreadPart(place, str(error))
        _skip_value(cursor, is_item=place.item is not None)


def _value(cursor: TextCursor, place: LogPlace, lead: str = "") -> list[LogPiece]:
    """The value at the cursor, which moves past it, and a note if it had to be mended."""
    value, end = _decode(cursor)
    text = cursor.text[cursor.position : end]
    cursor.position = end
    if _HALF_ESCAPE.search(text) or (not text.isascii() and _HALF.search(text)):
        whole, halves = _HALF.subn("\ufffd", json.dumps(value, ensure_ascii=False))
        if halves:
            reason = "half of a character, or bytes that are not UTF-8, were read as U+FFFD."
            return [UnreadPart(place, reason), ValuePiece(place, json.loads(whole), lead)]
    return [ValuePiece(place, value, lead)]


def _decode(cursor: TextCursor) -> tuple[object, int]:
    while True:
        try:
            return _json_or_repr(cursor.text, cursor.position)
        except json.JSONDecodeError as error:
            is_open = error.msg.startswith("Unterminated")
            reason = error.msg.removesuffix(" at").removesuffix(" starting")
            fault = f"broken JSON ({reason})"
            position = error.pos
        except ReprError as error:
            is_open = error.is_cut
            fault = f"a Python value that can't be read ({error})"
            position = error.position
        except RecursionError as error:
            raise _BrokenValue("this value is nested too deeply.") from error
        is_cut = is_open or position >= len(cursor.text) - _LONGEST_TOKEN
        if is_cut and cursor.read_more():
            continue
        if is_cut and cursor.is_full:
            raise _BrokenValue(f"this is over the limit of {limits.BODY_BYTES // limits.MB} MB.")
        if is_open or position >= len(cursor.text):
            raise _BrokenValue("this value is never closed.")
        if cursor.text[position] in "\r\n":
            raise _BrokenValue("the line is cut short, inside a string.")
        line = cursor.line + cursor.text.count("\n", cursor.position, position)
        column = position - cursor.text.rfind("\n", 0, position)
        if line == cursor.line:
            column = cursor.column + position - cursor.position + 1
        raise _BrokenValue(f"{fault} at line {line}, column {column}.")


def _json_or_repr(text: str, start: int) -> tuple[object, int]:
    try:
        return decode_start(text, start)
    except json.JSONDecodeError as error:
        if not text[start].isalpha() and not _PYTHON_SIGN.match(text, error.pos):
            raise
    return read_repr_at(text, start)


def _skip_value(cursor: TextCursor, *, is_item: bool) -> None:
    """Move past a broken value: by its indentation, or among others on a line by its brackets."""
    column = cursor.column
    before = cursor.text[max(0, cursor.position - column) : cursor.position]
    if is_item and (before.strip() or len(before) < column):
        scanner = Scanner()
        while (end := scanner.scan(cursor.text, cursor.position)) < 0:
            cursor.position = len(cursor.text)
            if not cursor.read_more():
                return
        cursor.position = end
        return
    indent = len(before) - len(before.lstrip())
    opens_lines = cursor.text[cursor.position : cursor.line_end()].rstrip().endswith(("{", "["))
    cursor.skip_line()
    while (line := cursor.match(_INDENT)) and cursor.position < len(cursor.text):
        depth = len(line[0].rstrip("]}\r\n"))
        is_blank = line[0].endswith(("\r", "\n"))
        is_closing = opens_lines and depth == indent and line["is_inside"]
        if depth <= indent and not is_blank and not is_closing:
            return
        cursor.skip_line()


def _command(cursor: TextCursor, place: LogPlace) -> LogPiece:
    while True:
        command = CURL_COMMAND.match(cursor.text, cursor.position)
        is_whole = command is not None and cursor.text.startswith("\n", command.end())
        if is_whole or not cursor.read_more():
            break
    if command is None or not (is_whole or command.end() == len(cursor.text)):
        _skip_value(cursor, is_item=False)
        return UnreadPart(place, "the curl command has an unclosed quote. Paste all of it.")
    cursor.position = command.end()
    return CommandPiece(place, command["words"])


def _line(cursor: TextCursor, place: LogPlace) -> list[LogPiece]:
    """A line of text, or its start and the first value in it. That may go on over more lines."""
    line_end = cursor.line_end()
    text = _plain(cursor.text[cursor.position : line_end])
    inner = _INNER_VALUE.search(cursor.text, cursor.position, line_end)
    if quoted := _quoted_value(cursor, place, inner.end() if inner else line_end):
        return [quoted]
    if printed := cursor.match(_PRINTED_CURL):
        lead = printed[0]
    elif inner is not None:
        lead = inner.string[inner.pos : inner.start()]
    else:
        cursor.skip_line()
        return [TextPiece(place, text)] if text.strip() else []
    cursor.position += len(lead)
    lead = _plain(lead)
    try:
        return _value(cursor, place, lead.strip())
    except _BrokenValue as error:
        cursor.skip_line()
        return [TextPiece(place, text, str(error))]


def _quoted_value(cursor: TextCursor, place: LogPlace, limit: int) -> ValuePiece | None:
    """The JSON in a string that begins before `limit`, if there is one. The cursor passes it."""
    quote = _QUOTED_JSON.search(cursor.text, cursor.position, limit)
    if quote is None:
        return None
    try:
        text, end = read_repr_at(cursor.text, quote.start())
        value, _ = decode_start(str(text), 0)
    except (ValueError, RecursionError):
        return None
    lead = _plain(cursor.text[cursor.position : quote.start()])
    cursor.position = end
    return ValuePiece(place, value, lead.strip())


def _plain(text: str) -> str:
    return _COLOUR.sub("", text[:_LONGEST_LEAD])
