"""A position in a text that is read a block at a time, so that a log need not fit in memory."""

import codecs
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from typing import IO, Self

from workbench.core import limits

_BLOCK_BYTES = 2**18
_LOOK_AHEAD_CHARS = 4096
_GZIP_START = b"\x1f\x8b"
_NOT_BLANK = re.compile(r"[^\s\ufeff\0]")
_NO_TEXT = re.compile("[\0-\x08\x0e-\x1a\udc80-\udcff]")
_MOST_NOISE = 0.02


class BrokenFile(Exception):
    """The rest of a file can't be read. The message says why."""


class TextCursor:
    """`text` holds what is not yet read from `position` on. Reading more may move both."""

    def __init__(self, blocks: Iterator[str]) -> None:
        self.text = ""
        self.position = 0
        self.failure: str | None = None
        """Why the text ended before its file did."""
        self._blocks = blocks
        self._line = 1
        self._counted = 0
        self._dropped_columns = 0

    @classmethod
    def of_file(cls, file: IO[bytes] | IO[str]) -> Self:
        """A file's text. It may be compressed with gzip, and in UTF-8, UTF-16 or UTF-32."""
        return cls(_blocks_of(file))

    @property
    def line(self) -> int:
        self._line += self.text.count("\n", self._counted, self.position)
        self._counted = self.position
        return self._line

    @property
    def column(self) -> int:
        """How many characters of its line lie before the position."""
        line_end = self.text.rfind("\n", 0, self.position)
        if line_end < 0:
            return self._dropped_columns + self.position
        return self.position - line_end - 1

    @property
    def is_full(self) -> bool:
        """Whether what lies ahead is as much as one entry may be."""
        return len(self.text) - self.position > limits.BODY_BYTES

    def read_more(self) -> bool:
        """Double what lies ahead. False at the end, or if that is full."""
        if self.is_full:
            return False
        ahead = len(self.text) - self.position
        blocks = []
        try:
            for block in self._blocks:
                blocks.append(block)
                ahead -= len(block)
                if ahead < 0:
                    break
        except BrokenFile as error:
            self.failure = str(error)
        if not any(blocks):
            return False
        self._line = self.line
        self._dropped_columns = self.column
        rest = self.text[self.position :]
        self.text = "".join([rest, *blocks]) if rest or len(blocks) > 1 else blocks[0]
        self.position = 0
        self._counted = 0
        return True

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        """The match of a pattern for a short text, at the position."""
        while len(self.text) - self.position < _LOOK_AHEAD_CHARS and self.read_more():
            pass
        return pattern.match(self.text, self.position)

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        """As `match`, and move past it."""
        found = self.match(pattern)
        if found is not None:
            self.position = found.end()
        return found

    def skip_blanks(self) -> bool:
        """Move to the next character that is not white space. False if there is none."""
        while (found := _NOT_BLANK.search(self.text, self.position)) is None:
            self.position = len(self.text)
            if not self.read_more():
                return False
        self.position = found.start()
        return True

    def line_end(self) -> int:
        """The index at which this line ends, or of one that is too long, what is held of it."""
        while (end := self.text.find("\n", self.position)) < 0:
            if not self.read_more():
                return len(self.text)
        return end

    def skip_line(self) -> None:
        """Move to the start of the next line."""
        while (end := self.text.find("\n", self.position)) < 0:
            self.position = len(self.text)
            if not self.read_more():
                return
        self.position = end + 1


class _Rejoined(io.RawIOBase):
    """A file with its first bytes put back, since a pipe can't seek."""

    def __init__(self, head: bytes, file: IO[bytes]) -> None:
        self._head = head
        self._file = file

    def read(self, size: int = -1) -> bytes:
        if not self._head:
            return self._file.read(size)
        data = self._head[:size]
        self._head = self._head[size:]
        return data


def _blocks_of(file: IO[bytes] | IO[str]) -> Iterator[str]:
    try:
        head = file.read(_BLOCK_BYTES)
        if isinstance(head, str):
            yield head
            yield from iter(lambda: str(file.read(_BLOCK_BYTES)), "")
        else:
            yield from _decoded_blocks(head, file)  # type: ignore[arg-type]
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise BrokenFile("the compressed file is damaged or cut short here.") from error
    except UnicodeError as error:
        raise BrokenFile("the text can't be decoded from here on. Save it as UTF-8.") from error
    except OSError as error:
        raise BrokenFile(f"the file can't be read further: {error.strerror}.") from error


def _decoded_blocks(head: bytes, file: IO[bytes]) -> Iterator[str]:
    read = file.read
    if head.startswith(_GZIP_START):
        read = gzip.GzipFile(fileobj=_Rejoined(head, file)).read1  # `read` loses a cut block.
        head = read(_BLOCK_BYTES)
    while head.startswith(bytes(4)):  # A log that was rotated while it was open begins with these.
        head = head.lstrip(b"\0") or read(_BLOCK_BYTES)
    encoding = json.detect_encoding(head)
    errors = "surrogateescape" if encoding.startswith("utf-8") else "replace"
    decoder = codecs.getincrementaldecoder(encoding)(errors)
    text = decoder.decode(head)
    start = text[:_LOOK_AHEAD_CHARS]
    if "\0" in start and len(_NO_TEXT.findall(start)) > len(start) * _MOST_NOISE:
        raise BrokenFile("this is no text. A log is text, which may be compressed with gzip.")
    yield text
    while block := read(_BLOCK_BYTES):
        yield decoder.decode(block)
    yield decoder.decode(b"", final=True)
