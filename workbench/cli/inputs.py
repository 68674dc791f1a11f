"""From flags and files to what the library takes."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from workbench.cli.output import note
from workbench.core.errors import RequestError, WorkbenchError
from workbench.core.files import display_name, read_json, read_text
from workbench.media.policy import MediaPolicy
from workbench.protocol.read import parse_requests, read_request
from workbench.tokens.load import check_model


def request_of(arguments: Namespace) -> Any:
    """As the file has it, so that a conversion can be shown, and checked, so that a bad one fails early."""
    name = display_name(arguments.request)
    requests = parse_requests(read_text(arguments.request), name)
    row = 1 if arguments.row is None else arguments.row
    if not 1 <= row <= len(requests):
        raise WorkbenchError(f"{name} has {len(requests)} request(s), so there is no --row {row}.")
    if requests[1:] and arguments.row is None:
        note(
            f"{name} has {len(requests)} requests, and this is the first. Choose with --row, or use `workbench audit`."
        )
    try:
        read_request(requests[row - 1])
    except RequestError as error:
        raise RequestError(f"{name}: {error}") from error
    return requests[row - 1]


def tools_of(path: str | None) -> Any:
    given = None if path is None else read_json(path)
    return given.get("tools", [given]) if isinstance(given, dict) else given


def media_policy(arguments: Namespace, **more: Any) -> MediaPolicy:
    """Relative paths in a request start at its file."""
    limits = dict(each.partition("=")[::2] for each in arguments.media_limit)
    if not all(
        kind in ("image", "audio", "video") and value.isdecimal() for kind, value in limits.items()
    ):
        raise WorkbenchError("--media-limit takes image=N, audio=N or video=N.")
    options = more or {"folder": Path(arguments.request).parent}
    per_request = {kind: int(value) for kind, value in limits.items()}
    return MediaPolicy(embeddings=arguments.enable_embeddings, per_request=per_request, **options)


def pipeline_of(arguments: Namespace, model: str) -> Any:
    check_model(model)  # Before the seconds that torch takes to import.
    from workbench.tracing.pipeline import Pipeline

    return Pipeline(
        model,
        arguments.device,
        arguments.dtype,
        template=arguments.template,
        media=media_policy(arguments),
        logits_processor_pattern=arguments.logits_processor_pattern,
        trust_remote_code=arguments.trust_remote_code,
        lazy=True,
    )


def require_writable(arguments: Namespace, *flags: str) -> None:
    """Found before the work is done, not after. An input is never overwritten."""
    read = [getattr(arguments, name, None) for name in ("request", "template", "dataset")]
    for path in filter(None, (getattr(arguments, flag) for flag in flags)):
        target = Path(path).expanduser()
        if not target.parent.is_dir() or target.is_dir():
            raise WorkbenchError(
                f"Cannot write {path}: it is a folder, or its folder does not exist. Check the path."
            )
        if any(each and Path(each).resolve() == target.resolve() for each in read):
            raise WorkbenchError(f"Writing {path} would overwrite an input. Choose another name.")
