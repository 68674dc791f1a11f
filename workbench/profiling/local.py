"""Repeated runs of one request on a pipeline."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch

from workbench.core.errors import OutOfMemory, WorkbenchError
from workbench.core.finding import Finding
from workbench.generation.generate import Listener
from workbench.measuring.stats import Metrics
from workbench.profiling import roofline
from workbench.profiling.report import Floor, Operators, Profile, run_means
from workbench.profiling.resources import Resources
from workbench.protocol.request import ChatRequest
from workbench.tracing.run import Completed, complete, prepare
from workbench.tracing.setup import ModelSetup

_OPERATOR_STEPS = 4


class Runs:
    """The prefix cache is off, or every run after the first would skip its prefill."""

    def __init__(
        self,
        setup: ModelSetup,
        request: ChatRequest,
        *,
        compile: bool = False,
        threads: int | None = None,
        cancel: threading.Event | None = None,
    ) -> None:
        self._setup = setup
        self._request = request
        self._model = setup.backend.model
        self._compile, self._threads = compile, threads or torch.get_num_threads()
        self._cancel = cancel or threading.Event()
        self._measured: list[Completed] = []
        self._has_run = False
        self._first_ms: float | None = None
        self._resources = Resources()
        self.findings: list[Finding] = []

    def _run(
        self, listener: Listener | None = None, cancel: threading.Event | None = None
    ) -> Completed:
        setup = self._setup
        arguments = _compiled() if self._compile else {}
        backend = replace(setup.backend, reuse_cache=False, generate_arguments=arguments)
        prepared = prepare(self._request, setup.assets, template=setup.template, media=setup.media)
        return complete(prepared, backend, listener=listener, cancel=cancel)

    def once(self, *, measured: bool) -> bool:
        """Returns whether it is worth going on."""
        with _using_threads(self._threads):
            if measured:
                run = self._resources.measure(
                    self._model.device, lambda: self._run(cancel=self._cancel)
                )
            else:
                run = self._run(cancel=self._cancel)
        self._has_run = True
        if isinstance(run.error, OutOfMemory):
            self.findings.append(Finding.from_error(run.error, "generation"))
            measured = not self._measured  # What a cut run measured is better than nothing.
        elif run.error:
            raise run.error
        if (
            run.choices
            and run.choices[0].generation.tokens
            and (measured or self._first_ms is None)
        ):
            if self._cancel.is_set() and self._measured:
                return False
            self._first_ms = self._first_ms or run.choices[0].generation.metrics["generate_ms"].mean
            self._measured += [run] if measured else []
        return not self.findings and not self._cancel.is_set()

    def explain(self, *, operators: bool) -> tuple[Floor | None, Operators | None]:
        if not self._measured or self.findings:
            return None, None
        last, model = self._measured[-1], self._model
        metrics = last.choices[0].generation.metrics
        if "tpot_ms" not in metrics:
            return None, None
        step_ms = metrics["tpot_ms"].mean * len(last.choices)

        def run(listener: Listener) -> None:
            if error := self._run(listener).error:
                raise error

        with _using_threads(self._threads), model.lock:
            try:
                floor = roofline.floor_of(model.weights, model.device, last.report.cache_bytes)
            except RuntimeError:  # No room for the tensor that measures bandwidth.
                return None, None
            if not operators:
                return floor, None
            return floor, roofline.operators_of(model.weights, run, _OPERATOR_STEPS, step_ms, floor)

    def profile(self, floor: Floor | None = None, operators: Operators | None = None) -> Profile:
        if not self._has_run:
            raise WorkbenchError("Nothing was run, so there is nothing to report.")
        model, runs = self._model, [each.choices[0].generation for each in self._measured]
        each_run = [
            {name: stat for name, stat in run.metrics.items() if name != "load_ms"} for run in runs
        ]
        metrics = Metrics.pooled(each_run)
        parts = dict.fromkeys(part for run in runs for part in run.waterfall_ms)
        cold = {"load": model.load_ms, "first_run": self._first_ms}
        if self._compile and self._first_ms and runs:
            cold["compilation"] = max(self._first_ms - metrics["generate_ms"].p50, 0)
        dtype, attention = (
            str(model.weights.dtype).removeprefix("torch."),
            model.weights.config._attn_implementation,
        )
        return Profile(
            model=model.assets.name,
            device=model.device.name,
            settings={
                "dtype": dtype,
                "attention": attention,
                "threads": self._threads,
                "compile": self._compile,
            },
            runs=len(runs),
            metrics=metrics,
            run_means=run_means(each_run),
            waterfall_ms=Metrics.of(
                {part: [run.waterfall_ms.get(part, 0.0) for run in runs] for part in parts}
            ),
            cold_ms={name: value for name, value in cold.items() if value is not None},
            resources=self._resources.figures(self._measured[-1].report.cache_bytes if runs else 0),
            floor=floor,
            operators=operators,
            tokens=runs[-1].tokens if runs else [],
            phases=self._measured[-1].phases if runs else [],
            findings=self.findings,
        )


def _compiled() -> dict[str, Any]:
    """On CUDA, the default mode records CUDA graphs."""
    from transformers import CompileConfig

    config = CompileConfig()
    config._compile_all_devices = True
    return {"cache_implementation": "static", "compile_config": config}


@contextmanager
def _using_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
