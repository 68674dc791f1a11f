"""Where an image's tiles lie, and which tokens each has."""

import pytest
from PIL import Image, ImageOps

import workbench as wb
from tests.pictures import circle, part
from tests.support import text, user
from workbench.media.tile_grid import tile_cells


def cut(image, rows, columns):
    """The image's tiles of 32 pixels, and their cells."""
    cells = [(row, column) for row in range(rows) for column in range(columns)]
    boxes = [(32 * column, 32 * row, 32 * column + 32, 32 * row + 32) for row, column in cells]
    return [image.crop(box) for box in boxes], cells


@pytest.mark.parametrize(("rows", "columns"), [(1, 2), (2, 1), (2, 2), (2, 3), (4, 3), (1, 6)])
@pytest.mark.parametrize("fit", [Image.Image.resize, ImageOps.pad])
def test_the_grid_is_the_one_that_makes_up_the_image(rows, columns, fit):
    image = circle("red")
    image.paste("blue", (0, 0, 70, 40))
    whole = image.resize((32, 32))
    tiles, cells = cut(fit(image, (32 * columns, 32 * rows)), rows, columns)
    assert tile_cells(image, tiles, []) == cells
    assert tile_cells(image, [whole, *tiles], []) == [None, *cells]
    assert tile_cells(image, [*tiles, whole], []) == [*cells, None]


def test_a_grid_that_the_pixels_do_not_show_is_known_only_from_markers():
    white = Image.new("RGB", (64, 32), "white")
    tiles = [white.resize((32, 32))] * 3
    assert tile_cells(white, tiles, []) == []
    assert tile_cells(circle("red"), [Image.new("RGB", (32, 32), "green")] * 3, []) == []
    headers = ["<row_1_col_1>", "<row_2_col_1>", "<global-img>"]
    assert tile_cells(white, tiles, headers) == [(0, 0), (1, 0), None]


@pytest.mark.model
def test_a_real_processors_tiles_have_their_cells_and_tokens(vlm):
    request = {
        "messages": [user([text("Look:"), part(circle("red"))])],
        "mm_processor_kwargs": {"size": {"longest_edge": 1024}},
    }
    trace = wb.trace(request, vlm, generate=False)
    (item,) = trace.media
    assert item.fed_cells == [(0, 0), (0, 1), (1, 0), (1, 1), None]
    pieces = trace.tokens.pieces
    markers = [pieces[start - 1] for start, _ in item.fed_token_ranges]
    assert markers[1::3] == ["<row_1_col_2>", "<global-img>"]
    assert all(pieces[start:end] == ["<image>"] * 64 for start, end in item.fed_token_ranges)
