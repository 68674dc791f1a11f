"""A request's body: receiving it, and turning it into text."""

import json
from dataclasses import dataclass

from starlette.requests import ClientDisconnect, Request

from workbench.core.errors import WorkbenchError
from workbench.core.files import decode
from workbench.server.compression import UnpackLimitError, unpack
from workbench.server.errors import HttpError


@dataclass(frozen=True)
class Body:
    """The bytes that a client sent, with the error that ended their receipt, if one did."""

    data: bytes
    encoding: str
    error: HttpError | None = None

    @classmethod
    async def receive(cls, request: Request) -> "Body":
        encoding = ", ".join(request.headers.getlist("content-encoding"))
        data = bytearray()
        error = None
        try:
            async for chunk in request.stream():
                data += chunk
        except ClientDisconnect:
            error = HttpError(499, "The client has gone.")
        except HttpError as refusal:
            error = refusal
        return cls(bytes(data), encoding, error)

    def text(self) -> tuple[str, HttpError | None]:
        """The body as text, as far as that can be had, and why it is not a whole request."""
        content, unpack_error = unpack(self.data, self.encoding)
        error = self.error
        if unpack_error and not error:
            status = 413 if isinstance(unpack_error, UnpackLimitError) else 400
            error = HttpError(status, f"The body can't be unpacked, because {unpack_error}.")
        # Bytes that may be compressed can't be searched for keys, so they are not kept.
        if unpack_error and not content and _is_text(self.data):
            content = self.data
        try:
            decode(content, "The body")
        except WorkbenchError as undecodable:
            error = error or HttpError.of(undecodable)
        return content.decode(json.detect_encoding(content), "backslashreplace"), error


def _is_text(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True
