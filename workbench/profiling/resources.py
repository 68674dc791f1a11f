"""Memory, utilisation, power and energy, read while runs go on."""

import statistics
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from workbench.generation.local.devices import Device
from workbench.tracing.run import Completed

_SENSOR_INTERVAL_S = 0.1


class ResourceMeter:
    """Collects a device's readings over several runs."""

    def __init__(self) -> None:
        self._readings: dict[str, list[float]] = {}
        self._joules_per_token: list[float] = []
        self._memory: dict[str, int] = {}

    def measure(self, device: Device, run: Callable[[], Completed]) -> Completed:
        """Call `run`, and take the device's readings meanwhile."""
        device.reset_peak()
        joules_before = device.energy_joules()
        with self._sampling(device):
            completed = run()
        self._read_sensors(device)
        self._memory = device.memory()
        joules_after = device.energy_joules()

        tokens = sum(len(choice.generation.token_ids) for choice in completed.choices)
        if tokens and joules_before is not None and joules_after is not None:
            joules = joules_after - joules_before
            if joules > 0:  # The counter moves in steps, and a short run may fall between two.
                self._joules_per_token.append(joules / tokens)
        return completed

    def figures(self, cache_bytes: int) -> dict[str, float]:
        """The last run's memory, with each sensor's peak or mean over all runs."""
        figures: dict[str, float] = dict(self._memory)
        for name, values in self._readings.items():
            if name.startswith("peak"):
                figures.setdefault(name, max(values))
            else:
                figures.setdefault(name, statistics.fmean(values))
        if self._joules_per_token:
            figures["energy_joules_per_token"] = statistics.fmean(self._joules_per_token)
        if cache_bytes:
            figures["kv_cache_bytes"] = cache_bytes
        return figures

    def _read_sensors(self, device: Device) -> None:
        for name, value in device.sensors().items():
            self._readings.setdefault(name, []).append(value)

    @contextmanager
    def _sampling(self, device: Device) -> Iterator[None]:
        """Read the sensors in another thread while a block runs."""
        done = threading.Event()

        def sample() -> None:
            while not done.wait(_SENSOR_INTERVAL_S):
                self._read_sensors(device)

        thread = threading.Thread(target=sample, daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
