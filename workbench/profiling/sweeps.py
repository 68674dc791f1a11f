"""One request under every combination of some settings."""

import threading
from collections.abc import Sequence
from itertools import groupby, product
from typing import TYPE_CHECKING, Any

from workbench.core.errors import RequestError, WorkbenchError
from workbench.core.finding import Finding
from workbench.core.progress import progress_bar
from workbench.core.text import suggestion
from workbench.measuring.stats import differs, margin
from workbench.media.policy import MediaPolicy
from workbench.profiling.record import Profile
from workbench.profiling.running import Progress, check_counts
from workbench.profiling.sweep_record import METRICS, Sweep
from workbench.protocol.reading import RequestLike, as_request, validate
from workbench.protocol.request import ChatRequest, Json
from workbench.templates.template import TemplateLike

if TYPE_CHECKING:
    from workbench.generation.pipeline import Pipeline

# The first two need their own copy of the weights, so they vary slowest.
AXES = ("dtype", "attention", "compile", "threads", "image_tiling", "prompt_tokens", "batch_size")


def sweep(
    request: RequestLike,
    model: Any,
    *,
    runs: int = 3,
    warmup: int = 1,
    template: TemplateLike | None = None,
    media: MediaPolicy | None = None,
    progress: Progress | None = None,
    cancel: threading.Event | None = None,
    **axes: Sequence[Any],
) -> Sweep:
    """Profile every combination of dtype, attention, compile, threads, image_tiling, prompt_tokens and batch_size.

    Each takes a list of values. Runs on the same weights are interleaved, so that drift doesn't pass for an effect,
    and every run generates exactly `max_tokens` (16 if unset). A combination that fails becomes a finding.
    """
    from workbench.profiling.local import Runs

    chat = as_request(request)
    check_counts(runs, warmup)
    combinations = _combinations(axes)
    results: list[tuple[Json, Profile]] = []
    findings: list[Finding] = []
    with progress_bar("Sweeping", progress) as report:
        done, total = 0, len(combinations) * (warmup + runs)
        for weights, group in groupby(combinations, lambda each: {key: each[key] for key in AXES[:2] if key in each}):
            settings = list(group)
            try:
                pipeline = _pipeline(model, weights)
                series = [
                    Runs(
                        pipeline,
                        _request(chat, each, pipeline),
                        template=template,
                        policy=media,
                        compile=bool(each.get("compile")),
                        threads=each.get("threads"),
                        cancel=cancel,
                    )
                    for each in settings
                ]
            except WorkbenchError as error:
                if not weights:
                    raise
                findings.append(_failed(weights, error))
                continue
            live = dict(enumerate(series))
            for index, (at, each) in ((index, pair) for index in range(warmup + runs) for pair in list(live.items())):
                try:
                    if not each.once(measured=index >= warmup):
                        del live[at]
                except WorkbenchError as error:
                    findings.append(_failed(settings[at], error))
                    del live[at]
                report(done := done + 1, total)
            results += [(own, each.profile()) for own, each in zip(settings, series, strict=True)]
    findings += [finding for _, each in results for finding in each.findings]
    results = [(own, each) for own, each in results if each.runs]
    rows = [_row(own, each, results[0][1]) for own, each in results]
    return Sweep(
        str(getattr(model, "name", model)), list(combinations[0]), rows, [each for _, each in results], findings
    )


def parse_axes(words: Sequence[str]) -> dict[str, Any]:
    """From words such as `threads=1,2` and `compile=false,true`."""
    axes: dict[str, Any] = {}
    for name, _, values in (word.partition("=") for word in words):
        switches = {"true": True, "false": False}
        axes[name.replace("-", "_")] = [
            int(each) if each.isdecimal() else switches.get(each.lower(), each) for each in values.split(",") if each
        ]
    if axes:
        _combinations(axes)
    return axes


def _combinations(axes: dict[str, Sequence[Any]]) -> list[Json]:
    for name, values in axes.items():
        if name not in AXES:
            raise RequestError(f"A sweep can't vary {name!r}. {suggestion(name, AXES)}")
        is_count = name in ("threads", "prompt_tokens", "batch_size")
        if isinstance(values, str) or not isinstance(values, Sequence) or not values:
            raise RequestError(f"{name} should be a list of values to try.")
        if is_count and not all(type(value) is int and value > 0 for value in values):
            raise RequestError(f"{name} should hold whole numbers above zero.")
    names = [name for name in AXES if name in axes]
    if not names:
        raise RequestError(f"Name something to vary: {', '.join(AXES)}.")
    return [dict(zip(names, values, strict=True)) for values in product(*(axes[name] for name in names))]


def _failed(settings: Json, error: WorkbenchError) -> Finding:
    return Finding(error.code, "error", f"With {settings}: {error}", "generation")


def _pipeline(model: Any, weights: Json) -> "Pipeline":
    from workbench.generation.pipeline import Pipeline, as_pipeline

    if not weights:
        return as_pipeline(model)
    if isinstance(model, Pipeline):
        return model._reloaded(**weights)
    return Pipeline(model, **weights)


def _request(chat: ChatRequest, settings: Json, pipeline: "Pipeline") -> ChatRequest:
    data = {name: getattr(chat, name) for name in chat.model_fields_set}
    data |= {"ignore_eos": True, "stop": None, "max_tokens": chat.max_tokens or 16}
    if "batch_size" in settings:
        data |= {"n": settings["batch_size"], "temperature": chat.temperature or 0}
    if "image_tiling" in settings:
        data["mm_processor_kwargs"] = {
            **(chat.mm_processor_kwargs or {}),
            "do_image_splitting": bool(settings["image_tiling"]),
        }
    request = validate(ChatRequest, data)
    return _padded(request, settings["prompt_tokens"], pipeline) if "prompt_tokens" in settings else request


def _padded(request: ChatRequest, length: int, pipeline: "Pipeline") -> ChatRequest:
    """Filler in the last message brings the prompt up to `length`. `input_tokens` reports what it came to."""
    exchange = pipeline._exchange(request)
    exchange.prepare()
    filler, last = " the" * (length - exchange.prompt_length), request.messages[-1]
    content = last.get("content") or ""
    padded = content + filler if isinstance(content, str) else [*content, {"type": "text", "text": filler}]
    return request.model_copy(update={"messages": [*request.messages[:-1], {**last, "content": padded}]})


def _row(settings: Json, own: Profile, first: Profile) -> Json:
    row = settings | {
        name: own.metrics[name].mean for name in ("input_tokens", "throughput_tokens_per_s") if name in own.metrics
    }
    for name in (name for name in METRICS if name in own.metrics):
        verdict = "baseline" if own is first else differs(first.run_means.get(name, []), own.run_means[name])
        row |= {
            name: own.metrics[name].mean,
            f"{name}_margin": margin(own.run_means[name]),
            f"{name}_vs_first": verdict,
        }
    return row
