"""What the model was fed for each media item, as numbers and pictures."""

from dataclasses import replace

import torch
from PIL import Image

from workbench.generation.assets import ModelAssets
from workbench.generation.backend import ModelInputs
from workbench.generation.placeholders import MediaInputs
from workbench.media.images import data_url
from workbench.media.load import LoadedItem, MediaItem

_MOST_PREVIEWS = 20
_PREVIEW_PIXELS = 160


def fed_item(assets: ModelAssets, inputs: ModelInputs, loaded: LoadedItem) -> MediaItem:
    """An item's record, with its placeholder, its number of tokens and its tiles."""
    media = inputs.media
    assert media is not None
    indexes = [index for index, slot in enumerate(media.slots) if slot.loaded is loaded]
    first = media.slots[indexes[0]]
    item = replace(
        loaded.item,
        placeholder=inputs.text[first.start : first.end],
        tokens=sum(len(media.token_ranges[index]) for index in indexes),
    )
    tiles: list[torch.Tensor] = []
    for index in indexes:
        tiles += _tiles(assets, inputs.ids, media, index)
    if not tiles:
        return item
    _, height, width = tiles[0].shape
    previews = [_preview(assets, tile) for tile in tiles[:_MOST_PREVIEWS]]
    return replace(item, fed_size=(width, height), fed_tiles=len(tiles), fed_previews=previews)


def _tiles(
    assets: ModelAssets, ids: list[int], media: MediaInputs, slot_index: int
) -> list[torch.Tensor]:
    """One slot's pixels, where the processor gives whole tiles with equally many tokens each."""
    if not media.image_slices or media.slots[slot_index].modality != "image":
        return []
    image_id = assets.image_token_id
    tokens_per_tile, uneven = divmod(ids.count(image_id), media.image_slices)
    if uneven or not tokens_per_tile:
        return []
    tokens = media.token_ranges[slot_index]
    first = ids[: tokens.start].count(image_id) // tokens_per_tile
    end = ids[: tokens.stop].count(image_id) // tokens_per_tile
    return list(media.tensors["pixel_values"].flatten(0, -4)[first:end])


def _preview(assets: ModelAssets, tile: torch.Tensor) -> str:
    """A tile as a data URL, with the processor's normalisation undone."""
    image_processor = getattr(assets.processor, "image_processor", None)
    mean = tile.new_tensor(getattr(image_processor, "image_mean", None) or 0)
    std = tile.new_tensor(getattr(image_processor, "image_std", None) or 1)
    pixels = (tile.permute(1, 2, 0) * std + mean) * 255
    return data_url(Image.fromarray(pixels.clamp(0, 255).byte().numpy()), longest=_PREVIEW_PIXELS)
