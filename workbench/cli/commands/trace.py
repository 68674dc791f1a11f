"""`workbench trace`: run a request on a model or a server, and show every stage."""

from argparse import Namespace
from functools import partial
from itertools import count

from workbench.cli.connection import options_of
from workbench.cli.output import emit
from workbench.cli.overwrites import files_of, protect
from workbench.cli.redaction import patterns_of
from workbench.cli.request_file import ChosenRequest, choose_request
from workbench.cli.running import lazy_pipeline
from workbench.core.errors import WorkbenchError
from workbench.core.progress import progress_bar
from workbench.core.urls import is_server_url
from workbench.parsing.formats.load import load_format
from workbench.tracing.follow import trace
from workbench.tracing.replay import model_of, parse_setting, template_of
from workbench.tracing.setup import DEFAULT_MODEL
from workbench.tracing.trace import Trace


def run(arguments: Namespace) -> int:
    if arguments.url is None and is_server_url(arguments.model):
        arguments.url = arguments.model
        arguments.model = None
    patterns = patterns_of(arguments)
    if patterns is None:
        result = _traced(arguments, _request(arguments))
    else:
        result = _shared(arguments, patterns)
    if arguments.save:
        result.save(arguments.save)
    # A template or a server that fails is a finding. Any other failure means unusable input.
    failure = result.failure
    if failure is None or failure.stage == "template" or result.chunks:
        return emit(result, arguments)
    if arguments.json or arguments.html:  # The stages before it are still worth having.
        emit(result, arguments)
    raise WorkbenchError(failure.message)


def _shared(arguments: Namespace, patterns: list[str]) -> Trace:
    """The redacted trace. A saved one is not run again, unless a flag says how to run it."""
    request = _request(arguments)
    flags = ("model", "url", "template", "format", "set", "no_generate")
    if request.saved is not None and not any(getattr(arguments, name) for name in flags):
        return request.saved.redacted(patterns)
    return _traced(arguments, request).redacted(patterns)


def _request(arguments: Namespace) -> ChosenRequest:
    changes = dict(map(parse_setting, arguments.set))
    return choose_request(arguments, changes, is_for_server=arguments.url is not None)


def _traced(arguments: Namespace, request: ChosenRequest) -> Trace:
    spec = None
    if arguments.format:
        spec = load_format(arguments.format)  # A bad one fails before a model is downloaded.
    model = _model(arguments, request)
    pipeline = None
    if model is not None:
        protect(arguments, files_of(model, "model"), "the model")
        pipeline = lazy_pipeline(arguments, model)
    template = arguments.template if pipeline is None else None
    if request.saved and not (arguments.model or arguments.template):
        template = template_of(request.saved)
    follow = partial(
        trace,
        request.sent,
        pipeline,
        url=arguments.url,
        protocol=arguments.protocol,
        template=template,
        format=spec,
        **options_of(arguments),
    )
    if arguments.no_generate:
        return follow(generate=False)
    with progress_bar("Generating", unit="delta") as progress:
        deltas = count(1)
        return follow(on_delta=lambda _: progress(next(deltas), None))


def _model(arguments: Namespace, request: ChosenRequest) -> str | None:
    """The model that generates, or with a server the reference, if there is one."""
    model: str | None = arguments.model
    if model is None and request.saved is not None:
        model = model_of(request.saved, arguments.url)
    if arguments.url is not None:
        return model
    return model or request.chat.model or DEFAULT_MODEL
