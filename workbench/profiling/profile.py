"""`profile`: one request, several times, on a model or on a server."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from workbench.core.errors import ModelError, RequestError, WorkbenchError
from workbench.core.files import PathLike
from workbench.core.finding import Finding, merge_findings
from workbench.core.validation import as_switch, require_count
from workbench.generation.remote.options import ConnectionOptions
from workbench.media.policy import MediaPolicy
from workbench.profiling.axes import MOST_CONCURRENCY, with_backend_settings
from workbench.profiling.plan import Progress, RunPlan
from workbench.profiling.report import Profile
from workbench.profiling.tuning import budget_seconds
from workbench.profiling.workload import Workload, refuse_server_options, served_name
from workbench.protocol.dialects import Conversion
from workbench.protocol.read import RequestLike, read_request
from workbench.protocol.request import ChatRequest
from workbench.templates.template import TemplateLike
from workbench.tracing.pipeline import ModelLike, setup_of
from workbench.tracing.setup import ModelSetup


def profile(
    request: RequestLike,
    model: ModelLike | None = None,
    *,
    url: str | None = None,
    runs: int = 3,
    warmup: int = 1,
    concurrency: int = 1,
    unique_prefixes: bool = False,
    headers: Mapping[str, str] | None = None,
    ca_file: PathLike | None = None,
    timeout: float | None = None,
    operators: bool = False,
    compile: bool = False,
    tune: bool = False,
    budget: float | None = None,
    template: TemplateLike | None = None,
    media: MediaPolicy | None = None,
    protocol: str | None = None,
    progress: Progress | None = None,
    cancel: threading.Event | None = None,
) -> Profile:
    """Time a request on a model, or with `url` on an OpenAI-compatible server.

    >>> import workbench as wb
    >>> request = {"messages": [{"role": "user", "content": "Count to ten."}], "max_tokens": 4}
    >>> result = wb.profile(request, "HuggingFaceTB/SmolLM2-135M-Instruct", runs=2)
    >>> result.metrics.input_tokens.mean, result.metrics.generated_tokens.mean
    (34.0, 4.0)
    >>> len(result.metrics.tpot_ms.samples)  # Three gaps in each run.
    6

    `operators` adds a run under `torch.profiler`. `compile` uses a static cache and
    `torch.compile`. Running out of memory, or a failing server, gives findings beside what was
    measured.

    For a server, `request` may be a list of requests. Each run sends them all, `concurrency` at a
    time, in OpenAI's form and with the key in OPENAI_API_KEY. `unique_prefixes` starts each with
    a random number, so that the server's prefix cache does not flatter it.

    `tune` tries other dtypes, threads, attention and compiling for `budget` seconds, by default
    300, and puts what it finds in the profile's `tuning`. `progress` then counts seconds.
    """
    require_count("concurrency", concurrency, most=MOST_CONCURRENCY)
    unique_prefixes = as_switch("unique_prefixes", unique_prefixes)
    options = ConnectionOptions.of(headers, ca_file, timeout)
    plan = RunPlan(warmup, runs, cancel or threading.Event(), progress)
    operators = as_switch("operators", operators)
    compile = as_switch("compile", compile)
    tune = as_switch("tune", tune)
    if budget is not None and not tune:
        raise RequestError("A budget is the time for tuning. Add tune, or leave the budget out.")
    budget_s = budget_seconds(budget)

    if url is not None:
        from workbench.profiling.remote import profile_server

        if operators or compile or tune:
            raise RequestError(
                "A server can be timed only from outside. Leave out operators, compile and tune."
            )
        workload = Workload.of(request, protocol, unique_prefixes=unique_prefixes)
        (result,) = profile_server(url, options, served_name(model), workload, plan, [concurrency])
        return result

    refuse_server_options(request, options, unique_prefixes=unique_prefixes)
    chat, conversion = read_request(request, protocol)
    model = model or chat.model
    if model is None or concurrency > 1:
        raise RequestError(
            "Give a model, or a server's URL. Concurrency needs a server; for a local batch, set n."
        )
    if operators and tune:
        raise RequestError("Tuning times whole requests. Use operators or tune, not both.")
    setup = setup_of(model).overridden(template, media)
    compile = compile or bool(setup.backend.compile)
    if operators and compile:
        raise RequestError(
            "A compiled step has no layers to tell apart. Use operators or compile, not both."
        )
    if compile or not tune:  # Tuning starts from whatever the generation config makes of it.
        setup = with_backend_settings(setup, {"compile": compile})
    with _errors_as_sent(conversion):
        if tune:
            from workbench.profiling.tune import tuned_profile

            result = tuned_profile(chat, setup, plan, budget_s)
        else:
            result = _profile_model(chat, setup, plan, operators=operators)

    if conversion is None:
        return result
    return replace(result, findings=merge_findings(result.findings, conversion.findings))


def _profile_model(
    request: ChatRequest, setup: ModelSetup, plan: RunPlan, *, operators: bool
) -> Profile:
    from workbench.profiling.local import NOT_COMPILED, LocalProfiler

    profiler = LocalProfiler(setup, request, cancel=plan.cancel)
    for index in range(plan.total):
        goes_on = profiler.run_once(is_measured=index >= plan.warmup)
        plan.report(index + 1)
        if not goes_on:
            return profiler.profile()
    if setup.backend.compile and not profiler.has_compiled:
        profiler.findings.append(Finding(ModelError.code, "warning", NOT_COMPILED, "generation"))
    return profiler.explained_profile(operators=operators)


@contextmanager
def _errors_as_sent(conversion: Conversion | None) -> Iterator[None]:
    """Make the paths of a block's errors point into the request as it was sent."""
    try:
        yield
    except WorkbenchError as error:
        if conversion is not None:
            sent = conversion.as_sent(Finding(error.code, "error", str(error), path=error.path))
            error.path = sent.path
            error.args = (sent.message,)
        raise
