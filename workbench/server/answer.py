"""An upstream's answer as it arrives, and the events that the history keeps of it."""

from dataclasses import dataclass, field

from workbench.core import limits
from workbench.core.finding import Finding
from workbench.protocol.events import TimedChunk
from workbench.protocol.sse import EventSplitter, looks_like_sse
from workbench.server.compression import Unpacker, UnpackError, UnpackLimitError
from workbench.tracing.served import not_recorded

_LINES_PER_EVENT = 10  # Names, ids, comments and blank lines take time to read too.
_SNIFFED_BYTES = 10_000

_Pieces = list[tuple[float, bytes]]


@dataclass
class Answer:
    """The bytes of an answer, still compressed, each chunk with its time."""

    status: int
    encoding: str = ""
    content_type: str = ""
    is_mended: bool = False
    """Whether the client got it with indexes that it lacks."""
    _chunks: list[tuple[float, bytearray]] = field(default_factory=list)
    _size_bytes: int = 0

    def add(self, time_ms: float, chunk: bytes) -> None:
        """Keep a chunk. Memory is bounded however large or many they are."""
        if self._size_bytes > limits.BODY_BYTES:
            return
        self._size_bytes += len(chunk)
        if len(self._chunks) > limits.ANSWER_EVENTS:
            self._chunks[-1][1].extend(chunk)
        else:
            self._chunks.append((time_ms, bytearray(chunk)))

    def events(self) -> tuple[list[TimedChunk], Finding | None]:
        """Each event of a stream, or a whole body as one, and the finding if some is left out."""
        pieces, cut = self._unpacked()
        if not pieces:
            return [], cut
        whole = b"".join(piece for _, piece in pieces)
        head = whole.lstrip()[:_SNIFFED_BYTES].decode(errors="replace")
        is_labelled_stream = self.content_type.startswith("text/event-stream")
        if looks_like_sse(head) or (is_labelled_stream and not head.startswith("{")):
            events, too_many = _split(pieces, is_cut=cut is not None)
            if events:
                return events, too_many or cut
        last_ms, _ = pieces[-1]
        return [TimedChunk(last_ms, whole.decode(errors="replace"))], cut

    def _unpacked(self) -> tuple[_Pieces, Finding | None]:
        pieces: _Pieces = []
        try:
            unpacker = Unpacker(self.encoding, limits.BODY_BYTES)
            for time_ms, chunk in list(self._chunks):
                for piece in unpacker.feed(bytes(chunk)):
                    pieces.append((time_ms, piece))
        except UnpackLimitError as error:
            return pieces, not_recorded(f"The answer was cut here, because {error}.")
        except UnpackError as error:
            return pieces, not_recorded(f"The answer can't be decoded whole, because {error}.")
        return pieces, None


def _split(pieces: _Pieces, *, is_cut: bool) -> tuple[list[TimedChunk], Finding | None]:
    splitter = EventSplitter()
    events: list[TimedChunk] = []
    most_lines = limits.ANSWER_EVENTS * _LINES_PER_EVENT
    lines = 0
    for time_ms, piece in pieces:
        if not lines:  # Keep-alives may come first.
            piece = piece.lstrip()
            lines = len(piece[:1])
        lines += max(piece.count(b"\n"), piece.count(b"\r"))
        events += [TimedChunk(time_ms, data) for data in splitter.feed(piece)]
        if len(events) > limits.ANSWER_EVENTS or lines > most_lines:
            limit = f"the limit of {limits.ANSWER_EVENTS:,} events or {most_lines:,} lines"
            cut = not_recorded(f"The answer was cut here, because it is over {limit}.")
            return events[: limits.ANSWER_EVENTS], cut
    if not is_cut:  # Half an event that we cut is not the server's fault.
        events += [TimedChunk(time_ms, data) for data in splitter.finish()]
    return events, None
