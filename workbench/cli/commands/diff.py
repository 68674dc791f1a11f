"""`workbench diff`: compare two templates, models, servers or traces, token by token."""

from argparse import Namespace

from workbench.cli.connection import options_of
from workbench.cli.output import ERRORS_FOUND, emit
from workbench.cli.request_file import choose_request
from workbench.core.errors import WorkbenchError
from workbench.core.files import read_json, read_text
from workbench.core.urls import is_server_url
from workbench.protocol.read import RequestLike
from workbench.tokens.diff import Diff
from workbench.tracing.diff import diff
from workbench.tracing.trace import Trace


def run(arguments: Namespace) -> int:
    result = _compared(arguments)
    code = emit(result, arguments)
    has_cause = any(finding.code != "unchecked-prompt" for finding in result.findings)
    if result.is_unchecked and not has_cause:
        raise WorkbenchError("A side does not tell its prompt, so it is not known if they agree.")
    if arguments.exit_code and (result.changes or has_cause):
        return ERRORS_FOUND
    return code


def _compared(arguments: Namespace) -> Diff:
    if arguments.right is None:
        try:
            traces = [Trace.load(path) for path in (arguments.request, arguments.left)]
        except WorkbenchError as error:
            usage = "diff takes REQUEST LEFT RIGHT, or else two saved traces."
            raise WorkbenchError(f"{usage} {error}") from error
        return diff(*traces, **options_of(arguments))
    return diff(
        _text_or_request(arguments),
        _side(arguments.left),
        _side(arguments.right),
        model=arguments.model,
        protocol=arguments.protocol,
        adapt=not arguments.no_adapt,
        trust_remote_code=arguments.trust_remote_code,
        **options_of(arguments),
    )


def _side(given: str) -> str | Trace:
    """A side as it was given, or the trace in the file that it names."""
    if not given.lower().endswith(".json") or is_server_url(given):
        return given
    try:
        data = read_json(given)
    except WorkbenchError:  # Loading it as a template or a model says what is wrong.
        return given
    if isinstance(data, dict) and data.get("kind") == Trace.kind:
        return Trace.from_saved(data, given)
    return given


def _text_or_request(arguments: Namespace) -> str | RequestLike:
    if arguments.text:
        return read_text(arguments.request)
    has_server = any(map(is_server_url, (arguments.left, arguments.right)))
    return choose_request(arguments, is_for_server=has_server).sent
