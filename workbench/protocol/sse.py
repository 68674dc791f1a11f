"""The framing of server-sent events."""

import re
from collections.abc import Iterator

_LINE_END = re.compile(rb"\r\n|\n|\r(?!\Z)")  # A final CR may be the first half of a CRLF.
_OTHER_FIELDS = (":", "event:", "id:", "retry:")
_JSON_DATA = ("data: {", "data:{")
_SNIFFED_CHARACTERS = 10_000


def looks_like_sse(text: str) -> bool:
    """Whether the text begins with an event whose data is a JSON object.

    HTTP headers (as `curl -i` prints them), comments and other fields may come first.
    """
    in_headers = text.startswith("HTTP/")
    for line in text[:_SNIFFED_CHARACTERS].split("\n"):
        if line.lstrip().startswith(_JSON_DATA):
            return True
        if in_headers:
            in_headers = line not in ("", "\r")
        elif line.strip() and not line.startswith(_OTHER_FIELDS):
            return False
    return False


class EventSplitter:
    """The data of server-sent events, from bytes that may be cut anywhere."""

    def __init__(self) -> None:
        self._open_line: list[bytes] = []
        self._data_lines: list[str] = []

    def feed(self, chunk: bytes) -> Iterator[str]:
        """The data of each event that this chunk completes."""
        self._open_line.append(chunk)
        if b"\n" not in chunk and b"\r" not in chunk:
            return
        *lines, rest = _LINE_END.split(b"".join(self._open_line))
        self._open_line = [rest]
        for line in lines:
            if self._data_lines and _ends_event(line):
                yield "\n".join(self._data_lines)
                self._data_lines = []
            if line.startswith(b"data:"):
                data = line.removeprefix(b"data:").removeprefix(b" ")
                self._data_lines.append(data.decode(errors="replace"))

    def finish(self) -> Iterator[str]:
        """The data of a last event that no blank line followed."""
        yield from self.feed(b"\n\n")


def _ends_event(line: bytes) -> bool:
    """Whether a line is blank or begins new data: captures often lose their blank lines."""
    if not line.startswith(b"data:"):
        return not line
    return line.removeprefix(b"data:").lstrip().startswith((b'{"', b"[DONE]"))


def split_events(text: str) -> Iterator[str]:
    """The data of each event in a whole captured stream."""
    splitter = EventSplitter()
    yield from splitter.feed(text.encode(errors="replace"))
    yield from splitter.finish()
