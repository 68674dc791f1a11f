"""Where in an image each of its tiles lies. Processors don't say, so it is found from the tiles."""

import re
from collections.abc import Iterator, Sequence

from PIL import Image, ImageChops, ImageOps, ImageStat

Cell = tuple[int, int]
"""A row and a column, from 0."""

_CELL_MARKER = re.compile(r"row_(\d{1,3})_col_(\d{1,3})")
_TILE_PIXELS = 12
_MOST_MEAN_DIFFERENCE = 16  # Of 255, between the image and its tiles put together.
_LEAST_LEAD = 2  # The next best layout must differ this many times as much.
_NOISE = 0.5


def tile_cells(
    image: Image.Image, tiles: Sequence[Image.Image], headers: Sequence[str]
) -> list[Cell | None]:
    """Each tile's cell, or None for a tile that shows the whole image. Empty if that is not sure.

    A tile's header is the prompt's text in front of its tokens, which may name its cell. Otherwise
    the layout is the one in which the tiles make up the image again. There may be no headers.
    """
    if len(tiles) < 2:
        return []
    markers = [_CELL_MARKER.search(header) for header in headers]
    if len(markers) == len(tiles) and markers.count(None) <= 1:
        return [marker and (int(marker[1]) - 1, int(marker[2]) - 1) for marker in markers]

    small_tiles = [tile.convert("RGB").resize((_TILE_PIXELS, _TILE_PIXELS)) for tile in tiles]
    small_image = ImageOps.contain(image.convert("RGB"), (256, 256))
    scored = [
        (_difference(small_image, small_tiles, cells), cells) for cells in _layouts(len(tiles))
    ]
    (least, best), (second_least, _), *_ = sorted(scored, key=lambda pair: pair[0])
    if least > _MOST_MEAN_DIFFERENCE or second_least < _LEAST_LEAD * (least + _NOISE):
        return []
    return best


def _layouts(count: int) -> Iterator[list[Cell | None]]:
    """Every grid in reading order, with the whole image before it, after it, or nowhere."""
    yield from _grids(count)
    if count > 2:
        for cells in _grids(count - 1):
            yield [None, *cells]
            yield [*cells, None]


def _grids(count: int) -> Iterator[list[Cell | None]]:
    for columns in range(1, count + 1):
        if count % columns == 0:
            yield [divmod(index, columns) for index in range(count)]


def _difference(image: Image.Image, tiles: list[Image.Image], cells: list[Cell | None]) -> float:
    """How much the tiles differ from the image, be that stretched or padded to fill their grid."""
    placed = [(cell, tile) for cell, tile in zip(cells, tiles, strict=True) if cell is not None]
    (last_row, last_column), _ = placed[-1]
    size = ((last_column + 1) * _TILE_PIXELS, (last_row + 1) * _TILE_PIXELS)
    mosaic = Image.new("RGB", size)
    for (row, column), tile in placed:
        mosaic.paste(tile, (column * _TILE_PIXELS, row * _TILE_PIXELS))
    fitted = [
        image.resize(size),
        ImageOps.pad(image, size),
        ImageOps.pad(image, size, centering=(0, 0)),
    ]
    return min(sum(ImageStat.Stat(ImageChops.difference(mosaic, fit)).mean) / 3 for fit in fitted)
