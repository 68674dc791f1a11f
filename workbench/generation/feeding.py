"""Placeholders expanded by the model's processor, with every media token still pointing to its part."""

import re
from bisect import bisect_right
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from PIL import Image

from workbench.core.errors import MediaError, PlaceholderError
from workbench.core.text import count
from workbench.generation.model import Model
from workbench.media.images import check_pixels
from workbench.media.load import LoadedItem
from workbench.templates.render import Prompt
from workbench.tokens.vocabulary import Offsets

_TEXT_INPUTS = ("input_ids", "attention_mask", "text_replacement_offsets")
# With any other input, positions may depend on the images (as Qwen2-VL's do), and a cached prefix is not safe.
_PLAIN_IMAGE_INPUTS = {"pixel_values", "pixel_attention_mask", "image_sizes"}


class Slot(NamedTuple):
    """One placeholder in the prompt, and what goes there: an image, a frame, samples or tensors."""

    start: int
    end: int
    modality: str
    loaded: LoadedItem
    data: Any


@dataclass
class Feed:
    """What `model.generate` is given."""

    ids: list[int]
    offsets: Offsets
    inputs: dict[str, Any] = field(default_factory=dict)
    slots: list[Slot] = field(default_factory=list)
    ranges: list[range] = field(default_factory=list)  # The tokens of each slot.
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def is_embedded(self) -> bool:
        return any(isinstance(slot.data, dict) for slot in self.slots)

    def keys(self) -> list[Hashable]:
        keys: list[Hashable] = list(self.ids)
        for slot, tokens in zip(self.slots, self.ranges, strict=True):
            for position in tokens:
                keys[position] = (self.ids[position], slot.loaded.digest, repr(self.options))
        return keys

    def reusable(self, length: int) -> int:
        """The longest prefix within `length` that can come from a cache. It never ends inside an item."""
        if self.slots and (self.is_embedded or not self.inputs.keys() <= _PLAIN_IMAGE_INPUTS):
            return 0
        return next(
            (tokens.start for tokens in self.ranges if tokens.start < length < tokens.stop), length
        )


def require_modalities(model: Model, paths: dict[str, str]) -> None:
    """`paths` holds the first part of each modality."""
    for modality, path in paths.items():
        if modality.replace("video", "image") not in model.media_tokens:
            takes = " and ".join(["text", *model.media_tokens])
            message = f"{path} is {modality}, but {model.name} takes only {takes}. Use a model that takes {modality}."
            raise MediaError(message, path=path)


def find_slots(model: Model, prompt: Prompt, loaded: list[LoadedItem]) -> list[Slot]:
    slots = [
        slot
        for modality, token in model.media_tokens.items()
        for slot in _slots(prompt, loaded, modality, token)
    ]
    return sorted(slots, key=lambda slot: slot.start)


def _slots(prompt: Prompt, loaded: list[LoadedItem], modality: str, token: str) -> Iterator[Slot]:
    own = [each for each in loaded if each.item.modality.replace("video", "image") == modality]
    waiting = [
        (each, data)
        for each in own
        for data in (each.data if isinstance(each.data, list) else [each.data])
    ]
    found = list(re.finditer(re.escape(token), prompt.text))
    for match in found:
        if path := prompt.span_at(match.start()).path:
            problem = f"{path} holds the placeholder {token} as text, which the model would take for one more {modality}"
            raise PlaceholderError(f"{problem}. Remove it, or spell it differently.", path=path)
    if len(found) != len(waiting):
        written = {prompt.span_at(match.start()).item for match in found}
        path = next((each.item.path for each in own if each.item.path not in written), None)
        counts = f"The prompt has {count(len(found), f'{token} placeholder')} for {count(len(waiting), modality)}"
        raise PlaceholderError(
            f"{counts}{f': {path} has none' if path else ''}. Check the template.", path=path
        )
    for match in found:
        item = prompt.span_at(match.start()).item
        index = next((at for at, (each, _) in enumerate(waiting) if each.item.path == item), 0)
        yield Slot(match.start(), match.end(), modality, *waiting.pop(index))


def process(model: Model, text: str, slots: list[Slot], options: dict[str, Any]) -> Feed:
    """Run the processor. Embeddings go through it as blank images of their size, to get the model's own layout."""
    embedded = [slot for slot in slots if slot.modality == "image" and isinstance(slot.data, dict)]
    if any(slot.modality == "audio" and isinstance(slot.data, dict) for slot in slots):
        return _with_audio_embeddings(model, text, slots)
    blanks = [_blank_for(model, slot, options) for slot in embedded]
    options = blanks[0][1] if blanks else options
    pictures = [blank for blank, _ in blanks] or [
        slot.data for slot in slots if slot.modality == "image"
    ]
    output = _run(
        model, text, pictures, [slot.data for slot in slots if slot.modality == "audio"], options
    )
    replacements = [
        each["replacement"] for each in (output.get("text_replacement_offsets") or [[]])[0]
    ]
    feed = _aligned(model, text, slots, replacements, output["input_ids"][0].tolist())
    feed.inputs, feed.options = (
        {key: value for key, value in output.items() if key not in _TEXT_INPUTS},
        options,
    )
    image_id = model.vocabulary.added_ids.get(model.media_tokens.get("image", ""))
    for slot, tokens in zip(slots, feed.ranges, strict=True):
        if isinstance(slot.data, dict) and feed.ids[tokens.start : tokens.stop].count(
            image_id or -1
        ) != _rows(slot):
            raise _wrong_shape(slot, "the request's items need different processor settings")
    return feed


def _run(
    model: Model, text: str, pictures: list[Any], sounds: list[Any], options: dict[str, Any]
) -> Any:
    given = {"images": [pictures]} if pictures else {}
    given |= {"audio": sounds, "sampling_rate": model.sample_rate} if sounds else {}  # type: ignore[dict-item]
    bos = model.vocabulary.tokenizer.bos_token
    # The processor's own apply_chat_template leaves the BOS to the tokenizer unless the template wrote one.
    fixed = {
        "add_special_tokens": not (bos and text.startswith(bos)),
        "return_text_replacement_offsets": True,
    }
    try:
        return model.processor(text=[text], **given, **{**options, **fixed, "return_tensors": "pt"})
    except Exception as error:
        raise MediaError(
            f"The model's processor failed: {error}. Check the media and mm_processor_kwargs."
        ) from error


def _aligned(
    model: Model, text: str, slots: list[Slot], replacements: list[str], ids: list[int] | None
) -> Feed:
    """Offsets in the unexpanded prompt. All tokens of an expansion share their placeholder's."""
    if len(replacements) != len(slots):  # This processor leaves its placeholders as they are.
        replacements = [text[slot.start : slot.end] for slot in slots]
    parts, starts, position, length = [], [], 0, 0
    for slot, replacement in zip(slots, replacements, strict=True):
        starts.append(length + slot.start - position)
        parts += [text[position : slot.start], replacement]
        position, length = slot.end, starts[-1] + len(replacement)
    expanded = "".join([*parts, text[position:]])
    own_ids, offsets = model.vocabulary.encode(expanded)
    if ids is not None and ids != own_ids:
        own_ids, offsets = ids, model.vocabulary.align(ids, expanded)
    members: list[list[int]] = [[] for _ in slots]
    mapped = []
    for token, (start, end) in enumerate(offsets):
        index = bisect_right(starts, max(start, end - 1)) - 1
        stop = starts[index] + len(replacements[index])
        if index >= 0 and start < stop:
            members[index].append(token)
            mapped.append((slots[index].start, slots[index].end))
        else:
            shift = slots[index].end - stop if index >= 0 else 0
            mapped.append((start + shift, end + shift))
    return Feed(
        own_ids, mapped, slots=slots, ranges=[range(own[0], own[-1] + 1) for own in members]
    )


def _rows(slot: Slot) -> int:
    return int(slot.data[slot.loaded.item.type].shape[:-1].numel())


def _wrong_shape(slot: Slot, reason: str) -> PlaceholderError:
    path, shape = slot.loaded.item.path, list(slot.data[slot.loaded.item.type].shape)
    fix = "Make them with Pipeline.embed_image, or add an image_size tensor (width, height)."
    return PlaceholderError(
        f"{path} has embeddings of shape {shape}, but {reason}. {fix}", path=path
    )


def _blank_for(
    model: Model, slot: Slot, options: dict[str, Any]
) -> tuple[Image.Image, dict[str, Any]]:
    width, height = 512, 512
    if "image_size" in slot.data and slot.data["image_size"].numel() == 2:
        width, height = (max(int(each), 1) for each in slot.data["image_size"].flatten())
    elif "image_grid_thw" in slot.data and slot.data["image_grid_thw"].numel() == 3:
        patch = model.processor.image_processor.patch_size
        _, height, width = (
            max(int(each), 1) * patch for each in slot.data["image_grid_thw"].flatten()
        )
    check_pixels(width, height)
    blank, token = Image.new("RGB", (width, height)), model.media_tokens["image"]
    can_split = hasattr(model.processor.image_processor, "do_image_splitting")
    for trial in [
        options,
        *({**options, "do_image_splitting": each} for each in (False, True) if can_split),
    ]:
        ids = _run(model, token, [blank], [], trial)["input_ids"][0].tolist()
        if ids.count(model.vocabulary.added_ids[token]) == _rows(slot):
            return blank, trial
    raise _wrong_shape(slot, f"the processor makes no layout with {_rows(slot)} image tokens")


def _with_audio_embeddings(model: Model, text: str, slots: list[Slot]) -> Feed:
    if other := next((slot.loaded.item.path for slot in slots if slot.modality != "audio"), None):
        raise MediaError(
            f"{other} cannot be sent beside audio embeddings. Send the audio itself.", path=other
        )
    return _aligned(
        model, text, slots, [model.media_tokens["audio"] * _rows(slot) for slot in slots], None
    )


def media_inputs(model: Model, feed: Feed, cached: int) -> dict[str, Any]:
    """The keyword arguments for the items after the first `cached` tokens, on the device."""
    inputs = feed.inputs
    fresh = [
        slot for slot, tokens in zip(feed.slots, feed.ranges, strict=True) if tokens.start >= cached
    ]
    if len(fresh) < len(feed.slots):
        text, pictures = model.media_tokens["image"] * len(fresh), [slot.data for slot in fresh]
        output = _run(model, text, pictures, [], feed.options) if fresh else {}
        inputs = {key: value for key, value in output.items() if key not in _TEXT_INPUTS}
    inputs = {key: _placed(model, value) for key, value in inputs.items()}
    return _swap_in_embeddings(model, feed, inputs) if feed.is_embedded else inputs


def _placed(model: Model, value: Any) -> Any:
    if not hasattr(value, "is_floating_point"):
        return value
    return value.to(model.device.handle, model.weights.dtype if value.is_floating_point() else None)


def _swap_in_embeddings(model: Model, feed: Feed, inputs: dict[str, Any]) -> dict[str, Any]:
    import torch
    from transformers.modeling_outputs import BaseModelOutputWithPooling

    table, rows = model.weights.get_input_embeddings(), []
    embedded = [slot for slot in feed.slots if isinstance(slot.data, dict)]
    for slot in embedded:
        tensor = slot.data[slot.loaded.item.type]
        if tensor.shape[-1] != table.weight.shape[-1]:
            raise _wrong_shape(slot, f"the model's hidden size is {table.weight.shape[-1]}")
        rows.append(_placed(model, tensor.reshape(-1, tensor.shape[-1])))
    if embedded[0].modality == "image":
        kept = {key: value for key, value in inputs.items() if not key.startswith("pixel_")}
        return kept | {
            "mm_encoder_outputs": {"image": BaseModelOutputWithPooling(pooler_output=rows)}
        }
    ids = torch.tensor([feed.ids], device=model.device.handle)
    with torch.no_grad():
        vectors = table(ids)
        vectors[ids == model.vocabulary.added_ids[model.media_tokens["audio"]]] = torch.cat(rows)
    return {"inputs_embeds": vectors}


def image_slices(feed: Feed) -> int | None:
    pixels: Any = feed.inputs.get("pixel_values")
    return (
        int(pixels.shape[:-3].numel())
        if getattr(pixels, "ndim", 0) >= 4 and not feed.is_embedded
        else None
    )
