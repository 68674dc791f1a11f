"""`workbench profile`: time a request, tune or sweep its settings, or compare two saved results."""

from argparse import Namespace

import workbench as wb
from workbench.cli.connection import options_of
from workbench.cli.output import INTERRUPTED, emit
from workbench.cli.request_file import choose_request, choose_requests
from workbench.cli.running import lazy_pipeline
from workbench.core.errors import WorkbenchError
from workbench.core.progress import progress_bar
from workbench.profiling.sweep import Sweep, parse_axes
from workbench.protocol.read import RequestLike
from workbench.tracing.pipeline import ModelLike


def run(arguments: Namespace) -> int:
    if arguments.compare:
        before, after = map(wb.Profile.load, arguments.compare)
        return emit(before.compare(after), arguments)
    if arguments.request is None or not (arguments.model or arguments.url):
        raise WorkbenchError(
            "Give a REQUEST with --model or --url, or --compare two saved profiles."
        )
    measure = _sweep if arguments.sweep else _profile
    result = measure(arguments)
    if arguments.save:
        result.save(arguments.save)
    if arguments.csv:
        result.to_csv(arguments.csv)
    if arguments.chrome_trace and isinstance(result, wb.Profile):
        result.to_chrome_trace(arguments.chrome_trace)
    code = emit(result, arguments)
    if isinstance(result, wb.Profile) and result.tuning and result.tuning.ended == "interrupted":
        return INTERRUPTED
    return code


def _request_and_model(arguments: Namespace) -> tuple[RequestLike, ModelLike | None]:
    """A server gets all of the file's requests, and its model is only a name."""
    if not arguments.url:
        return choose_request(arguments).sent, lazy_pipeline(arguments, arguments.model)
    if arguments.attention or arguments.threads is not None:
        raise WorkbenchError("--attention and --threads are for a local model, not for --url.")
    return choose_requests(arguments), arguments.model


def _profile(arguments: Namespace) -> wb.Profile:
    request, model = _request_and_model(arguments)
    title, unit = ("Tuning", "s") if arguments.tune else ("Profiling", "run")
    with progress_bar(title, unit=unit) as progress:
        return wb.profile(
            request,
            model,
            protocol=arguments.protocol,
            url=arguments.url,
            runs=arguments.runs,
            warmup=arguments.warmup,
            concurrency=arguments.concurrency,
            unique_prefixes=arguments.unique_prefixes,
            operators=arguments.operators,
            compile=bool(arguments.compile),
            tune=arguments.tune,
            budget=arguments.budget,
            progress=progress,
            **options_of(arguments),
        )


def _sweep(arguments: Namespace) -> Sweep:
    axes = parse_axes(arguments.sweep)
    if arguments.chrome_trace or arguments.operators or arguments.compile:
        raise WorkbenchError("--sweep goes with none of --chrome-trace, --operators and --compile.")
    if arguments.url and arguments.concurrency != 1:
        raise WorkbenchError("Give --concurrency, or --sweep concurrency=A,B, but not both.")
    if arguments.tune or arguments.budget is not None:
        raise WorkbenchError("--tune chooses its own settings. Leave it out, or leave --sweep out.")
    request, model = _request_and_model(arguments)
    with progress_bar("Profiling") as progress:
        return wb.sweep(
            request,
            model,
            url=arguments.url,
            unique_prefixes=arguments.unique_prefixes,
            protocol=arguments.protocol,
            runs=arguments.runs,
            warmup=arguments.warmup,
            progress=progress,
            **options_of(arguments),
            **axes,
        )
