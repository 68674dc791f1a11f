"""What the model was fed for each media item, as numbers and pictures."""

from dataclasses import replace
from typing import Any

from PIL import Image

from workbench.generation.feeding import Feed, image_slices
from workbench.generation.model import Model
from workbench.media.images import data_url
from workbench.media.load import LoadedItem, MediaItem

_MOST_PREVIEWS = 20


def fed_items(model: Model, text: str, feed: Feed, loaded: list[LoadedItem]) -> list[MediaItem]:
    """Each item with what the model got for it."""
    items = []
    for each in loaded:
        own = [index for index, slot in enumerate(feed.slots) if slot.loaded is each]
        first = feed.slots[own[0]]
        item = replace(
            each.item,
            placeholder=text[first.start : first.end],
            tokens=sum(len(feed.ranges[at]) for at in own),
        )
        tiles = [tile for at in own for tile in _tiles(model, feed, at)]
        if tiles:
            previews = [_preview(model, tile) for tile in tiles[:_MOST_PREVIEWS]]
            item = replace(
                item,
                fed_size=tuple(tiles[0].shape[:0:-1]),
                fed_tiles=len(tiles),
                fed_previews=previews,
            )
        items.append(item)
    return items


def _tiles(model: Model, feed: Feed, index: int) -> list[Any]:
    """The pixels of one slot, where the processor gives whole tiles with the same number of tokens each."""
    total = image_slices(feed)
    if not total or feed.slots[index].modality != "image":
        return []
    token = model.vocabulary.added_ids.get(model.media_tokens["image"], -1)
    per_tile, uneven = divmod(feed.ids.count(token), total)
    if uneven or not per_tile:
        return []
    first, last = (
        feed.ids[:end].count(token) // per_tile
        for end in (feed.ranges[index].start, feed.ranges[index].stop)
    )
    return list(feed.inputs["pixel_values"].flatten(0, -4)[first:last])


def _preview(model: Model, tile: Any) -> str:
    source = model.processor.image_processor
    mean, std = (
        tile.new_tensor(getattr(source, name, None) or default)
        for name, default in (("image_mean", 0), ("image_std", 1))
    )
    pixels = ((tile.permute(1, 2, 0) * std + mean) * 255).clamp(0, 255).byte().numpy()
    return data_url(Image.fromarray(pixels), longest=160)
