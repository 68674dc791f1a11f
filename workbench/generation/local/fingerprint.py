"""A value that changes when a model is trained, edited, or given another adapter.

Version counters are not enough: merging an adapter, many optimizers and `weight.data[i] = x` write
past them. So every weight is read, which takes about as long as a dense model's decoding step.
"""

from collections import defaultdict
from typing import TYPE_CHECKING

import torch
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

if TYPE_CHECKING:
    from transformers import PreTrainedModel

_INTEGERS_BY_SIZE = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_SAMPLED_VALUES = 16
_PLAIN_TYPES = (bool, int, float, str)


def fingerprint(weights: "PreTrainedModel") -> object:
    """All that decides what the model computes, to be compared with `==`."""
    settings = [_settings(module) for module in weights.modules()]
    tensors = [*weights.parameters(), *weights.buffers()]
    autocast = [
        (torch.is_autocast_enabled(kind), torch.get_autocast_dtype(kind))
        for kind in ("cpu", "cuda", "mps")
    ]
    return settings, list(map(_description, tensors)), _checksums(tensors), autocast


def _settings(module: torch.nn.Module) -> object:
    """A module's class, hooks and plain attributes, such as an adapter's name and scale."""
    attributes = {}
    for name, value in vars(module).items():
        if type(value) is dict:
            items = [*value, *value.values()]
        elif type(value) in (list, tuple):
            items = list(value)
        else:
            items = [value]
        if items and name != "training" and all(type(item) in _PLAIN_TYPES for item in items):
            attributes[name] = items
    return type(module), attributes, [*module._forward_hooks, *module._forward_pre_hooks]


def _is_readable(tensor: torch.Tensor) -> bool:
    """Whether its values are here as plain numbers. An offloaded weight's are not."""
    if tensor.is_meta or is_traceable_wrapper_subclass(tensor):
        return False
    return tensor.layout == torch.strided and tensor.element_size() in _INTEGERS_BY_SIZE


def _description(tensor: torch.Tensor) -> object:
    version = None
    # A model may write the same values to its buffers in each pass, as LongRoPE does.
    if isinstance(tensor, torch.nn.Parameter) and not tensor.is_inference():
        version = tensor._version
    return tensor.shape, tensor.dtype, tensor.device, version


def _checksums(tensors: list[torch.Tensor]) -> list[list[int]]:
    """Each tensor's bits added up, and a few of its values. Each device is waited for once.

    The sum sees a change of one value. The values see a change that a sum which wraps around can
    miss, such as doubling them all.
    """
    parts: dict[tuple[torch.device, torch.dtype], list[torch.Tensor]] = defaultdict(list)
    for tensor in filter(_is_readable, tensors):
        integer = _INTEGERS_BY_SIZE[tensor.element_size()]
        bits = tensor.data.as_subclass(torch.Tensor).reshape(-1).view(integer)
        stride = len(bits) // _SAMPLED_VALUES + 1
        parts[bits.device, integer] += [bits.sum(0, keepdim=True, dtype=integer), bits[::stride]]
    return [torch.cat(group).tolist() for group in parts.values()]
