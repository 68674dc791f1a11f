"""A request's media as keyword arguments for `model.generate`, on the model's device."""

from typing import Any

import torch

from workbench.generation.backend import ModelInputs
from workbench.generation.local.processor import (
    embeddings_of,
    media_tensors,
    run_processor,
    wrong_shape,
)
from workbench.generation.local.weights import LocalModel
from workbench.generation.placeholders import MediaInputs


def media_arguments(model: LocalModel, inputs: ModelInputs, cached_tokens: int) -> dict[str, Any]:
    """The arguments for the items that come after the cached tokens."""
    media = inputs.media
    if media is None:
        return {}
    tensors = _uncached_tensors(model, media, cached_tokens)
    arguments = {name: _on_device(model, value) for name, value in tensors.items()}
    if media.is_embedded:
        return _with_embeddings(model, inputs.ids, media, arguments)
    return arguments


def _uncached_tensors(model: LocalModel, media: MediaInputs, cached_tokens: int) -> dict[str, Any]:
    uncached = [
        slot.data
        for slot, tokens in zip(media.slots, media.token_ranges, strict=True)
        if tokens.start >= cached_tokens
    ]
    if len(uncached) == len(media.slots):
        return dict(media.tensors)
    if not uncached:
        return {}
    # Only images are ever cached, and their tensors can't be cut apart in general.
    text = model.assets.media_tokens["image"] * len(uncached)
    return media_tensors(run_processor(model.assets, text, uncached, [], media.options))


def _on_device(model: LocalModel, value: object) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    if value.is_floating_point():
        return value.to(model.device.handle, model.weights.dtype)
    return value.to(model.device.handle)


def _with_embeddings(
    model: LocalModel, ids: list[int], media: MediaInputs, arguments: dict[str, Any]
) -> dict[str, Any]:
    """The arguments with precomputed embeddings in place of the encoder's inputs."""
    from transformers.modeling_outputs import BaseModelOutputWithPooling

    table = model.weights.get_input_embeddings()
    hidden_size = table.weight.shape[-1]
    slots = [slot for slot in media.slots if slot.is_embedded]
    rows = []
    for slot in slots:
        embeddings = embeddings_of(slot)
        if embeddings.shape[-1] != hidden_size:
            raise wrong_shape(slot, f"the model's hidden size is {hidden_size}")
        rows.append(_on_device(model, embeddings.reshape(-1, hidden_size)))
    if slots[0].modality == "image":
        kept = {name: value for name, value in arguments.items() if not name.startswith("pixel_")}
        encoded = {"image": BaseModelOutputWithPooling(pooler_output=rows)}
        return kept | {"mm_encoder_outputs": encoded}
    audio_id = model.assets.vocabulary.added_ids[model.assets.media_tokens["audio"]]
    batch = torch.tensor([ids], device=model.device.handle)
    with torch.no_grad():
        vectors = table(batch)
        vectors[batch == audio_id] = torch.cat(rows)
    return {"inputs_embeds": vectors}
