"""Repeated runs of one request on a pipeline."""

import statistics
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from workbench.core.errors import OutOfMemory, WorkbenchError
from workbench.core.finding import Finding
from workbench.generation.controls import Controls, Piece
from workbench.generation.exchange import Exchange
from workbench.generation.pipeline import Pipeline
from workbench.measuring.devices import Device
from workbench.measuring.stats import Metrics
from workbench.media.policy import MediaPolicy
from workbench.profiling import causes
from workbench.profiling.record import Floor, Operators, Profile, run_means
from workbench.protocol.request import ChatRequest
from workbench.templates.template import TemplateLike

_SENSOR_SECONDS = 0.1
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
        self._pipeline, self._request, self._policy, self._cancel = (
            pipeline,
            request,
            policy,
            cancel or threading.Event(),
        )
        self._compile, self._threads = compile, threads or torch.get_num_threads()
        self._template = template
        self._measured: list[Exchange] = []
        self._last: Exchange | None = None
        self._first_ms: float | None = None
        self._readings: list[dict[str, float]] = []
        self._joules: list[float] = []
        self._memory: dict[str, int] = {}
        self.findings: list[Finding] = []

    def _exchange(self, listener: Callable[[Piece], Any] | None = None) -> Exchange:
        arguments = _compiled() if self._compile else {}
        controls = Controls(
            listener, threading.Event() if listener else self._cancel, False, generate_arguments=arguments
        )
        return self._pipeline._exchange(self._request, template=self._template, policy=self._policy, controls=controls)

    def once(self, *, measured: bool) -> bool:
        """Returns whether it is worth going on."""
        with _using_threads(self._threads):
            self._last = exchange = self._exchange()
            try:
                with exchange.watch.phase("waiting"):
                    sensing = self._sensing(exchange) if measured else None
                exchange.prepare()
                exchange.generate()
            except OutOfMemory as error:
                self.findings.append(Finding.from_error(error, "generation"))
                measured = not self._measured  # What a cut run measured is better than nothing.
            finally:
                if sensing:
                    sensing()
        if exchange.generations and exchange.generations[0].tokens and (measured or self._first_ms is None):
            if self._cancel.is_set() and self._measured:
                return False
            self._first_ms = self._first_ms or exchange.generations[0].metrics["generate_ms"].mean
            self._measured += [exchange] if measured else []
        return not self.findings and not self._cancel.is_set()

    def _sensing(self, exchange: Exchange) -> Callable[[], None]:
        """Start sampling the device. Returns the function that stops it."""
        device: Device = exchange.model.device
        device.reset_peak()
        done, energy = threading.Event(), device.energy_joules()

        def sample() -> None:
            while not done.wait(_SENSOR_SECONDS):
                self._readings.append(device.sensors())

        def stop() -> None:
            done.set()
            thread.join()
            self._readings.append(device.sensors())
            tokens, spent = sum(len(each.token_ids) for each in exchange.generations), device.energy_joules()
            self._joules += (
                [(spent - energy) / tokens] if energy is not None and spent and spent > energy and tokens else []
            )
            self._memory = device.memory()

        thread = threading.Thread(target=sample, daemon=True)
        thread.start()
        return stop

    def _resources(self) -> dict[str, float]:
        figures: dict[str, float] = dict(self._memory)
        for name in dict.fromkeys(name for reading in self._readings for name in reading):
            values = [reading[name] for reading in self._readings if name in reading]
            figures.setdefault(name, max(values) if name.startswith("peak") else statistics.fmean(values))
        if self._joules:
            figures["energy_joules_per_token"] = statistics.fmean(self._joules)
        if self._measured and self._measured[-1].cache_bytes:
            figures["kv_cache_bytes"] = self._measured[-1].cache_bytes
        return figures

    def explain(self, *, operators: bool) -> tuple[Floor | None, Operators | None]:
        if not self._measured or self.findings or "tpot_ms" not in self._measured[-1].generations[0].metrics:
            return None, None
        last = self._measured[-1]
        step_ms = last.generations[0].metrics["tpot_ms"].mean * len(last.generations)

        def run(listener: Callable[[Piece], bool]) -> None:
            exchange = self._exchange(listener)
            exchange.prepare()
            exchange.generate()

        with _using_threads(self._threads), last.model.lock:
            try:
                floor = causes.floor_of(last.model.weights, last.model.device, last.cache_bytes)
            except RuntimeError:  # No room for the tensor that measures bandwidth.
                return None, None
            return floor, causes.operators_of(
                last.model.weights, run, _OPERATOR_STEPS, step_ms, floor
            ) if operators else None

    def profile(self, floor: Floor | None = None, operators: Operators | None = None) -> Profile:
        if self._last is None:
            raise WorkbenchError("Nothing was run, so there is nothing to report.")
        model, runs = self._last.model, [each.generations[0] for each in self._measured]
        each_run = [{name: stat for name, stat in run.metrics.items() if name != "load_ms"} for run in runs]
        metrics = Metrics.pooled(each_run)
        parts = dict.fromkeys(part for run in runs for part in run.waterfall_ms)
        cold = {"load": model.load_ms, "first_run": self._first_ms}
        if self._compile and self._first_ms and runs:
            cold["compilation"] = max(self._first_ms - metrics["generate_ms"].p50, 0)
        dtype, attention = str(model.weights.dtype).removeprefix("torch."), model.weights.config._attn_implementation
        return Profile(
            model=model.name,
            device=model.device.name,
            settings={"dtype": dtype, "attention": attention, "threads": self._threads, "compile": self._compile},
            runs=len(runs),
            metrics=metrics,
            run_means=run_means(each_run),
            waterfall_ms=Metrics.of({part: [run.waterfall_ms.get(part, 0.0) for run in runs] for part in parts}),
            cold_ms={name: value for name, value in cold.items() if value is not None},
            resources=self._resources(),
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
