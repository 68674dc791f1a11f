"""How much memory is free for a model's weights."""

from contextlib import suppress
from pathlib import Path

import psutil
import torch

from workbench.generation.local.devices import Device

_CONTROL_GROUP = Path("/sys/fs/cgroup")


def free_bytes(device: Device) -> int:
    """The memory that new weights can take. They pass through the host's on their way to a GPU."""
    room_bytes = _free_host_bytes()
    handle = device.handle
    if handle.type == "cuda":
        unused_bytes = torch.cuda.memory_reserved(handle) - torch.cuda.memory_allocated(handle)
        return min(room_bytes, torch.cuda.mem_get_info(handle)[0] + unused_bytes)
    if handle.type == "mps":
        allowed_bytes = torch.mps.recommended_max_memory()
        return min(room_bytes, allowed_bytes - torch.mps.current_allocated_memory())
    return room_bytes


def _free_host_bytes() -> int:
    """The host's free memory, or less in a container with a limit."""
    room_bytes: int = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # There is no such group, or its limit is "max".
        limit_bytes = int((_CONTROL_GROUP / "memory.max").read_text())
        usage = dict(map(str.split, (_CONTROL_GROUP / "memory.stat").read_text().splitlines()))
        room_bytes = min(room_bytes, limit_bytes - int(usage["anon"]))
    return room_bytes
