"""What the model was fed for each media item, as numbers and pictures."""

from dataclasses import replace

import torch
from PIL import Image

from workbench.generation.assets import ModelAssets
from workbench.generation.backend import ModelInputs
from workbench.generation.placeholders import MediaInputs
from workbench.media.images import data_url
from workbench.media.load import LoadedItem, MediaItem
from workbench.media.tile_grid import tile_cells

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
    pictures = [_picture(assets, tile) for tile in tiles]
    previews = [data_url(picture, longest=_PREVIEW_PIXELS) for picture in pictures[:_MOST_PREVIEWS]]
    positions = [position for index in indexes for position in media.token_ranges[index]]
    ranges = _token_ranges(inputs.ids, positions, assets.image_token_id, len(tiles))
    cells = []
    if len(indexes) == 1 and isinstance(first.data, Image.Image):
        header_starts = [positions[0], *(end for _, end in ranges)]
        headers = [
            assets.vocabulary.text_of(inputs.ids[header_start:start])
            for header_start, (start, _) in zip(header_starts, ranges, strict=False)
        ]
        cells = tile_cells(first.data, pictures, headers)
    return replace(
        item,
        fed_size=(width, height),
        fed_tiles=len(tiles),
        fed_previews=previews,
        fed_token_ranges=ranges,
        fed_cells=cells,
    )


def _token_ranges(
    ids: list[int], positions: list[int], image_id: int | None, tile_count: int
) -> list[tuple[int, int]]:
    """Each tile's tokens, if the prompt shows that they are apart. Else nothing.

    In one unbroken run of tokens, a model may as well go through the whole image row by row.
    """
    own = [position for position in positions if ids[position] == image_id]
    runs: list[tuple[int, int]] = []
    for position in own:
        start = runs.pop()[0] if runs and runs[-1][1] == position else position
        runs.append((start, position + 1))
    if len(runs) != tile_count:
        return []
    return runs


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


def _picture(assets: ModelAssets, tile: torch.Tensor) -> Image.Image:
    """A tile as an image, with the processor's normalisation undone."""
    image_processor = getattr(assets.processor, "image_processor", None)
    mean = tile.new_tensor(getattr(image_processor, "image_mean", None) or 0)
    std = tile.new_tensor(getattr(image_processor, "image_std", None) or 1)
    pixels = (tile.permute(1, 2, 0) * std + mean) * 255
    return Image.fromarray(pixels.clamp(0, 255).byte().numpy())
