"""Timing repeated runs of one request on a local model."""

import threading
from dataclasses import replace

from workbench.core.errors import OutOfMemory, WorkbenchError
from workbench.core.finding import Finding
from workbench.generation.generate import Listener
from workbench.generation.local import speed_settings
from workbench.generation.local.bandwidth import measure_bandwidth, step_weight_bytes
from workbench.generation.local.operator_times import time_operators
from workbench.generation.summary import Generation
from workbench.measuring.stats import Metrics
from workbench.profiling.report import Profile, run_means
from workbench.profiling.resources import ResourceMeter
from workbench.profiling.roofline import Floor, Operators, floor_of, judge_operators
from workbench.protocol.request import ChatRequest
from workbench.tracing.run import Completed, complete, prepare
from workbench.tracing.setup import ModelSetup

_OPERATOR_STEPS = 4


class LocalProfiler:
    """Runs one request again and again, and makes a profile of the runs that were measured."""

    def __init__(
        self,
        setup: ModelSetup,
        request: ChatRequest,
        *,
        cancel: threading.Event,
        compile: bool = False,
        threads: int | None = None,
    ) -> None:
        self._setup = setup
        self._model = setup.backend.model
        self._request = request
        self._cancel = cancel
        self._compile = compile or bool(setup.backend.compile)
        self._threads = threads or setup.backend.threads or speed_settings.thread_count()
        self._meter = ResourceMeter()
        self._measured: list[Completed] = []
        self._first_run_ms: float | None = None
        self._findings: list[Finding] = []
        self.has_run = False

    def run_once(self, *, is_measured: bool) -> bool:
        """Make a warm-up run or a measured one, and return whether to go on.

        Running out of memory becomes a finding. Any other error is raised.
        """
        with speed_settings.using_threads(self._threads):
            run = self._measured_run() if is_measured else self._run()
        self.has_run = True
        if isinstance(run.error, OutOfMemory):
            self._findings.append(Finding.from_error(run.error, "generation"))
        elif run.error:
            raise run.error

        was_cut_short = bool(self._findings) or self._cancel.is_set()
        if not run.choices or not run.choices[0].generation.tokens:
            return not was_cut_short
        if self._first_run_ms is None:
            self._first_run_ms = run.choices[0].generation.metrics["generate_ms"].mean
        if was_cut_short and self._measured:
            return False
        # With no whole run to report, what a cut one measured is better than nothing.
        if is_measured or self._findings:
            self._measured.append(run)
        return not was_cut_short

    def profile(self) -> Profile:
        """The profile of the runs so far."""
        if not self.has_run:
            raise WorkbenchError("Nothing was run, so there is nothing to report.")
        generations = [run.choices[0].generation for run in self._measured]
        metrics_by_run = [_warm_metrics(generation) for generation in generations]
        metrics = Metrics.pooled(metrics_by_run)
        profile = Profile(
            model=self._model.assets.name,
            device=self._model.device.name,
            settings={
                "dtype": self._model.dtype_name,
                "attention": speed_settings.attention_name(self._model.weights),
                "threads": self._threads,
                "compile": self._compile,
            },
            runs=len(generations),
            metrics=metrics,
            run_means=run_means(metrics_by_run),
            waterfall_ms=_pooled_waterfall(generations),
            cold_ms=self._cold_ms(metrics),
            resources=self._meter.figures(self._cache_bytes),
            findings=list(self._findings),
        )
        if not generations:
            return profile
        return replace(profile, tokens=generations[-1].tokens, phases=self._measured[-1].phases)

    def explained_profile(self, *, operators: bool) -> Profile:
        """The profile with the bandwidth floor, and if asked with one more run's operators."""
        floor, by_operator = self._explain(operators=operators)
        return replace(self.profile(), floor=floor, operators=by_operator)

    @property
    def _cache_bytes(self) -> int:
        if not self._measured:
            return 0
        return self._measured[-1].report.cache_bytes

    def _run(self, listener: Listener | None = None) -> Completed:
        setup = self._setup
        # With the prefix cache, every run after the first would skip its prefill.
        backend = replace(setup.backend, reuse_cache=False, threads=None, compile=self._compile)
        prepared = prepare(
            self._request,
            setup.assets,
            template=setup.template,
            media=setup.media,
            runner=setup.runner,
        )
        return complete(prepared, backend, listener=listener, cancel=self._cancel)

    def _measured_run(self) -> Completed:
        return self._meter.measure(self._model.device, self._run)

    def _run_or_raise(self, listener: Listener) -> None:
        error = self._run(listener).error
        if error:
            raise error

    def _explain(self, *, operators: bool) -> tuple[Floor | None, Operators | None]:
        if not self._measured:
            return None, None
        choices = self._measured[-1].choices
        tpot = choices[0].generation.metrics.get("tpot_ms")
        if tpot is None:
            return None, None
        model = self._model
        with speed_settings.using_threads(self._threads), model.lock:
            bandwidth = measure_bandwidth(model.device)
            if bandwidth is None:
                return None, None
            floor = floor_of(step_weight_bytes(model.weights) + self._cache_bytes, bandwidth)
            if not operators:
                return floor, None
            times = time_operators(model.weights, self._run_or_raise, _OPERATOR_STEPS)
        if times is None:
            return floor, None
        step_ms = tpot.mean * len(choices)  # A step makes a token for every choice.
        return floor, judge_operators(times, step_ms, floor)

    def _cold_ms(self, metrics: Metrics) -> dict[str, float]:
        """The costs that are paid only once."""
        cold_ms = {}
        if self._model.load_ms is not None:
            cold_ms["load"] = self._model.load_ms
        if self._first_run_ms is not None:
            cold_ms["first_run"] = self._first_run_ms
            if self._compile and self._measured:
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
