"""Where a loaded model is, and moving it when its owner asks for that."""

from typing import TYPE_CHECKING

import torch

from workbench.core.errors import ModelError
from workbench.generation.local.devices import choose_device

if TYPE_CHECKING:
    from transformers import PreTrainedModel


def input_device(weights: "PreTrainedModel") -> torch.device:
    """The device on which the embeddings are looked up, also when they are offloaded."""
    embeddings = weights.get_input_embeddings()
    for module in embeddings.modules():
        device = getattr(getattr(module, "_hf_hook", None), "execution_device", None)
        if device is not None:
            return torch.device(device)
    table: torch.Tensor = next(embeddings.parameters())
    if table.is_meta:
        raise ModelError("The model is on the meta device, so it has no weights. Load them first.")
    return table.device


def torch_dtype(name: str | torch.dtype) -> torch.dtype:
    """The floating-point dtype of that name."""
    dtype: object = name
    if isinstance(name, str):
        dtype = getattr(torch, name, None)
    if not isinstance(dtype, torch.dtype) or not dtype.is_floating_point:
        raise ModelError(f"The dtype {name!r} is unknown. Use auto, float32, bfloat16 or float16.")
    return dtype


def placed(
    weights: "PreTrainedModel", device: str | torch.device, dtype: str | torch.dtype
) -> "PreTrainedModel":
    """The model, moved or cast only if a setting is not "auto" and not met already."""
    changes: dict[str, object] = {}
    if device != "auto":
        wanted = choose_device(device).handle
        present = input_device(weights)
        if wanted.type != present.type or wanted.index not in (None, present.index or 0):
            changes["device"] = wanted
    if dtype != "auto" and torch_dtype(dtype) != weights.dtype:
        changes["dtype"] = torch_dtype(dtype)
    if not changes:
        return weights
    settings = " and ".join(changes)
    advice = f"Leave {settings} out, or load the model that way."
    if any(hasattr(module, "_hf_hook") for module in weights.modules()):
        raise ModelError(
            f"The model is split over devices or offloaded, so its {settings} can't be changed. "
            + advice
        )
    try:
        return weights.to(**changes)
    except ValueError as error:  # transformers refuses this for most quantized models.
        raise ModelError(f"transformers won't change this model's {settings}. {advice}") from error
