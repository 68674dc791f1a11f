"""How fast a device reads its memory, and how much of it a decoding step must read."""

from typing import TYPE_CHECKING

import torch

from workbench.generation.local.devices import Device

if TYPE_CHECKING:
    from transformers import PretrainedConfig, PreTrainedModel

_PROBE_BYTES = 512 * 2**20  # More than any processor's cache holds.
_PROBE_READS = 6


def measure_bandwidth(device: Device) -> float | None:
    """Bytes a second in the fastest of several reads of a large tensor. None if it won't fit."""
    try:
        probe = torch.ones(_PROBE_BYTES // 4, dtype=torch.float32, device=device.handle)
        fastest_ms = min(_time_read(probe, device) for _ in range(_PROBE_READS))
    except RuntimeError:
        return None
    return _PROBE_BYTES / fastest_ms * 1000


def step_weight_bytes(weights: "PreTrainedModel") -> int:
    """The bytes of weights that one decoding step reads: the decoder's and the output head's.

    The embedding table does not count, since a step reads only one row of it.
    """
    embeddings = weights.get_input_embeddings().weight
    head = weights.get_output_embeddings().weight
    expert_share = _active_expert_share(weights.config.get_text_config())
    total_bytes: float = head.nbytes
    for name, parameter in weights.get_decoder().named_parameters():
        if parameter is embeddings or parameter is head:
            continue
        if ".experts." in name:
            total_bytes += parameter.nbytes * expert_share
        else:
            total_bytes += parameter.nbytes
    return int(total_bytes)


def _time_read(probe: torch.Tensor, device: Device) -> float:
    start = device.mark()
    probe.sum()
    end = device.mark()
    device.synchronize()
    return device.elapsed_ms(start, end)


def _active_expert_share(config: "PretrainedConfig") -> float:
    """The share of a mixture's experts that a token goes through."""
    experts = getattr(config, "num_local_experts", None) or getattr(config, "num_experts", None)
    if not experts:
        return 1.0
    return float(getattr(config, "num_experts_per_tok", 1) / experts)
