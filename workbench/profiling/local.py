"""Timing repeated runs of one request on a local model."""

import threading
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from workbench.core.errors import OutOfMemory, WorkbenchError
from workbench.core.finding import Finding
from workbench.core.values import Json
from workbench.generation.local import speed_settings
from workbench.generation.local.bandwidth import measure_bandwidth
from workbench.generation.local.operator_times import time_operators
from workbench.generation.local.step_reads import count_step_reads
from workbench.generation.summary import Generation
from workbench.measuring.stats import Metrics
from workbench.profiling.axes import of_length
from workbench.profiling.failures import as_failure
from workbench.profiling.report import Profile, run_means
from workbench.profiling.resources import ResourceMeter
from workbench.profiling.roofline import Floor, Operators, floor_of, judge_operators
from workbench.protocol.request import ChatRequest
from workbench.tracing.run import Completed, complete, prepare
from workbench.tracing.setup import ModelSetup

Explanation = TypeVar("Explanation")

_WATCHED_STEPS = 4
NOT_COMPILED = (
    "transformers did not compile this model. It declines for offloaded weights, for some "
    "quantizations, and for a model that has no static cache."
)


class LocalProfiler:
    """Runs one request again and again, and makes a profile of the runs that were measured.

    The threads, and whether to compile, are those of the setup's backend.
    """

    def __init__(self, setup: ModelSetup, request: ChatRequest, *, cancel: threading.Event) -> None:
        self.setup = setup
        self.request = request
        self.has_run = False
        self.has_compiled = False
        self.findings: list[Finding] = []
        self.latest: Generation | None = None
        """The first choice of the latest run that gave a token, measured or not."""
        self._model = setup.backend.model
        self._cancel = cancel
        self._threads = setup.backend.threads or speed_settings.thread_count()
        self._meter = ResourceMeter()
        self._measured: list[Completed] = []
        self._first_run_ms: float | None = None

    @property
    def generations(self) -> list[Generation]:
        """The first choice of each measured run."""
        return [run.choices[0].generation for run in self._measured]

    @property
    def settings(self) -> Json:
        """The settings with which the runs were really made."""
        return {
            "dtype": self._model.dtype_name,
            "attention": speed_settings.attention_name(self._model.weights),
            "threads": self._threads,
            "compile": self.has_compiled,
        }

    def run_once(self, *, is_measured: bool) -> bool:
        """Make a warm-up run or a measured one, and return whether to go on.

        Running out of memory becomes a finding, as does any error once there is a measured run to
        lose. Weights that don't load, and other errors, raise.
        """
        run = None
        try:
            run = self._measured_run() if is_measured else self._run(self.request)
            error = run.error
        except Exception as caught:
            error = as_failure(caught)
        if error:
            is_survivable = isinstance(error, OutOfMemory) and self._model.is_loaded
            if not is_survivable and not self._measured:
                raise error
            self.findings.append(Finding.from_error(error, "generation"))
        self.has_run = True

        was_cut_short = error is not None or self._cancel.is_set()
        if run is None or not run.choices or not run.choices[0].generation.tokens:
            return not was_cut_short
        self.latest = run.choices[0].generation
        if self._first_run_ms is None:
            self._first_run_ms = self.latest.metrics["generate_ms"].mean
        if was_cut_short and self._measured:
            return False
        # With no whole run to report, what a cut one measured is better than nothing.
        if is_measured or error:
            self._measured.append(run)
        return not was_cut_short

    def profile(self) -> Profile:
        """The profile of the runs so far."""
        if not self.has_run:
            raise WorkbenchError("Nothing was run, so there is nothing to report.")
        generations = self.generations
        metrics_by_run = [_warm_metrics(generation) for generation in generations]
        metrics = Metrics.pooled(metrics_by_run)
        profile = Profile(
            model=self._model.assets.name,
            device=self._model.device.name,
            settings=self.settings,
            runs=len(generations),
            metrics=metrics,
            run_means=run_means(metrics_by_run),
            waterfall_ms=_pooled_waterfall(generations),
            cold_ms=self._cold_ms(metrics),
            resources=self._meter.figures(self._cache_bytes),
            findings=list(self.findings),
        )
        if not generations:
            return profile
        return replace(profile, tokens=generations[-1].tokens, phases=self._measured[-1].phases)

    def explained_profile(self, *, operators: bool) -> Profile:
        """The profile with the bandwidth floor, and if asked with the time by operator.

        Each takes one more short run, which is not measured. If it fails, a finding says so.
        """
        profile = self.profile()
        if "tpot_ms" not in profile.metrics:
            return profile
        floor = self._attempt("The floor", self._floor)
        by_operator = None
        if operators:
            # A step makes a token for every choice.
            step_ms = profile.metrics["tpot_ms"].mean * len(self._measured[-1].choices)
            by_operator = self._attempt(
                "The time by operator", lambda: self._operators(step_ms, floor)
            )
        return replace(profile, floor=floor, operators=by_operator, findings=list(self.findings))

    @property
    def _cache_bytes(self) -> int:
        if not self._measured:
            return 0
        return self._measured[-1].report.cache_bytes

    def _run(self, request: ChatRequest, *, is_watched: bool = False) -> Completed:
        setup = self.setup
        prepared = prepare(
            request, setup.assets, template=setup.template, media=setup.media, runner=setup.runner
        )
        # With the prefix cache, every run after the first would skip its prefill.
        backend = replace(setup.backend, reuse_cache=False, threads=self._threads)
        if is_watched:  # A compiled step shows neither its layers nor its operators.
            backend = replace(backend, compile=False)
        if prepared.error or is_watched:
            return complete(prepared, backend, cancel=self._cancel)
        with self._model.lock, speed_settings.watching_compile(self._model.weights) as watch:
            completed = complete(prepared, backend, cancel=self._cancel)
        self.has_compiled |= watch.has_compiled
        return completed

    def _measured_run(self) -> Completed:
        return self._meter.measure(self._model.device, lambda: self._run(self.request))

    def _watched_run(self, most_steps: int) -> None:
        """The request's first steps once more, for hooks to watch."""
        tokens = min(most_steps + 1, len(self.generations[-1].tokens))
        run = self._run(of_length(self.request, tokens), is_watched=True)
        if run.error:
            raise run.error

    def _attempt(self, what: str, explain: Callable[[], Explanation]) -> Explanation | None:
        if self._cancel.is_set():
            return None
        try:
            with self._model.lock, speed_settings.using_threads(self._threads):
                return explain()
        except Exception as error:
            failure = as_failure(error)
            message = f"{what} could not be measured, but the timings are whole. {failure}"
            self.findings.append(
                Finding(failure.code, "warning", message, "generation", subject=what)
            )
            return None

    def _floor(self) -> Floor | None:
        # A batch's rows choose more or fewer experts in common, from step to step.
        steps = _WATCHED_STEPS if len(self._measured[-1].choices) > 1 else 1
        reads = count_step_reads(self._model.weights, lambda: self._watched_run(steps))
        if reads is None:
            return None
        bandwidth = measure_bandwidth(self._model.device)
        return floor_of(reads.weight_bytes + self._cache_bytes, bandwidth, reads.caveats)

    def _operators(self, step_ms: float, floor: Floor | None) -> Operators | None:
        model = self._model
        times = time_operators(
            model.weights, model.device, lambda: self._watched_run(_WATCHED_STEPS)
        )
        if times is None:
            return None
        return judge_operators(times, step_ms, floor)

    def _cold_ms(self, metrics: Metrics) -> dict[str, float]:
        """The costs that are paid only once."""
        cold_ms = {}
        if self._model.load_ms is not None:
            cold_ms["load"] = self._model.load_ms
        if self._first_run_ms is not None:
            cold_ms["first_run"] = self._first_run_ms
            if self.has_compiled and self._measured:
                cold_ms["compilation"] = max(self._first_run_ms - metrics["generate_ms"].p50, 0)
        return cold_ms


def _warm_metrics(generation: Generation) -> Metrics:
    return Metrics({name: stat for name, stat in generation.metrics.items() if name != "load_ms"})


def _pooled_waterfall(generations: list[Generation]) -> Metrics:
    """The parts of the time to the first token. A run that lacks a part spent no time on it."""
    samples: dict[str, list[float]] = {}
    for index, generation in enumerate(generations):
        for part, part_ms in generation.waterfall_ms.items():
            samples.setdefault(part, [0.0] * len(generations))[index] = part_ms
    return Metrics.of(samples)
