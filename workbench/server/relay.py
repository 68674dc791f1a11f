"""An upstream's answer on its way to the client: unchanged, but for keys and missing indexes."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Collection

import httpx
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from workbench.core import limits
from workbench.core.finding import Finding
from workbench.server.answer import Answer
from workbench.server.compression import (
    Unpacker,
    UnpackError,
    UnpackLimitError,
    can_unpack,
    codings_of,
    slices,
)
from workbench.server.errors import HttpError
from workbench.server.keys import is_distinctive, spelling_pattern
from workbench.server.recorder import Recording
from workbench.server.stream_mender import StreamMender
from workbench.tracing.served import client_left

HOP_BY_HOP = {
    b"connection",
    b"expect",
    b"host",
    b"keep-alive",
    b"te",
    b"trailer",
    b"transfer-encoding",
    b"upgrade",
}
_LAST_TYPES = rb"(?:message_stop|response\.(?:completed|incomplete|failed))"
_LAST_EVENT_START = re.compile(rb'\n(?:event: ?%b\s|data: ?\{"type": ?"%b")' % ((_LAST_TYPES,) * 2))
_DONE = re.compile(rb"\ndata: ?\[DONE\]\s*\Z")
_OVERLAP_BYTES = 64
_LONGEST_ESCAPE_BYTES = 12


class KeyPatterns:
    """The operator's keys, as patterns for bytes."""

    def __init__(self, keys: Collection[str]) -> None:
        longest_first = sorted(filter(is_distinctive, keys), key=len, reverse=True)
        self.is_empty = not longest_first
        self._plain = [key.encode() for key in longest_first]
        self._whole = [re.compile(spelling_pattern(key).encode()) for key in longest_first]
        self.cut = [
            re.compile(spelling_pattern(key, allow_cut=True).encode()) for key in longest_first
        ]
        self.longest_bytes = max(map(len, keys), default=0) * _LONGEST_ESCAPE_BYTES

    def blank(self, data: bytes) -> bytes:
        """The data with an asterisk for each byte of a key, so that its length stays."""
        for key in self._plain:
            data = data.replace(key, b"*" * len(key))
        if not _may_have_escapes(data):  # The patterns are many times slower.
            return data
        for pattern in self._whole:
            data = pattern.sub(lambda key: b"*" * len(key[0]), data)
        return data


def _may_have_escapes(data: bytes) -> bool:
    return b"\\" in data or b"%" in data or b"+" in data


class KeyFilter:
    """Blanks keys in a body that comes in chunks. It holds back only what may begin a key."""

    def __init__(self, patterns: KeyPatterns) -> None:
        self._patterns = patterns
        self.held = b""
        self.has_blanked = False

    def feed(self, chunk: bytes) -> bytes:
        """What can be passed on now. `held` follows at the body's end."""
        sent = self.held + chunk
        data = self._patterns.blank(sent)
        self.has_blanked |= data != sent
        end = len(data)
        for pattern in self._patterns.cut:
            beginning = pattern.search(data, max(0, len(data) - self._patterns.longest_bytes))
            if beginning:
                end = min(end, beginning.start())
        self.held = data[end:]
        return data[:end]


class _EndWatch:
    """Tells when a stream's last event has come, at which a client may hang up or ask again."""

    def __init__(self) -> None:
        self._tail = b"\n"
        self._is_in_last_event = False

    def is_end(self, chunk: bytes) -> bool:
        data = self._tail + chunk
        self._tail = data[-_OVERLAP_BYTES:]
        self._is_in_last_event = self._is_in_last_event or bool(_LAST_EVENT_START.search(data))
        if self._is_in_last_event and data.endswith((b"\n\n", b"\r\n\r\n")):
            return True
        return bool(_DONE.search(self._tail))


class BrokenUpstream(Exception):
    """Raised into the server, which then drops the connection: the client must see a break too."""


class Relay(Response):
    """The response that passes an answer on, and records it before the client has its end."""

    def __init__(
        self,
        upstream: httpx.Response,
        patterns: KeyPatterns,
        recording: Recording,
        start_s: float,
        mender: StreamMender | None = None,
    ) -> None:
        super().__init__(status_code=upstream.status_code)
        self._upstream = upstream
        self._patterns = patterns
        self._recording = recording
        self._start_s = start_s
        self._mender = mender
        self._encoding = upstream.headers.get("content-encoding", "")
        content_type = upstream.headers.get("content-type", "").lower()
        self._answer = Answer(upstream.status_code, self._encoding, content_type)
        self._is_stream = content_type.startswith("text/event-stream")
        self._has_begun = False
        self.raw_headers = [
            (patterns.blank(name).lower(), patterns.blank(value))
            for name, value in upstream.headers.raw
            if name.lower() not in HOP_BY_HOP
        ]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        passing = asyncio.ensure_future(self._pass_on(scope, receive, send))
        gone = asyncio.ensure_future(receive())
        try:
            await asyncio.wait([passing, gone], return_when=asyncio.FIRST_COMPLETED)
            if passing.done():
                passing.result()
            else:
                is_whole = self._answer.status == 200 or self._upstream.is_closed
                failure = None if is_whole else client_left("before the answer was whole")
                self._recording.finish_soon(self._answer, failure=failure, is_abandoned=True)
        finally:
            self._recording.interrupt(self._answer)  # A stopping app keeps what has come.
            passing.cancel()
            gone.cancel()
            await asyncio.wait([passing])
            await self._upstream.aclose()

    async def _pass_on(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await self._send(self._mended(await self._body()), send)
            return
        except httpx.HTTPError as error:
            problem = f"The upstream's stream broke: {error!r}. Check its log."
            code = "broken-stream" if self._answer.status == 200 else "server-error"
        except UnpackError as error:
            code = "server-error"
            problem = (
                "The upstream's answer was withheld: it can't be checked for the operator's key, "
                f"because {error}."
            )
        problem = self._recording.blank(self._patterns.blank(problem.encode()).decode())
        failure = Finding(code, "error", problem, "response")
        await self._recording.finish(self._answer, failure=failure)
        if self._has_begun:
            raise BrokenUpstream(problem.partition(":")[0])
        await HttpError(502, problem).response(scope)(scope, receive, send)

    async def _send(self, body: AsyncIterator[bytes], send: Send) -> None:
        start = {"status": self.status_code, "headers": self.raw_headers}
        length = dict(self.raw_headers).get(b"content-length", b"")
        left_bytes = int(length) if length.isdigit() else None
        if left_bytes == 0:
            await self._record()
        await send({"type": "http.response.start", **start})
        self._has_begun = True
        watch = _EndWatch()
        async for chunk in body:
            if left_bytes is not None:
                left_bytes -= len(chunk)
            if left_bytes == 0 or watch.is_end(chunk):
                await self._record()
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
        await self._record()
        await send({"type": "http.response.body"})

    async def _record(self) -> None:
        await self._recording.finish(self._answer)

    def _mended(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        """The bytes with what the mender adds, if they are a stream that it can read."""
        is_packed = any(name == b"content-encoding" for name, _ in self.raw_headers)
        if self._mender is None or is_packed or not self._is_stream:
            return chunks
        self.raw_headers = [header for header in self.raw_headers if header[0] != b"content-length"]
        return self._through(self._mender, chunks)

    async def _through(
        self, mender: StreamMender, chunks: AsyncIterator[bytes]
    ) -> AsyncIterator[bytes]:
        async for chunk in chunks:
            ready = mender.feed(chunk)
            self._answer.is_mended = mender.has_mended
            if ready:
                yield ready
        if mender.held:
            yield bytes(mender.held)

    async def _body(self) -> AsyncIterator[bytes]:
        """The bytes for the client. Choosing them may change the headers."""
        chunks = self._received()
        if self._patterns.is_empty:
            return chunks
        if not codings_of(self._encoding):
            return self._blanked(chunks)
        unpacker = Unpacker(self._encoding, limits.CHECKED_BYTES)
        # A stream can't wait until it is known to hold no key.
        if not self._is_stream:
            packed = await _first_bytes(chunks, limits.BODY_BYTES)
            is_whole = len(packed) <= limits.BODY_BYTES
            chunks = _after(packed, chunks)
            if is_whole and not await asyncio.to_thread(self._holds_key, packed):
                return self._blanked(chunks)
        dropped = (b"content-encoding", b"content-length")
        self.raw_headers = [header for header in self.raw_headers if header[0] not in dropped]
        return self._blanked(_unpacked(chunks, unpacker))

    async def _received(self) -> AsyncIterator[bytes]:
        async for chunk in self._upstream.aiter_raw():
            if self._recording.is_traced:
                self._answer.add((time.perf_counter() - self._start_s) * 1000, chunk)
            yield chunk

    async def _blanked(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        key_filter = KeyFilter(self._patterns)
        async for chunk in chunks:
            ready = key_filter.feed(chunk)
            if ready:
                yield ready
        if key_filter.held:
            yield key_filter.held

    def _holds_key(self, packed: bytes) -> bool:
        """Whether compressed bytes hold a key. Only one piece is unpacked at a time."""
        key_filter = KeyFilter(self._patterns)
        try:
            for piece in Unpacker(self._encoding, limits.CHECKED_BYTES).feed(packed):
                key_filter.feed(piece)
                if key_filter.has_blanked:
                    return True
        except UnpackLimitError:
            raise
        except UnpackError:
            pass  # No client can read past the damage either.
        return False


def accepted_encodings(header: bytes) -> bytes:
    """An `Accept-Encoding` without the compressions in which we could not find a key."""
    offers = header.split(b",")
    known = [offer for offer in offers if can_unpack(offer.partition(b";")[0].decode("latin-1"))]
    return b",".join(known).strip() or b"identity"


async def _first_bytes(chunks: AsyncIterator[bytes], limit_bytes: int) -> bytes:
    """All the chunks as one, or as many as pass the limit."""
    data = bytearray()
    async for chunk in chunks:
        data += chunk
        if len(data) > limit_bytes:
            break
    return bytes(data)


async def _after(first: bytes, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    for piece in slices(first):
        yield piece
        await asyncio.sleep(0)  # Nothing else here would let other requests run.
    async for chunk in chunks:
        yield chunk


async def _unpacked(chunks: AsyncIterator[bytes], unpacker: Unpacker) -> AsyncIterator[bytes]:
    async for chunk in chunks:
        pieces = unpacker.feed(chunk)
        # Layers of compression can take long to give nothing.
        while (piece := await asyncio.to_thread(next, pieces, None)) is not None:
            yield piece
