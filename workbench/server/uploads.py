"""Media that the app's page sends once, and the references that stand for them in its request.

A reference is `upload:DIGEST/NAME`. The file with that digest holds the data URL as it came, so a
request comes back byte for byte. Only somebody who has the medium or the reference knows the
digest. `views/static/uploads.js` is the browser's side of this file.
"""

import hashlib
import os
import re
from contextlib import suppress
from pathlib import Path

from platformdirs import user_data_path
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from workbench.core import limits
from workbench.core.errors import WorkbenchError
from workbench.core.write import write_atomically
from workbench.server.errors import HttpError
from workbench.server.history import FOLDER_VARIABLE

_DIGEST_CHARS = 24
_NAME_CHARS = 80
_SHORTEST_UPLOADED_CHARS = 20_000
_DIGEST = re.compile(rf"[0-9a-f]{{{_DIGEST_CHARS}}}")
_QUOTED_REFERENCE = re.compile(rf'"upload:({_DIGEST.pattern})/([\w.-]{{1,{_NAME_CHARS}}})"', re.A)
_DATA_URL = re.compile(r"data:(image|audio|video)/([\w.+-]{1,40});base64,[A-Za-z0-9+/=]+", re.A)
_QUOTED_DATA_URL = re.compile(rf'"{_DATA_URL.pattern}"', re.A)


def inlined(text: str) -> str:
    """A request's text with the data URL of each reference. Raises if a medium is gone."""
    total_chars = len(text)

    def data_url(reference: re.Match[str]) -> str:
        nonlocal total_chars
        url = _read(reference[1], reference[2])
        total_chars += len(url)
        if total_chars > limits.FILE_BYTES:
            megabytes = limits.FILE_BYTES // limits.MB
            raise WorkbenchError(f"The request's media are over {megabytes} MB. Remove some.")
        return f'"{url}"'

    return _QUOTED_REFERENCE.sub(data_url, text)


def referenced(text: str) -> str:
    """A request's text with a reference for each long data URL that can be stored."""

    def reference(quoted: re.Match[str]) -> str:
        url = quoted[0][1:-1]
        if len(url) >= _SHORTEST_UPLOADED_CHARS:
            with suppress(WorkbenchError):  # With a full disk the request is slow, but whole.
                return f'"{_store(url, "")}"'
        return quoted[0]

    return _QUOTED_DATA_URL.sub(reference, text)


def with_file_names(text: str) -> str:
    """A request's text with the file's name for each reference, as a script would have it."""
    return _QUOTED_REFERENCE.sub(r'"\2"', text)


def _folder() -> Path:
    return Path(os.environ.get(FOLDER_VARIABLE) or user_data_path("chat-workbench"), "uploads")


def _store(url: str, name: str) -> str:
    """Keep a data URL, and return its reference."""
    parts = _DATA_URL.fullmatch(url)
    if parts is None:
        raise WorkbenchError("An upload is an image, audio or video as a base64 data URL.")
    digest = hashlib.sha256(url.encode()).hexdigest()[:_DIGEST_CHARS]
    path = _folder() / digest
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if path.exists():
            path.touch()
        else:
            _make_room(len(url))
            write_atomically(path, url.encode())
    except OSError as error:
        raise WorkbenchError(f"The upload can't be stored: {error.strerror}.") from error
    safe_name = re.sub(r"[^\w.-]+", "_", name or f"{parts[1]}.{parts[2]}", flags=re.A)
    return f"upload:{digest}/{safe_name[-_NAME_CHARS:]}"


def _make_room(needed_bytes: int) -> None:
    """Remove the files that were used longest ago, until another of this size fits."""
    files = []
    for path in _folder().iterdir():
        if _DIGEST.fullmatch(path.name):
            with suppress(FileNotFoundError):  # Another app on this folder has removed it.
                files.append((path.stat(), path))
    files.sort(key=lambda file: file[0].st_mtime_ns, reverse=True)
    total_bytes = needed_bytes
    for count, (status, path) in enumerate(files, start=2):
        total_bytes += status.st_size
        if total_bytes > limits.UPLOADS_BYTES or count > limits.UPLOADS:
            path.unlink(missing_ok=True)


def _read(digest: str, name: str) -> str:
    path = _folder() / digest
    try:
        os.utime(path)
        return path.read_text("ascii")
    except (OSError, UnicodeDecodeError) as error:
        message = f"{name} is not on this server any more. Remove it, and attach it again."
        raise WorkbenchError(message) from error


async def _receive(request: Request) -> Response:
    url = (await request.body()).decode("ascii", "replace")
    name = request.query_params.get("name", "")
    return PlainTextResponse(await run_in_threadpool(_store, url, name))


def _send(request: Request) -> Response:
    """The data URL as plain text, so that no upload is ever a page of this origin."""
    digest = request.path_params["digest"]
    if not _DIGEST.fullmatch(digest):
        raise HttpError(404, "There is no such upload.")
    try:
        url = _read(digest, request.path_params["name"][:_NAME_CHARS])
    except WorkbenchError as error:
        raise HttpError(404, str(error)) from error
    return PlainTextResponse(url, headers={"X-Content-Type-Options": "nosniff"})


ROUTES = [Route("/uploads", _receive, methods=["POST"]), Route("/uploads/{digest}/{name}", _send)]
