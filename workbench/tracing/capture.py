"""The bytes of one exchange with someone else's server, with their times."""

from dataclasses import dataclass, field

import httpx

from workbench.core import limits
from workbench.protocol.sse import EventSplitter, looks_like_sse
from workbench.tracing.trace import TimedChunk

_SHORTEST_KEY = 12  # A shorter one, such as "EMPTY", is a placeholder and may be an ordinary word.


@dataclass
class Capture:
    """A request's body, and the answer as it arrives."""

    body: bytes
    secret: str = field(repr=False)
    """The client's key. It is kept only to blank it if the server repeats it."""
    status: int = 0
    encoding: str | None = None
    chunks: list[tuple[float, bytes]] = field(default_factory=list)
    size: int = 0
    is_whole: bool = False
    problem: str | None = None
    """Why the server could not be reached, or its answer broke off."""

    def add(self, time_ms: float, chunk: bytes) -> None:
        self.size += len(chunk)
        if self.size <= limits.BODY_BYTES:
            self.chunks.append((time_ms, chunk))

    def events(self) -> list[TimedChunk]:
        """Each event of a stream, or a whole body as one."""
        if not self.chunks:
            return []
        chunks = self.chunks
        last_ms, _ = chunks[-1]
        whole = b"".join(chunk for _, chunk in chunks)
        if self.encoding:
            headers = {"content-encoding": self.encoding}
            whole = httpx.Response(200, content=whole, headers=headers).content
            chunks = [(last_ms, whole)]
        if not looks_like_sse(whole[:10_000].decode(errors="replace")):
            return [self._event(last_ms, whole.decode(errors="replace"))]
        splitter = EventSplitter()
        events = []
        for time_ms, chunk in chunks:
            events += [self._event(time_ms, data) for data in splitter.feed(chunk)]
        return events + [self._event(last_ms, data) for data in splitter.finish()]

    def _event(self, time_ms: float, data: str) -> TimedChunk:
        if len(self.secret) >= _SHORTEST_KEY:
            data = data.replace(self.secret, "…")
        return TimedChunk(time_ms, data)
