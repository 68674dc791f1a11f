"""Media placeholders in a prompt: finding them, and tracing their expansions back to them."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from workbench.core.errors import MediaError, PlaceholderError
from workbench.core.text import count
from workbench.core.values import Json
from workbench.generation.assets import ModelAssets
from workbench.media.load import LoadedItem
from workbench.templates.render import Prompt
from workbench.tokens.vocabulary import Offsets, Vocabulary


@dataclass(frozen=True)
class Slot:
    """One placeholder in the prompt. `data` goes there: an image, frames, samples or tensors."""

    start: int
    end: int
    modality: str
    loaded: LoadedItem
    data: Any

    @property
    def is_embedded(self) -> bool:
        """Whether the item came as precomputed embeddings."""
        return isinstance(self.data, dict)


@dataclass(frozen=True)
class MediaInputs:
    """What the model's processor made of a request's media."""

    slots: list[Slot]
    token_ranges: list[range]
    """The positions of each slot's tokens."""
    tensors: Mapping[str, Any] = field(default_factory=dict)
    """The processor's output, as keyword arguments for the model."""
    options: Json = field(default_factory=dict)
    """The options with which the processor ran."""

    @property
    def is_embedded(self) -> bool:
        return any(slot.is_embedded for slot in self.slots)

    @property
    def image_slices(self) -> int | None:
        """The number of tiles, where the processor gives whole ones."""
        pixels = self.tensors.get("pixel_values")
        if pixels is None or getattr(pixels, "ndim", 0) < 4 or self.is_embedded:
            return None
        return int(pixels.shape[:-3].numel())


@dataclass(frozen=True)
class Expansion:
    """A prompt's tokens, with its placeholders expanded. `offsets` are in the unexpanded text."""

    ids: list[int]
    offsets: Offsets
    media: MediaInputs


def require_modalities(assets: ModelAssets, first_paths: Mapping[str, str]) -> None:
    """Refuse media that the model can't take. `first_paths` has each modality's first part."""
    for modality, path in first_paths.items():
        if assets.fed_as(modality) not in assets.media_tokens:
            takes = " and ".join(["text", *assets.media_tokens])
            raise MediaError(
                f"{path} is {modality}, but {assets.name} takes only {takes}. "
                f"Use a model that takes {modality}.",
                path=path,
            )


def find_slots(assets: ModelAssets, prompt: Prompt, loaded: list[LoadedItem]) -> list[Slot]:
    """Each placeholder in the prompt with its item, in the prompt's order."""
    slots: list[Slot] = []
    for modality, token in assets.media_tokens.items():
        items = [item for item in loaded if assets.fed_as(item.item.modality) == modality]
        slots += _slots(prompt, items, modality, token)
    return sorted(slots, key=lambda slot: slot.start)


def _slots(prompt: Prompt, items: list[LoadedItem], modality: str, token: str) -> Iterator[Slot]:
    unplaced: list[tuple[LoadedItem, object]] = []
    for item in items:
        if modality == "image" and isinstance(item.data, list):
            unplaced += [(item, frame) for frame in item.data]
        else:
            unplaced.append((item, item.data))
    starts = [match.start() for match in re.finditer(re.escape(token), prompt.text)]
    spans = [prompt.span_at(start) for start in starts]
    for span in spans:
        if span.path:
            raise PlaceholderError(
                f"{span.path} holds the placeholder {token} as text, which the model would take "
                f"for one more {modality}. Remove it, or spell it differently.",
                path=span.path,
                blame="client",
            )
    if len(starts) != len(unplaced):
        written = {span.item for span in spans}
        path = next((item.item.path for item in items if item.item.path not in written), None)
        problem = f"The prompt has {count(len(starts), f'{token} placeholder')}"
        problem += f" for {count(len(unplaced), modality)}"
        if path:
            problem += f": {path} has none"
        raise PlaceholderError(f"{problem}. Check the template.", path=path, blame="template")
    for start, span in zip(starts, spans, strict=True):
        # A placeholder that the template wrote for a part gets that part, else the next in order.
        paths = [item.item.path for item, _ in unplaced]
        index = paths.index(span.item) if span.item in paths else 0
        item, data = unplaced.pop(index)
        yield Slot(start, start + len(token), modality, item, data)


def trace_expansion(
    vocabulary: Vocabulary,
    text: str,
    slots: list[Slot],
    replacements: list[str],
    ids: list[int] | None = None,
) -> Expansion:
    """The tokens of `text` once each slot has become its replacement.

    All tokens of a replacement get their placeholder's offsets. `ids` are the processor's, which
    count where they differ from the tokenizer's own.
    """
    expanded, starts = _replace_slots(text, slots, replacements)
    own_ids, expanded_offsets = vocabulary.encode(expanded)
    if ids is None:
        ids = own_ids
    elif ids != own_ids:
        expanded_offsets = vocabulary.align(ids, expanded)
    positions: list[list[int]] = [[] for _ in slots]
    offsets = []
    for position, (start, end) in enumerate(expanded_offsets):
        index = bisect_right(starts, max(start, end - 1)) - 1
        if index < 0:
            offsets.append((start, end))
            continue
        slot = slots[index]
        replacement_end = starts[index] + len(replacements[index])
        if start < replacement_end:
            positions[index].append(position)
            offsets.append((slot.start, slot.end))
        else:
            shift = slot.end - replacement_end
            offsets.append((start + shift, end + shift))
    token_ranges = [range(own[0], own[-1] + 1) for own in positions]
    return Expansion(ids, offsets, MediaInputs(slots, token_ranges))


def _replace_slots(text: str, slots: list[Slot], replacements: list[str]) -> tuple[str, list[int]]:
    """The expanded text, and where each replacement starts in it."""
    expanded = ""
    starts = []
    position = 0
    for slot, replacement in zip(slots, replacements, strict=True):
        expanded += text[position : slot.start]
        starts.append(len(expanded))
        expanded += replacement
        position = slot.end
    return expanded + text[position:], starts
