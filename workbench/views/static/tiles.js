// An image's tiles, where they lie in the image. A tile and its tokens select each other.

import { picture } from "./components.js";
import { h } from "./dom.js";
import { formatNumber } from "./text.js";

function describeRange([start, end]) {
  return `tokens ${formatNumber(start)}–${formatNumber(end - 1)}`;
}

/** The tiles of a media item, in their grid if that is known, and else one after another. */
export function tilesView(item, selection) {
  const { fed_cells: cells, fed_token_ranges: ranges, fed_previews: previews } = item;
  const hasGrid = cells.length > 0;
  const caption = h("p.note", { "aria-live": "polite" });
  // Only the first tiles have a picture.
  const length = Math.max(cells.length, ranges.length, previews.length);
  const names = Array.from({ length }, (_, index) => nameOf(index));

  function nameOf(index) {
    const parts = [`Tile ${index + 1}`];
    const cell = cells[index];
    if (hasGrid) parts.push(cell ? `row ${cell[0] + 1}, column ${cell[1] + 1}` : "the whole image");
    if (ranges[index]) parts.push(describeRange(ranges[index]));
    return parts.join(": ");
  }

  function drawTile(name, index) {
    const range = ranges[index];
    const cell = cells[index];
    const attributes = {
      type: "button",
      title: name,
      "aria-label": name,
      disabled: !range,
      style: cell && `grid-area:${cell[0] + 1}/${cell[1] + 1}`,
      onclick: () => selection.choose("token", { token: range[0], tokens: range }),
    };
    return h("button.tile", attributes, picture(previews[index], ""), h("span", index + 1));
  }

  const tiles = names.map(drawTile);
  selection.watch(({ token }) => {
    const chosen = ranges.findIndex(([start, end]) => start <= token && token < end);
    for (const [index, tile] of tiles.entries()) tile.ariaPressed = index === chosen;
    caption.textContent = names[chosen] ?? (ranges.length ? "Click a tile for its tokens." : "");
  });
  const placed = tiles.filter((_tile, index) => cells[index]);
  const others = tiles.filter((_tile, index) => !cells[index]);
  return [h(".pictures.tiles", hasGrid && h(".tile-grid", placed), others), caption];
}
