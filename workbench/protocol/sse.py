"""The framing of server-sent events."""

import re
from collections.abc import Iterator

_LINE_END = re.compile(rb"\r\n|\n|\r(?!\Z)")
_FIRST_EVENT = re.compile(
    r"(?:HTTP/.*\n(?:.+\n)*)?(?:\s*\n|:.*\n|(?:event|id|retry):.*\n)*\s*data: ?\{"
)


def looks_like_sse(text: str) -> bool:
    return bool(_FIRST_EVENT.match(text[:10_000].replace("\r\n", "\n")))


class EventSplitter:
    """The data of server-sent events, from bytes that may be cut anywhere."""

    def __init__(self) -> None:
        self._rest: list[bytes] = []
        self._data: list[str] = []

    def feed(self, chunk: bytes) -> Iterator[str]:
        self._rest.append(chunk)
        if b"\n" not in chunk and b"\r" not in chunk:
            return
        *lines, rest = _LINE_END.split(b"".join(self._rest))
        self._rest = [rest]
        for line in lines:
            is_data = line.startswith(b"data:")
            # Captures often lose their blank lines, so a line that begins an object also begins an event.
            if self._data and (
                not line or (is_data and line[5:].lstrip().startswith((b'{"', b"[DONE]")))
            ):
                yield "\n".join(self._data)
                self._data = []
            if is_data:
                self._data.append(line[5:].removeprefix(b" ").decode(errors="replace"))

    def finish(self) -> Iterator[str]:
        yield from self.feed(b"\n\n")
