"""`workbench trace`: run a request on a model, and show every stage."""

from argparse import Namespace
from functools import partial
from itertools import count

from workbench.cli.output import emit
from workbench.cli.overwrites import files_of, protect
from workbench.cli.request_file import choose_request
from workbench.cli.running import lazy_pipeline
from workbench.core.errors import WorkbenchError
from workbench.core.progress import progress_bar
from workbench.parsing.formats.load import load_format
from workbench.tracing.follow import trace
from workbench.tracing.setup import DEFAULT_MODEL
from workbench.tracing.trace import Trace


def run(arguments: Namespace) -> int:
    result = _traced(arguments)
    if arguments.save:
        result.save(arguments.save)
    # A template that fails is a finding. Any other failure means that the input was unusable.
    if result.failure is None or result.failure.stage == "template":
        return emit(result, arguments)
    if arguments.json or arguments.html:  # The stages before it are still worth having.
        emit(result, arguments)
    raise WorkbenchError(result.failure.message)


def _traced(arguments: Namespace) -> Trace:
    request = choose_request(arguments)
    spec = None
    if arguments.format:
        spec = load_format(arguments.format)  # A bad one fails before a model is downloaded.
    model = arguments.model or request.chat.model or DEFAULT_MODEL
    protect(arguments, files_of(model, "model"), "the model")
    pipeline = lazy_pipeline(arguments, model)
    follow = partial(trace, request.sent, pipeline, protocol=arguments.protocol, format=spec)
    if arguments.no_generate:
        return follow(generate=False)
    with progress_bar("Generating", unit="delta") as progress:
        deltas = count(1)
        return follow(on_delta=lambda _: progress(next(deltas), None))
