"""CUDA, Apple's MPS and the CPU behind one small interface: a clock, memory and sensors."""

import platform
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import psutil
import torch

from workbench.core.errors import ModelError
from workbench.measuring.stopwatch import Clock, Mark

# What a plain RuntimeError says on a CPU, on MPS (twice), and from CUDA's libraries.
_NO_MEMORY = ("allocate memory", "out of memory", "Invalid buffer size", "_ALLOC_FAILED")


class Device(Clock):
    """The CPU, and the base of the other devices."""

    runs_ahead = False
    """Whether the host can queue the next step while this one runs, even with our marks."""

    def __init__(self, handle: torch.device | str = "cpu") -> None:
        self.handle = torch.device(handle)

    @cached_property
    def name(self) -> str:
        with suppress(OSError):
            for line in Path("/proc/cpuinfo").read_text().splitlines():
                if line.startswith("model name"):
                    return line.partition(":")[2].strip()
        return platform.processor() or platform.machine()

    @property
    def emulates_bfloat16(self) -> bool:
        """Whether the device is known to have no bfloat16 of its own."""
        return False

    def reset_peak(self) -> None:
        """Start a new measurement of peak memory."""

    def memory(self) -> dict[str, int]:
        """The memory in use now, by the name of each figure."""
        return {"rss_bytes": psutil.Process().memory_info().rss}

    def sensors(self) -> dict[str, float]:
        """Readings to be sampled while a run goes on."""
        return {f"peak_{name}": value for name, value in self.memory().items()}

    def energy_joules(self) -> float | None:
        """The energy counter, on a device that has one."""
        return None


class Mps(Device):
    """Apple's GPU. Each mark waits for the queued work."""

    @cached_property
    def name(self) -> str:
        return f"Apple MPS ({platform.machine()})"

    def synchronize(self) -> None:
        torch.mps.synchronize()

    def memory(self) -> dict[str, int]:
        return {
            "allocated_bytes": torch.mps.current_allocated_memory(),
            "reserved_bytes": torch.mps.driver_allocated_memory(),
        }


class Cuda(Device):
    """An NVIDIA GPU. A mark is an event on the current stream, so making one does not wait."""

    runs_ahead = True

    def __init__(self, handle: torch.device | str) -> None:
        super().__init__(handle)
        self._nvml: Any = None
        with suppress(Exception):  # Without NVML, its readings are absent.
            import pynvml

            pynvml.nvmlInit()
            # By UUID, since NVML's indexes ignore CUDA_VISIBLE_DEVICES.
            uuid = torch.cuda.get_device_properties(self.handle).uuid
            self._card = pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid}")
            self._nvml = pynvml

    @cached_property
    def name(self) -> str:
        return torch.cuda.get_device_name(self.handle)

    @property
    def emulates_bfloat16(self) -> bool:
        return not torch.cuda.is_bf16_supported(including_emulation=False)

    def synchronize(self) -> None:
        torch.cuda.synchronize(self.handle)

    def mark(self) -> Mark:
        event = torch.cuda.Event(enable_timing=True)
        event.record(torch.cuda.current_stream(self.handle))
        return event

    def wait_for(self, mark: Mark) -> None:
        mark.synchronize()

    def elapsed_ms(self, start: Mark, end: Mark) -> float:
        return float(start.elapsed_time(end))

    def reset_peak(self) -> None:
        torch.cuda.reset_peak_memory_stats(self.handle)

    def memory(self) -> dict[str, int]:
        return {
            "allocated_bytes": torch.cuda.memory_allocated(self.handle),
            "reserved_bytes": torch.cuda.memory_reserved(self.handle),
            "peak_allocated_bytes": torch.cuda.max_memory_allocated(self.handle),
        }

    def sensors(self) -> dict[str, float]:
        readings = {}
        with suppress(Exception):  # Not every card has every sensor.
            rates = self._nvml.nvmlDeviceGetUtilizationRates(self._card)
            readings["utilisation_percent"] = float(rates.gpu)
        with suppress(Exception):
            readings["power_watts"] = self._nvml.nvmlDeviceGetPowerUsage(self._card) / 1000
        return readings

    def energy_joules(self) -> float | None:
        with suppress(Exception):
            return float(self._nvml.nvmlDeviceGetTotalEnergyConsumption(self._card)) / 1000
        return None


_KINDS = {"cuda": Cuda, "mps": Mps, "cpu": Device}  # The best first.


def choose_device(name: str | torch.device) -> Device:
    """The device of that name. `auto` prefers CUDA, then MPS, and `gpu` is either of those."""
    counts = {
        "cpu": 1,
        "cuda": torch.cuda.device_count() if torch.cuda.is_available() else 0,
        "mps": int(torch.backends.mps.is_available()),
    }
    best = next(kind for kind in _KINDS if counts[kind])
    wanted = str(name).lower()
    if wanted == "auto" or (wanted == "gpu" and best != "cpu"):
        wanted = best
    kind, _, index = wanted.partition(":")
    index = index or "0"
    if not index.isdigit() or int(index) >= counts.get(kind, 0):
        present = ", ".join(kind for kind, count in counts.items() if count)
        raise ModelError(f"The device {name!r} is not available. Use auto, or one of: {present}.")
    return _KINDS[kind](wanted)


def is_out_of_memory(error: BaseException) -> bool:
    """Whether an error says that a device's memory, or the host's, is full."""
    if isinstance(error, torch.OutOfMemoryError | MemoryError):
        return True
    return isinstance(error, RuntimeError) and any(words in str(error) for words in _NO_MEMORY)
