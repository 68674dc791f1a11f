"""The bytes that someone else's server sent, with their times."""

from dataclasses import dataclass, field

import httpx

from workbench.core import limits
from workbench.protocol.sse import EventSplitter, looks_like_sse
from workbench.tracing.trace import TimedChunk

_KEY_CHARS = 12  # A shorter one, such as "EMPTY", is a placeholder that may be an ordinary word.


@dataclass
class Recording:
    """`secret` is the client's key. It is kept only to blank it if the server repeats it."""

    body: bytes
    secret: str = field(repr=False)
    status: int = 0
    encoding: str | None = None
    chunks: list[tuple[float, bytes]] = field(default_factory=list)
    size: int = 0
    is_whole: bool = False

    def add(self, time_ms: float, chunk: bytes) -> None:
        self.size += len(chunk)
        if self.size <= limits.BODY_BYTES:
            self.chunks.append((time_ms, chunk))

    def events(self) -> list[TimedChunk]:
        """Each event of a stream, or a whole body as one."""
        chunks, whole = self.chunks, b"".join(chunk for _, chunk in self.chunks)
        if self.encoding and chunks:
            whole = httpx.Response(
                200, content=whole, headers={"content-encoding": self.encoding}
            ).content
            chunks = [(chunks[-1][0], whole)]
        if looks_like_sse(whole[:10_000].decode(errors="replace")):
            splitter = EventSplitter()
            found = [
                (ms, data)
                for ms, chunk in [*chunks, (chunks[-1][0], b"\n\n")]
                for data in splitter.feed(chunk)
            ]
        else:
            found = [(chunks[-1][0], whole.decode(errors="replace"))] if chunks else []
        return [
            TimedChunk(
                ms, data.replace(self.secret, "…") if len(self.secret) >= _KEY_CHARS else data
            )
            for ms, data in found
        ]
