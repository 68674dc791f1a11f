"""The request that a command's REQUEST, `--row` and `--protocol` choose."""

from argparse import Namespace
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, cast
from urllib.parse import unquote

from workbench.cli.output import note
from workbench.cli.overwrites import protect
from workbench.core.errors import RequestError, WorkbenchError
from workbench.core.files import display_name, read_text
from workbench.core.finding import Finding
from workbench.media.parts import modality_of
from workbench.protocol.dialects import Conversion
from workbench.protocol.logs.single import as_sent, request_of
from workbench.protocol.read import RequestLike, parse_requests, read_request
from workbench.protocol.request import ChatRequest

if TYPE_CHECKING:
    from workbench.tracing.trace import Trace


@dataclass(frozen=True)
class ChosenRequest:
    """One request from a file."""

    sent: RequestLike
    """As the file has it. Given this, the library can point into it and show its conversion."""
    chat: ChatRequest
    """In OpenAI's form."""
    conversion_findings: list[Finding]
    saved: "Trace | None" = None
    """The trace whose request it is, if the file is a saved one."""


def choose_request(
    arguments: Namespace,
    changes: Mapping[str, object] | None = None,
    *,
    is_for_server: bool = False,
) -> ChosenRequest:
    """Read and check the request, so that a bad one fails before a model is loaded.

    Its media files are inputs too, so an output that would replace one is refused. `changes` are
    those of `--set`. A request for someone else's server may have settings that ours would refuse.
    """
    name = display_name(arguments.request)
    requests = parse_requests(read_text(arguments.request), name)
    sent = requests[_row_index(arguments.row, len(requests), name)]
    sent, saved = _without_trace(sent, name, arguments)
    if changes:
        from workbench.tracing.replay import with_changes

        sent, arguments.protocol = as_sent(sent, arguments.protocol)
        sent = with_changes(sent, changes)
    return replace(_checked(sent, arguments, name, is_for_server=is_for_server), saved=saved)


def choose_requests(arguments: Namespace) -> RequestLike:
    """All of a file's requests as a list, unless it has only one or `--row` chooses one."""
    name = display_name(arguments.request)
    requests = parse_requests(read_text(arguments.request), name)
    if arguments.row is not None:
        requests = [requests[_row_index(arguments.row, len(requests), name)]]
    requests = [_without_trace(sent, name, arguments)[0] for sent in requests]
    for number, sent in enumerate(requests, 1):
        _checked(sent, arguments, f"{name}, request {number}" if len(requests) > 1 else name)
    return requests if len(requests) > 1 else cast(RequestLike, requests[0])


def _checked(
    sent: RequestLike, arguments: Namespace, name: str, *, is_for_server: bool = False
) -> ChosenRequest:
    try:
        if is_for_server:
            chat, conversion = _read_for_server(sent, arguments.protocol)
        else:
            chat, conversion = read_request(sent, arguments.protocol)
    except RequestError as error:
        raise RequestError(f"{name}: {error}") from error

    media_files = _media_files(chat, media_folder(arguments))
    protect(arguments, media_files, "a media file that the request names")
    return ChosenRequest(sent, chat, conversion.findings if conversion else [])


# These import the later stages, which most commands start without.


def _without_trace(
    data: RequestLike, name: str, arguments: Namespace
) -> tuple[RequestLike, "Trace | None"]:
    """The request itself, and the saved trace that held it, if one did."""
    if not isinstance(data, dict) or data.get("kind") != "trace":
        return data, None
    from workbench.tracing.trace import Trace

    saved = Trace.from_saved(data, name)
    sent, protocol = request_of(saved)
    arguments.protocol = arguments.protocol or protocol
    return sent, saved


def _read_for_server(
    sent: RequestLike, protocol: str | None
) -> tuple[ChatRequest, Conversion | None]:
    from workbench.tracing.on_server import OutgoingRequest

    outgoing = OutgoingRequest.of(sent, protocol)
    return outgoing.chat, outgoing.conversion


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
