"""Reading other servers' answers: decoded within a limit, and logged without keys."""

import logging
import zlib

import httpx

from workbench.core import limits
from workbench.core.errors import WorkbenchError
from workbench.core.secrets import blank_url

READABLE_ENCODINGS = {"Accept-Encoding": "gzip, deflate"}
"""The header that asks for what a `BodyDecoder` can read."""

_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


class BodyTooLarge(WorkbenchError):
    """An answer is over its limit once decoded."""


class BodyDecoder:
    """An answer's content from its raw chunks. httpx would unpack a chunk however large it gets."""

    def __init__(self, response: httpx.Response, most_bytes: int) -> None:
        self._encoding = response.headers.get("content-encoding", "").strip().lower()
        self._decompressor = zlib.decompressobj(_GZIP_OR_ZLIB)
        self._most_bytes = most_bytes
        self._room_bytes = most_bytes

    def decode(self, chunk: bytes) -> bytes:
        """What this chunk adds. Raises `BodyTooLarge`, or httpx's `DecodingError`."""
        if self._encoding in ("gzip", "x-gzip", "deflate"):
            chunk = self._decompressed(chunk)
        elif self._encoding not in ("", "identity"):
            raise httpx.DecodingError(f"its encoding {self._encoding[:20]!r} was not asked for")
        self._room_bytes -= len(chunk)
        if self._room_bytes < 0:
            megabytes = self._most_bytes // limits.MB
            raise BodyTooLarge(f"the answer is over the limit of {megabytes} MB")
        return chunk

    def _decompressed(self, chunk: bytes) -> bytes:
        content = bytearray()
        while chunk and len(content) <= self._room_bytes:
            if self._decompressor.eof:  # A gzip stream may have several members.
                self._decompressor = zlib.decompressobj(_GZIP_OR_ZLIB)
            try:
                content += self._decompressor.decompress(chunk, self._room_bytes - len(content) + 1)
            except zlib.error as error:
                raise httpx.DecodingError(f"its compression is broken ({error})") from error
            chunk = self._decompressor.unused_data
        return bytes(content)


def hide_keys_in_logs() -> None:
    """Blank the keys in the URL that httpx logs for each request."""
    logging.getLogger("httpx").addFilter(_blank_urls)


def _blank_urls(record: logging.LogRecord) -> bool:
    if isinstance(record.args, tuple):
        record.args = tuple(map(_blanked_if_url, record.args))
    return True


def _blanked_if_url(value: object) -> object:
    if isinstance(value, httpx.URL):
        return blank_url(str(value))
    return value
