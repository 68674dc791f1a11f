"""Memory, utilisation, power and energy, read while runs go on."""

import statistics
import threading
from collections.abc import Callable

from workbench.generation.local.devices import Device
from workbench.tracing.run import Completed

_SENSOR_SECONDS = 0.1


class Resources:
    def __init__(self) -> None:
        self._readings: list[dict[str, float]] = []
        self._joules_per_token: list[float] = []
        self._memory: dict[str, int] = {}

    def measure(self, device: Device, run: Callable[[], Completed]) -> Completed:
        done = threading.Event()

        def sample() -> None:
            while not done.wait(_SENSOR_SECONDS):
                self._readings.append(device.sensors())

        device.reset_peak()
        joules_before = device.energy_joules()
        thread = threading.Thread(target=sample, daemon=True)
        thread.start()
        try:
            completed = run()
        finally:
            done.set()
            thread.join()
        self._readings.append(device.sensors())
        self._memory = device.memory()
        tokens, joules_after = (
            sum(len(each.generation.token_ids) for each in completed.choices),
            device.energy_joules(),
        )
        if (
            tokens
            and joules_before is not None
            and joules_after is not None
            and joules_after > joules_before
        ):
            self._joules_per_token.append((joules_after - joules_before) / tokens)
        return completed

    def figures(self, cache_bytes: int) -> dict[str, float]:
        figures: dict[str, float] = dict(self._memory)
        for name in dict.fromkeys(name for reading in self._readings for name in reading):
            values = [reading[name] for reading in self._readings if name in reading]
            figures.setdefault(
                name, max(values) if name.startswith("peak") else statistics.fmean(values)
            )
        if self._joules_per_token:
            figures["energy_joules_per_token"] = statistics.fmean(self._joules_per_token)
        if cache_bytes:
            figures["kv_cache_bytes"] = cache_bytes
        return figures
