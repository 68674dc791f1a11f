"""CUDA, Apple's MPS and the CPU behind one small interface."""

import platform
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from workbench.core.errors import ModelError


class Device:
    """The CPU, and the base for devices that work while the host goes on."""

    def __init__(self, handle: Any = "cpu") -> None:
        self.handle = handle

    @property
    def name(self) -> str:
        with suppress(OSError, StopIteration):
            lines = Path("/proc/cpuinfo").read_text().splitlines()
            return next(
                line.partition(":")[2].strip() for line in lines if line.startswith("model name")
            )
        return platform.processor() or platform.machine()

    def synchronize(self) -> None:
        """Wait for the work that has been queued."""

    def mark(self) -> Any:
        """The moment at which all work queued so far is done. Without events, that means waiting for it."""
        self.synchronize()
        return time.perf_counter()

    def elapsed_ms(self, start: Any, end: Any) -> float:
        """Call `synchronize` first."""
        return float(end - start) * 1000

    def reset_peak(self) -> None:
        """Start a new measurement of peak memory."""

    def memory(self) -> dict[str, int]:
        import psutil

        return {"rss_bytes": psutil.Process().memory_info().rss}

    def sensors(self) -> dict[str, float]:
        """Readings to be sampled while a run goes on."""
        return {f"peak_{name}": value for name, value in self.memory().items()}

    def energy_joules(self) -> float | None:
        return None


class Mps(Device):
    @property
    def name(self) -> str:
        return f"Apple MPS ({platform.machine()})"

    def synchronize(self) -> None:
        import torch

        torch.mps.synchronize()

    def memory(self) -> dict[str, int]:
        import torch

        return {
            "allocated_bytes": torch.mps.current_allocated_memory(),
            "reserved_bytes": torch.mps.driver_allocated_memory(),
        }


class Cuda(Device):
    """Marks are events on the current stream. Recording one doesn't wait; they are all read at the end."""

    def __init__(self, handle: Any) -> None:
        import torch

        super().__init__(handle)
        self._cuda: Any = torch.cuda
        self._nvml: Any = None
        with suppress(Exception):  # No NVML: its readings are absent.
            import pynvml

            pynvml.nvmlInit()
            # By UUID, since NVML's indexes ignore CUDA_VISIBLE_DEVICES.
            self._card = pynvml.nvmlDeviceGetHandleByUUID(
                f"GPU-{self._cuda.get_device_properties(handle).uuid}"
            )
            self._nvml = pynvml

    @property
    def name(self) -> str:
        return str(self._cuda.get_device_name(self.handle))

    def synchronize(self) -> None:
        self._cuda.synchronize(self.handle)

    def mark(self) -> Any:
        event = self._cuda.Event(enable_timing=True)
        event.record(self._cuda.current_stream(self.handle))
        return event

    def elapsed_ms(self, start: Any, end: Any) -> float:
        return float(start.elapsed_time(end))

    def reset_peak(self) -> None:
        self._cuda.reset_peak_memory_stats(self.handle)

    def memory(self) -> dict[str, int]:
        return {
            "allocated_bytes": self._cuda.memory_allocated(self.handle),
            "reserved_bytes": self._cuda.memory_reserved(self.handle),
            "peak_allocated_bytes": self._cuda.max_memory_allocated(self.handle),
        }

    def sensors(self) -> dict[str, float]:
        readings = {}
        with suppress(Exception):  # Not every card has every sensor.
            readings["utilisation_percent"] = float(
                self._nvml.nvmlDeviceGetUtilizationRates(self._card).gpu
            )
        with suppress(Exception):
            readings["power_watts"] = self._nvml.nvmlDeviceGetPowerUsage(self._card) / 1000
        return readings

    def energy_joules(self) -> float | None:
        with suppress(Exception):
            return float(self._nvml.nvmlDeviceGetTotalEnergyConsumption(self._card)) / 1000
        return None


def choose_device(name: Any) -> Device:
    """`auto` prefers CUDA, then MPS. `gpu` is either of them."""
    import torch

    wanted = str(name).lower()
    best = (
        "cuda"
        if torch.cuda.is_available()
        else "mps"
        if torch.backends.mps.is_available()
        else "cpu"
    )
    wanted = best if wanted == "auto" or (wanted == "gpu" and best != "cpu") else wanted
    kind, _, index = wanted.partition(":")
    counts = {
        "cpu": 1,
        "cuda": torch.cuda.device_count(),
        "mps": int(torch.backends.mps.is_available()),
    }
    if not (index or "0").isdigit() or int(index or 0) >= counts.get(kind, 0):
        present = ", ".join(each for each, count in counts.items() if count)
        raise ModelError(f"The device {name!r} is not available. Use auto, or one of: {present}.")
    return {"cuda": Cuda, "mps": Mps}.get(kind, Device)(torch.device(wanted))
