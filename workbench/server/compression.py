"""Undoing a `Content-Encoding` in small pieces, so that nothing is unpacked past a limit.

httpx unpacks each chunk whole, and a chunk of a few hundred bytes can hold gigabytes.
"""

import importlib
import zlib
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from typing import Protocol

import brotli

from workbench.core import limits
from workbench.core.errors import WorkbenchError
from workbench.core.text import quote

PIECE_BYTES = 2**16
_MOST_LAYERS = 5
_ZSTD_INPUT_BYTES = 128  # Its decoder has no bound on output, but this much holds 4 MB at most.


class UnpackError(WorkbenchError):
    """The bytes are not in the encoding that they claim, or it is not one that we know."""


class UnpackLimitError(UnpackError):
    """The bytes unpack to more than the limit."""


class _Layer(Protocol):
    def feed(self, data: bytes) -> Iterator[bytes]:
        """What these bytes add to the output, in pieces of bounded size."""


class _Zlib:
    """gzip, and deflate with or without its zlib header."""

    def __init__(self) -> None:
        self._head = b""
        self._decoder: zlib._Decompress | None = None

    def feed(self, data: bytes) -> Iterator[bytes]:
        while True:
            if self._decoder is None:
                data = self._head + data
                if len(data) < 2:
                    self._head = data
                    return
                self._head = b""
                self._decoder = zlib.decompressobj(_window_bits(data))
            try:
                piece = self._decoder.decompress(data, PIECE_BYTES)
            except zlib.error as error:
                raise UnpackError(f"its compression is damaged ({error})") from error
            yield piece
            data = self._decoder.unconsumed_tail
            if self._decoder.eof:  # Another member may follow.
                data = self._decoder.unused_data
                self._decoder = None
            elif not data and not piece:
                return


def _window_bits(data: bytes) -> int:
    """zlib's name for the header with which the data begin."""
    if data.startswith(b"\x1f\x8b"):
        return zlib.MAX_WBITS | 16
    if data[0] & 0x0F == zlib.DEFLATED and int.from_bytes(data[:2]) % 31 == 0:
        return zlib.MAX_WBITS
    return -zlib.MAX_WBITS


class _Brotli:
    def __init__(self) -> None:
        self._decoder = brotli.Decompressor()

    def feed(self, data: bytes) -> Iterator[bytes]:
        try:
            piece = self._decoder.process(data, output_buffer_limit=PIECE_BYTES)
            while piece or not self._decoder.can_accept_more_data():
                yield piece
                piece = self._decoder.process(b"", output_buffer_limit=PIECE_BYTES)
        except brotli.error as error:
            raise UnpackError(f"its compression is damaged ({error})") from error


class _Zstd:
    def __init__(self) -> None:
        self._library = importlib.import_module("zstandard")
        self._decoder = self._library.ZstdDecompressor().decompressobj(read_across_frames=True)

    def feed(self, data: bytes) -> Iterator[bytes]:
        try:
            for part in slices(data, _ZSTD_INPUT_BYTES):
                yield self._decoder.decompress(part)
        except self._library.ZstdError as error:
            raise UnpackError(f"its compression is damaged ({error})") from error


_LAYERS: dict[str, Callable[[], _Layer]] = {
    "gzip": _Zlib,
    "x-gzip": _Zlib,
    "deflate": _Zlib,
    "br": _Brotli,
}
if find_spec("zstandard"):  # As in httpx, it is optional.
    _LAYERS["zstd"] = _Zstd


def slices(data: bytes, size: int = PIECE_BYTES) -> Iterator[bytes]:
    """The data in parts of at most `size` bytes."""
    for start in range(0, len(data), size):
        yield data[start : start + size]


def codings_of(header: str) -> list[str]:
    """The compressions that a `Content-Encoding` names, in the order in which they were applied."""
    names = [name.strip().lower() for name in header.split(",")]
    return [name for name in names if name not in ("", "identity")]


def can_unpack(header: str) -> bool:
    """Whether we know every compression that a `Content-Encoding` names."""
    codings = codings_of(header)
    return len(codings) <= _MOST_LAYERS and all(name in _LAYERS for name in codings)


class Unpacker:
    """The content of one body, from its chunks. The limit holds for every layer of compression."""

    def __init__(self, header: str, limit_bytes: int) -> None:
        if not can_unpack(header):
            raise UnpackError(f"its Content-Encoding {quote(header)} is not supported")
        self._layers = [_LAYERS[name]() for name in reversed(codings_of(header))]
        self._limit_bytes = limit_bytes
        self._seen_bytes = [0] * (len(self._layers) + 1)

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        """What a chunk adds to the content. All that fits is given before the limit is raised."""
        return self._through(0, chunk)

    def _through(self, depth: int, data: bytes) -> Iterator[bytes]:
        for piece in slices(data):
            room_bytes = self._limit_bytes - self._seen_bytes[depth]
            self._seen_bytes[depth] += len(piece)
            if depth == len(self._layers):
                yield piece[:room_bytes]
            else:
                for output in self._layers[depth].feed(piece[:room_bytes]):
                    yield from self._through(depth + 1, output)
            if len(piece) > room_bytes:
                megabytes = self._limit_bytes // limits.MB
                raise UnpackLimitError(f"it is over the limit of {megabytes:,} MB")


def unpack(body: bytes, header: str) -> tuple[bytes, UnpackError | None]:
    """A request's content as far as it can be unpacked, and what stopped that, if anything."""
    if not codings_of(header):
        return body, None
    content = bytearray()
    try:
        for piece in Unpacker(header, limits.BODY_BYTES).feed(body):
            content += piece
    except UnpackError as error:
        return bytes(content), error
    return bytes(content), None
