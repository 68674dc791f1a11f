"""A request's media as keyword arguments for `model.generate`, on the model's device."""

import inspect
from collections.abc import Mapping
from typing import Any

import torch
from transformers.utils import ModelOutput

from workbench.generation.backend import ModelInputs
from workbench.generation.local.encoder_output import EncoderLayout
from workbench.generation.local.processor import (
    embeddings_of,
    media_tensors,
    run_processor,
    wrong_shape,
)
from workbench.generation.local.weights import LocalModel
from workbench.generation.placeholders import MediaInputs, Slot

_FOR_EACH_TOKEN = {"token_type_ids", "mm_token_type_ids"}
_FOR_EACH_ITEM = {
    "pixel_values",
    "pixel_attention_mask",
    "image_sizes",
    "image_grid_thw",
    "image_position_ids",
    "pixel_values_videos",
    "video_grid_thw",
    "video_position_ids",
    "num_frames_per_video",
    "second_per_grid_ts",
}


def can_be_split(media: MediaInputs) -> bool:
    """Whether each item bears only on its own tokens, so that a prompt can be cut between items.

    With inputs that we don't know, such as those for cross-attention, it may not.
    """
    return not media.is_embedded and media.tensors.keys() <= _FOR_EACH_TOKEN | _FOR_EACH_ITEM


def media_arguments(
    model: LocalModel, inputs: ModelInputs, start: int, stop: int
) -> dict[str, Any]:
    """The arguments for the prompt up to `stop`, without the items that come before `start`."""
    media = inputs.media
    if media is None:
        return {}
    tensors = _item_tensors(model, media, start, stop)
    for name in _FOR_EACH_TOKEN & media.tensors.keys():
        tensors[name] = media.tensors[name][:, :stop]
    arguments = {name: _on_device(model, value) for name, value in tensors.items()}
    if not media.is_embedded:
        return arguments
    slots = [slot for slot in media.slots if slot.is_embedded]
    if slots[0].modality == "image":
        return _with_image_embeddings(model, slots, arguments)
    return _with_audio_embeddings(model, slots, inputs.ids)


def encode_images(model: LocalModel, arguments: Mapping[str, Any]) -> ModelOutput:
    """The output of the model's vision encoder, called as `generate` calls it."""
    encode = model.inner.base_model.get_image_features
    names = inspect.signature(encode).parameters.keys() & arguments.keys()
    with model.running(), torch.no_grad():
        output = encode(**{name: arguments[name] for name in names}, return_dict=True)
    model.encoder_layout = EncoderLayout.of(output)
    return output


def _item_tensors(model: LocalModel, media: MediaInputs, start: int, stop: int) -> dict[str, Any]:
    slots = [
        slot
        for slot, tokens in zip(media.slots, media.token_ranges, strict=True)
        if start <= tokens.start < stop
    ]
    if len(slots) == len(media.slots):
        return dict(media.tensors)
    if not slots:
        return {}
    # The items' tensors can't be cut apart in general, so the processor runs on these alone.
    text = "".join(model.assets.media_tokens[slot.modality] for slot in slots)
    return media_tensors(run_processor(model.assets, text, slots, media.options))


def _on_device(model: LocalModel, value: object) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    if value.is_floating_point():
        return value.to(model.device.handle, model.weights.dtype)
    return value.to(model.device.handle)


def _rows(model: LocalModel, slots: list[Slot], row_size: int) -> list[torch.Tensor]:
    """Each slot's embeddings, with a row for each token."""
    rows = []
    for slot in slots:
        embeddings = embeddings_of(slot)
        if embeddings.shape[-1] != row_size:
            raise wrong_shape(slot, f"the model takes rows of {row_size} numbers")
        rows.append(_on_device(model, embeddings.reshape(-1, row_size)))
    return rows


def _with_image_embeddings(
    model: LocalModel, slots: list[Slot], arguments: dict[str, Any]
) -> dict[str, Any]:
    """The arguments with precomputed embeddings in place of the blank images' pixels."""
    # Models differ in the form that they take, and only the encoder's own output tells.
    layout = model.encoder_layout or EncoderLayout.of(encode_images(model, arguments))
    encoded = layout.output_for(_rows(model, slots, layout.row_size))
    pixels = ("pixel_values", "pixel_attention_mask")
    kept = {name: value for name, value in arguments.items() if name not in pixels}
    return kept | {"mm_encoder_outputs": {"image": encoded}}


def _with_audio_embeddings(model: LocalModel, slots: list[Slot], ids: list[int]) -> dict[str, Any]:
    table = model.weights.get_input_embeddings()
    rows = _rows(model, slots, table.weight.shape[-1])
    audio_id = model.assets.vocabulary.added_ids[model.assets.media_tokens["audio"]]
    batch = torch.tensor([ids], device=model.device.handle)
    with torch.no_grad():
        vectors = table(batch)
        vectors[batch == audio_id] = torch.cat(rows)
    return {"inputs_embeds": vectors}
