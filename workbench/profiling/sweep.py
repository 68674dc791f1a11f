"""One request under every combination of some settings."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import count, groupby, product
from typing import TYPE_CHECKING, Any

from workbench.core.errors import RequestError, WorkbenchError
from workbench.core.files import PathLike
from workbench.core.finding import Finding
from workbench.core.progress import progress_bar
from workbench.core.record import Record
from workbench.core.text import suggestion
from workbench.core.values import Json
from workbench.core.write import write_csv
from workbench.measuring.stats import differs, margin
from workbench.media.policy import MediaPolicy
from workbench.profiling.profile import Progress, check_counts
from workbench.profiling.report import Profile
from workbench.protocol.read import RequestLike, as_request, validate
from workbench.protocol.request import ChatRequest
from workbench.templates.template import TemplateLike
from workbench.tracing.pipeline import setup_of
from workbench.tracing.run import prepare
from workbench.tracing.setup import ModelSetup

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame


METRICS = ("ttft_ms", "tpot_ms")


@dataclass(frozen=True)
class Sweep(Record):
    """`rows` has, for each combination, its means, their 95% margins, and how they stand to the first row's."""

    view = "Sweep"

    model: str
    axes: list[str]
    rows: list[Json]
    profiles: list[Profile]
    findings: list[Finding]

    def to_dataframe(self) -> "DataFrame":
        import pandas as pd

        return pd.DataFrame(self.rows)

    def to_csv(self, path: PathLike) -> None:
        names = list(dict.fromkeys(name for row in self.rows for name in row))
        write_csv(path, [names, *([row.get(name) for name in names] for row in self.rows)])

    def figure(self) -> "Figure":
        from workbench.profiling.figures import bars_figure

        labels = [", ".join(f"{axis}={row[axis]}" for axis in self.axes) for row in self.rows]
        panels = {
            name: [(row.get(name, 0), row.get(f"{name}_margin") or 0) for row in self.rows]
            for name in METRICS
        }
        return bars_figure(labels, panels)


if TYPE_CHECKING:
    from workbench.profiling.local import Runs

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

    chat, cancel = as_request(request), cancel or threading.Event()
    check_counts(runs, warmup)
    combinations = _combinations(axes)
    results: list[tuple[Json, Profile]] = []
    findings: list[Finding] = []

    def runs_for(settings: Json, setup: ModelSetup) -> Runs:
        options: Json = {
            "compile": bool(settings.get("compile")),
            "threads": settings.get("threads"),
            "cancel": cancel,
        }
        return Runs(setup, _request(chat, settings, setup), **options)

    with progress_bar("Sweeping", progress) as report:
        done, total = count(1), len(combinations) * (warmup + runs)
        for weights, group in groupby(
            combinations, lambda each: {key: each[key] for key in AXES[:2] if key in each}
        ):
            if cancel.is_set():
                break
            try:
                setup = _setup(model, weights).overridden(template, media)
                series = [(settings, runs_for(settings, setup)) for settings in group]
            except WorkbenchError as error:
                if not weights:
                    raise
                findings.append(_failed(weights, error))
                continue
            findings += _take_turns(series, warmup, runs, lambda: report(next(done), total))
            results += [(settings, each.profile()) for settings, each in series]
    findings += [finding for _, each in results for finding in each.findings]
    results = [(settings, each) for settings, each in results if each.runs]
    rows = [_row(settings, each, results[0][1]) for settings, each in results]
    name = str(getattr(getattr(model, "assets", model), "name", model))
    return Sweep(name, list(combinations[0]), rows, [each for _, each in results], findings)


def _take_turns(
    series: list[tuple[Json, "Runs"]], warmup: int, runs: int, ran: Callable[[], Any]
) -> list[Finding]:
    """One run of each in every round. Returns the findings of those that failed."""
    live, failures = list(series), []
    for index in range(warmup + runs):
        for settings, each in list(live):
            try:
                goes_on = each.once(measured=index >= warmup)
            except WorkbenchError as error:
                failures.append(_failed(settings, error))
                goes_on = False
            if not goes_on:
                live.remove((settings, each))
            ran()
    return failures


def parse_axes(words: Sequence[str]) -> dict[str, Any]:
    """From words such as `threads=1,2` and `compile=false,true`."""
    axes: dict[str, Any] = {}
    for name, _, values in (word.partition("=") for word in words):
        switches = {"true": True, "false": False}
        axes[name.replace("-", "_")] = [
            int(each) if each.isdecimal() else switches.get(each.lower(), each)
            for each in values.split(",")
            if each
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
    return [
        dict(zip(names, values, strict=True)) for values in product(*(axes[name] for name in names))
    ]


def _failed(settings: Json, error: WorkbenchError) -> Finding:
    return Finding(error.code, "error", f"With {settings}: {error}", "generation")


def _setup(model: Any, weights: Json) -> ModelSetup:
    setup = setup_of(model)
    if not weights:
        return setup
    variant = setup.backend.model.variant(**weights)
    variant.load()
    return replace(setup, backend=replace(setup.backend, model=variant))


def _request(chat: ChatRequest, settings: Json, setup: ModelSetup) -> ChatRequest:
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
    return (
        _padded(request, settings["prompt_tokens"], setup)
        if "prompt_tokens" in settings
        else request
    )


def _padded(request: ChatRequest, length: int, setup: ModelSetup) -> ChatRequest:
    """Filler in the last message brings the prompt up to `length`. `input_tokens` reports what it came to."""
    prepared = prepare(request, setup.assets, template=setup.template, media=setup.media)
    if prepared.error:
        raise prepared.error
    filler, last = " the" * (length - len(prepared.tokens or ())), request.messages[-1]
    content = last.get("content") or ""
    padded = (
        content + filler
        if isinstance(content, str)
        else [*content, {"type": "text", "text": filler}]
    )
    return request.model_copy(
        update={"messages": [*request.messages[:-1], {**last, "content": padded}]}
    )


def _row(settings: Json, own: Profile, first: Profile) -> Json:
    row = settings | {
        name: own.metrics[name].mean
        for name in ("input_tokens", "throughput_tokens_per_s")
        if name in own.metrics
    }
    for name in (name for name in METRICS if name in own.metrics):
        verdict = (
            "baseline"
            if own is first
            else differs(first.run_means.get(name, []), own.run_means[name])
        )
        row |= {
            name: own.metrics[name].mean,
            f"{name}_margin": margin(own.run_means[name]),
            f"{name}_vs_first": verdict,
        }
    return row
