"""A loaded model under another dtype or attention. The model itself is never changed."""

import copy
import gc
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from workbench.core.errors import ModelError, OutOfMemory
from workbench.generation.local.memory import free_bytes
from workbench.generation.local.steps import generating_module
from workbench.generation.local.weights import LocalModel

_HEADROOM = 1.2  # For the activations and the KV cache.


def variant_of(
    model: LocalModel, *, dtype: str | None = None, attention: str | None = None
) -> LocalModel:
    """A loaded copy with these settings. Without a dtype, it shares the model's tensors.

    Another dtype is loaded from the model's files, as `--dtype` would load it. A model that was
    given as an object may differ from its files, so it is copied and cast.
    """
    obstacle = why_no_variant(model, dtype=dtype)
    if obstacle:
        raise obstacle
    if dtype and model.assets.files is not None:
        variant = model.variant(dtype=dtype, attention=attention)
    else:
        with model.lock:
            twin = _twin_of(model.weights, is_to_be_cast=dtype is not None)
        if attention:
            generating_module(twin).set_attn_implementation(attention)
        variant = LocalModel(model.assets, given=twin, dtype=dtype or "auto")
    variant.lock = model.lock  # They share a device, so they take turns.
    variant.load()
    return variant


def why_no_variant(model: LocalModel, *, dtype: str | None) -> ModelError | None:
    """What stands in the way of `variant_of`, if anything does."""
    weights = model.weights
    if any("forward" in vars(module) for module in weights.modules()):
        return ModelError(
            "The model's layers are wrapped, as offloading and splitting do, so it can't be copied."
        )
    if dtype is None:
        return None
    if getattr(generating_module(weights), "is_quantized", False):
        return ModelError("The model is quantized, so its weights keep their dtype.")
    return why_no_room(model, dtype)


def why_no_room(model: LocalModel, dtype: str) -> OutOfMemory | None:
    """The error if a second copy of a loaded model's weights would not fit in this dtype."""
    weights = model.weights
    width = getattr(getattr(torch, str(dtype), None), "itemsize", 0)  # Loading refuses a bad name.
    needed_bytes = _HEADROOM * width * sum(tensor.numel() for tensor in weights.parameters())
    if needed_bytes > free_bytes(model.device):
        gc.collect()  # An earlier copy may be held only by a cycle.
    room_bytes = free_bytes(model.device)
    if needed_bytes > room_bytes:
        return OutOfMemory(
            f"A second copy of the weights needs about {needed_bytes / 1e6:,.0f} MB, and "
            f"{room_bytes / 1e6:,.0f} MB are free. Profile with this dtype alone, and compare."
        )
    return None


def _twin_of(weights: torch.nn.Module, *, is_to_be_cast: bool) -> Any:
    """New modules and configs around the same tensors."""
    copies: dict[int, object] = {}
    for parameter in weights.parameters():
        copies[id(parameter)] = parameter
        if is_to_be_cast:  # Casting replaces a parameter's data in place.
            copies[id(parameter)] = torch.nn.Parameter(parameter.data, requires_grad=False)
    with _SharingTensors():
        twin = copy.deepcopy(weights, copies)
    vars(generating_module(twin)).pop("_compiled_call", None)  # It would call the original.
    return twin


class _SharingTensors(TorchFunctionMode):
    """While it is entered, the deep copy of a tensor is that tensor."""

    def __torch_function__(
        self,
        function: Callable[..., object],
        types: object,
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        if function is torch.Tensor.__deepcopy__:
            return args[0]
        return function(*args, **(kwargs or {}))
