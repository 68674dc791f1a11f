"""Running the model's processor, which expands placeholders and turns media into tensors."""

from dataclasses import replace
from typing import Any

import torch
from PIL import Image

from workbench.core.errors import MediaError, PlaceholderError
from workbench.core.values import Json
from workbench.generation.assets import ModelAssets
from workbench.generation.local.videos import with_videos
from workbench.generation.placeholders import Expansion, Slot, trace_expansion
from workbench.media.images import check_pixels

_TEXT_OUTPUTS = ("input_ids", "attention_mask", "text_replacement_offsets", "video_metadata")
_BLANK_SIZE = (512, 512)


def expand_media(assets: ModelAssets, text: str, slots: list[Slot], options: Json) -> Expansion:
    """The prompt's tokens and the media's tensors, as the model's processor makes them.

    Image embeddings go through it as blank images of their size, to get the model's own layout.
    """
    embedded = [slot for slot in slots if slot.is_embedded]
    if any(slot.modality == "audio" for slot in embedded):
        return _expand_audio_embeddings(assets, text, slots)
    fed_slots = []
    fitting_options = []
    for slot in slots:
        if slot.is_embedded:
            blank, blank_options = _blank_for(assets, slot, options)
            fitting_options.append(blank_options)
            slot = replace(slot, data=blank)
        fed_slots.append(slot)
    if fitting_options:
        options = fitting_options[0]
    output = run_processor(assets, text, fed_slots, options)
    ids = output["input_ids"][0].tolist()
    replacements = _replacements(output, text, slots)
    expansion = trace_expansion(assets.vocabulary, text, slots, replacements, ids)
    for slot, tokens in zip(slots, expansion.media.token_ranges, strict=True):
        if slot.is_embedded and not _fits(assets, slot, ids[tokens.start : tokens.stop]):
            raise wrong_shape(slot, "the request's items need different processor settings")
    media = replace(expansion.media, tensors=media_tensors(output), options=options)
    return replace(expansion, media=media)


def run_processor(assets: ModelAssets, text: str, slots: list[Slot], options: Json) -> Json:
    """The processor's output for one prompt."""
    assert assets.processor is not None, "require_modalities has checked this"
    images = [slot.data for slot in slots if slot.modality == "image"]
    sounds = [slot.data for slot in slots if slot.modality == "audio"]
    videos = [slot for slot in slots if slot.modality == "video"]
    media: Json = {}
    if images:
        media["images"] = [images]
    if sounds:
        media["audio"] = sounds
        media["sampling_rate"] = assets.sample_rate
    # The processor's apply_chat_template leaves the BOS to the tokenizer, unless it is written.
    bos = assets.vocabulary.special_tokens.get("bos_token")
    fixed = {
        "add_special_tokens": not (bos and text.startswith(bos)),
        "return_text_replacement_offsets": True,
        "return_tensors": "pt",
    }
    try:
        if videos:
            options = with_videos(options, videos)
        return dict(assets.processor(text=[text], **media, **(options | fixed)))
    except Exception as error:
        raise MediaError(
            f"The model's processor failed: {error}. Check the media and mm_processor_kwargs."
        ) from error


def media_tensors(output: Json) -> dict[str, Any]:
    """The part of the processor's output that is not about the text."""
    return {name: value for name, value in output.items() if name not in _TEXT_OUTPUTS}


def embeddings_of(slot: Slot) -> torch.Tensor:
    """The precomputed embeddings of a slot that has them."""
    embeddings: torch.Tensor = slot.data[slot.loaded.item.type]
    return embeddings


def wrong_shape(slot: Slot, reason: str) -> PlaceholderError:
    """The error for embeddings that don't fit the model."""
    path = slot.loaded.item.path
    return PlaceholderError(
        f"{path} has embeddings of shape {list(embeddings_of(slot).shape)}, but {reason}. "
        "Make them with Pipeline.embed_image, or add an image_size tensor (width, height).",
        path=path,
    )


def _replacements(output: Json, text: str, slots: list[Slot]) -> list[str]:
    """The text that the processor put in place of each placeholder."""
    batch = output.get("text_replacement_offsets") or [[]]
    replacements = [entry["replacement"] for entry in batch[0]]
    if len(replacements) == len(slots):
        return replacements
    return [text[slot.start : slot.end] for slot in slots]  # It leaves placeholders as they are.


def _embedding_rows(slot: Slot) -> int:
    return embeddings_of(slot).shape[:-1].numel()


def _fits(assets: ModelAssets, slot: Slot, ids: list[int]) -> bool:
    """Whether the ids have one image token for each row of the slot's embeddings."""
    return ids.count(assets.image_token_id) == _embedding_rows(slot)


def _blank_for(assets: ModelAssets, slot: Slot, options: Json) -> tuple[Image.Image, Json]:
    """A blank image, and processor options, that give as many tokens as the embeddings have."""
    assert assets.processor is not None
    image_processor = assets.processor.image_processor
    width, height = _original_size(slot.data, image_processor)
    check_pixels(width, height)
    blank = Image.new("RGB", (width, height))
    token = assets.media_tokens["image"]
    trials = [options]
    if hasattr(image_processor, "do_image_splitting"):
        trials += [options | {"do_image_splitting": split} for split in (False, True)]
    for trial in trials:
        output = run_processor(assets, token, [replace(slot, data=blank)], trial)
        if _fits(assets, slot, output["input_ids"][0].tolist()):
            return blank, trial
    rows = _embedding_rows(slot)
    raise wrong_shape(slot, f"the processor makes no layout with {rows} image tokens")


def _original_size(tensors: dict[str, torch.Tensor], image_processor: Any) -> tuple[int, int]:
    """The width and height of the image that embeddings were made from, as far as they say."""
    size = _sides(tensors.get("image_size"))
    if len(size) == 2:
        return size[0], size[1]
    grid = _sides(tensors.get("image_grid_thw"))
    if len(grid) == 3:
        _, rows, columns = grid
        return columns * image_processor.patch_size, rows * image_processor.patch_size
    return _BLANK_SIZE


def _sides(tensor: torch.Tensor | None) -> list[int]:
    if tensor is None or tensor.numel() > 3:
        return []
    return [max(int(side), 1) for side in tensor.flatten()]


def _expand_audio_embeddings(assets: ModelAssets, text: str, slots: list[Slot]) -> Expansion:
    """Audio embeddings need no processor: each row is one token."""
    for slot in slots:
        if slot.modality != "audio":
            path = slot.loaded.item.path
            message = f"{path} cannot be sent beside audio embeddings. Send the audio itself."
            raise MediaError(message, path=path)
    replacements = [assets.media_tokens["audio"] * _embedding_rows(slot) for slot in slots]
    return trace_expansion(assets.vocabulary, text, slots, replacements)
