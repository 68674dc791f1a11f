"""The request that a command's REQUEST, `--row` and `--protocol` choose."""

from argparse import Namespace
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import cast
from urllib.parse import unquote

from workbench.cli.output import note
from workbench.cli.overwrites import protect
from workbench.core.errors import RequestError, WorkbenchError
from workbench.core.files import display_name, read_text
from workbench.core.finding import Finding
from workbench.media.parts import modality_of
from workbench.protocol.read import RequestLike, parse_requests, read_request
from workbench.protocol.request import ChatRequest


@dataclass(frozen=True)
class ChosenRequest:
    """One request from a file."""

    sent: RequestLike
    """As the file has it. Given this, the library can point into it and show its conversion."""
    chat: ChatRequest
    """In OpenAI's form."""
    conversion_findings: list[Finding]


def choose_request(arguments: Namespace) -> ChosenRequest:
    """Read and check the request, so that a bad one fails before a model is loaded.

    Its media files are inputs too, so an output that would replace one is refused.
    """
    name = display_name(arguments.request)
    requests = parse_requests(read_text(arguments.request), name)
    sent = requests[_row_index(arguments.row, len(requests), name)]
    return _checked(sent, arguments, name)


def choose_requests(arguments: Namespace) -> RequestLike:
    """All of a file's requests as a list, unless it has only one or `--row` chooses one."""
    name = display_name(arguments.request)
    requests = parse_requests(read_text(arguments.request), name)
    if arguments.row is not None:
        requests = [requests[_row_index(arguments.row, len(requests), name)]]
    for number, sent in enumerate(requests, 1):
        _checked(sent, arguments, f"{name}, request {number}" if len(requests) > 1 else name)
    return requests if len(requests) > 1 else cast(RequestLike, requests[0])


def _checked(sent: RequestLike, arguments: Namespace, name: str) -> ChosenRequest:
    try:
        chat, conversion = read_request(sent, arguments.protocol)
    except RequestError as error:
        raise RequestError(f"{name}: {error}") from error

    media_files = _media_files(chat, media_folder(arguments))
    protect(arguments, media_files, "a media file that the request names")
    return ChosenRequest(sent, chat, conversion.findings if conversion else [])


def media_folder(arguments: Namespace) -> Path:
    """Where the relative paths in a request start: at its file."""
    return Path(arguments.request).parent


def _row_index(row: int | None, total: int, name: str) -> int:
    """The index for `--row`, which counts from 1."""
    if row is None:
        if total > 1:
            note(
                f"{name} has {total} requests, and this is the first. "
                "Choose with --row, or use `workbench audit`."
            )
        return 0
    if not 1 <= row <= total:
        raise WorkbenchError(f"{name} has {total} request(s), so there is no --row {row}.")
    return row - 1


def _media_files(request: ChatRequest, folder: Path) -> Iterator[Path]:
    """Every text in the request's media parts, taken as a path. Most will name no file."""
    for message in request.messages:
        content = message.get("content")
        if not isinstance(content, list):
            continue
        for text in _texts_in([part for part in content if modality_of(part)]):
            location = _without_file_scheme(text)
            yield folder / location
            if location.startswith("~"):
                yield Path(location)


def _texts_in(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from _texts_in(list(value.values()))
    elif isinstance(value, list):
        for item in value:
            yield from _texts_in(item)


def _without_file_scheme(url: str) -> str:
    scheme, _, rest = url.partition(":")
    if scheme.lower() != "file":
        return url
    return unquote(rest.removeprefix("//").removeprefix("localhost"))
