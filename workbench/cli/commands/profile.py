"""`workbench profile`: time a request, tune or sweep its settings, or compare two saved results."""

from argparse import Namespace

import workbench as wb
from workbench.cli.output import INTERRUPTED, emit
from workbench.cli.request_file import choose_request
from workbench.cli.running import lazy_pipeline
from workbench.core.errors import WorkbenchError
from workbench.core.progress import progress_bar
from workbench.profiling.sweep import Sweep, parse_axes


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


def _profile(arguments: Namespace) -> wb.Profile:
    request = choose_request(arguments)
    model = arguments.model  # For a server, it is only a name.
    if not arguments.url:
        model = lazy_pipeline(arguments, model)
    elif arguments.attention or arguments.threads is not None:
        raise WorkbenchError("--attention and --threads are for a local model, not for --url.")
    title, unit = ("Tuning", "s") if arguments.tune else ("Profiling", "run")
    with progress_bar(title, unit=unit) as progress:
        return wb.profile(
            request.sent,
            model,
            protocol=arguments.protocol,
            url=arguments.url,
            runs=arguments.runs,
            warmup=arguments.warmup,
            concurrency=arguments.concurrency,
            operators=arguments.operators,
            compile=bool(arguments.compile),
            tune=arguments.tune,
            budget=arguments.budget,
            progress=progress,
        )


def _sweep(arguments: Namespace) -> Sweep:
    axes = parse_axes(arguments.sweep)
    if arguments.url or arguments.chrome_trace or arguments.operators or arguments.compile:
        raise WorkbenchError(
            "--sweep goes with none of --url, --chrome-trace, --operators and --compile."
        )
    if arguments.tune or arguments.budget is not None:
        raise WorkbenchError("--tune chooses its own settings. Leave it out, or leave --sweep out.")
    request = choose_request(arguments)
    pipeline = lazy_pipeline(arguments, arguments.model)
    with progress_bar("Profiling") as progress:
        return wb.sweep(
            request.sent,
            pipeline,
            protocol=arguments.protocol,
            runs=arguments.runs,
            warmup=arguments.warmup,
            progress=progress,
            **axes,
        )
