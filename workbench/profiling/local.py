"""Repeated runs of one request on a pipeline."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from workbench.core.errors import OutOfMemory, WorkbenchError
from workbench.core.finding import Finding
from workbench.generation.controls import Controls, Piece
from workbench.generation.exchange import Exchange
from workbench.measuring.stats import Metrics
from workbench.media.policy import MediaPolicy
from workbench.profiling import roofline
from workbench.profiling.report import Floor, Operators, Profile, run_means
from workbench.profiling.resources import Resources
from workbench.protocol.request import ChatRequest
from workbench.templates.template import TemplateLike
from workbench.tracing.pipeline import Pipeline, exchange_on

_OPERATOR_STEPS = 4


class Runs:
    """The prefix cache is off, or every run after the first would skip its prefill."""

    def __init__(
        self,
        pipeline: Pipeline,
        request: ChatRequest,
        *,
        template: TemplateLike | None = None,
        policy: MediaPolicy | None = None,
        compile: bool = False,
        threads: int | None = None,
        cancel: threading.Event | None = None,
    ) -> None:
        self._pipeline, self._request, self._template, self._policy = (
            pipeline,
            request,
            template,
            policy,
        )
        self._compile, self._threads = compile, threads or torch.get_num_threads()
        self._cancel = cancel or threading.Event()
        self._measured: list[Exchange] = []
        self._last: Exchange | None = None
        self._first_ms: float | None = None
        self._resources = Resources()
        self.findings: list[Finding] = []

    def _exchange(self, controls: Controls) -> Exchange:
        controls.reuse_cache = False
        controls.generate_arguments = _compiled() if self._compile else {}
        return exchange_on(
            self._pipeline,
            self._request,
            template=self._template,
            policy=self._policy,
            controls=controls,
        )

    def once(self, *, measured: bool) -> bool:
        """Returns whether it is worth going on."""
        with _using_threads(self._threads), ExitStack() as stack:
            self._last = exchange = self._exchange(Controls(cancel=self._cancel))
            if measured:
                with exchange.watch.phase("waiting"):
                    stack.enter_context(self._resources.watching(exchange))
            try:
                exchange.prepare()
                exchange.generate()
            except OutOfMemory as error:
                self.findings.append(Finding.from_error(error, "generation"))
                measured = not self._measured  # What a cut run measured is better than nothing.
        if (
            exchange.generations
            and exchange.generations[0].tokens
            and (measured or self._first_ms is None)
        ):
            if self._cancel.is_set() and self._measured:
                return False
            self._first_ms = self._first_ms or exchange.generations[0].metrics["generate_ms"].mean
            self._measured += [exchange] if measured else []
        return not self.findings and not self._cancel.is_set()

    def explain(self, *, operators: bool) -> tuple[Floor | None, Operators | None]:
        if (
            not self._measured
            or self.findings
            or "tpot_ms" not in self._measured[-1].generations[0].metrics
        ):
            return None, None
        last = self._measured[-1]
        step_ms = last.generations[0].metrics["tpot_ms"].mean * len(last.generations)

        def run(listener: Callable[[Piece], bool]) -> None:
            exchange = self._exchange(Controls(listener))
            exchange.prepare()
            exchange.generate()

        with _using_threads(self._threads), last.model.lock:
            try:
                floor = roofline.floor_of(last.model.weights, last.model.device, last.cache_bytes)
            except RuntimeError:  # No room for the tensor that measures bandwidth.
                return None, None
            if not operators:
                return floor, None
            return floor, roofline.operators_of(
                last.model.weights, run, _OPERATOR_STEPS, step_ms, floor
            )

    def profile(self, floor: Floor | None = None, operators: Operators | None = None) -> Profile:
        if self._last is None:
            raise WorkbenchError("Nothing was run, so there is nothing to report.")
        model, runs = self._last.model, [each.generations[0] for each in self._measured]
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
            model=model.name,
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
            resources=self._resources.figures(self._measured[-1].cache_bytes if runs else 0),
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
