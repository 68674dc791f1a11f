"""How fast a device reads its memory."""

import torch

from workbench.generation.local.devices import Device

_PROBE_BYTES = 512 * 2**20  # More than any processor's cache holds.
_PROBE_READS = 6


def measure_bandwidth(device: Device) -> float:
    """Bytes a second in the fastest of several reads of a large tensor."""
    probe = torch.ones(_PROBE_BYTES // 4, dtype=torch.float32, device=device.handle)
    fastest_ms = min(_time_read(probe, device) for _ in range(_PROBE_READS))
    return _PROBE_BYTES / fastest_ms * 1000


def _time_read(probe: torch.Tensor, device: Device) -> float:
    start = device.mark()
    probe.sum()
    end = device.mark()
    device.synchronize()
    return device.elapsed_ms(start, end)
