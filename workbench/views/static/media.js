// A request's images, audio and video: as they were sent, and as the model got them.

import { histogram } from "./charts.js";
import { button, card, picture } from "./components.js";
import { h } from "./dom.js";
import { joinWithDots, plural } from "./text.js";
import { tilesView } from "./tiles.js";

function sentColumn(item, selection) {
  const pathButton = button(item.path, () => selection.choose("path", { path: item.path }));
  const previews = item.previews.map((url) => picture(url, `${item.path} as sent`));
  return h(
    "div",
    h("h4", "Sent: ", pathButton),
    h("p.note", joinWithDots(item.description, item.uuid !== null && `uuid ${item.uuid}`)),
    h(".pictures", previews),
    item.waveform.length > 0 && histogram(item.waveform, String),
  );
}

function fedColumn(item, selection) {
  if (item.tokens === null) return null;
  let heading = "Fed to the model";
  if (item.fed_tiles > 1 && !item.fed_cells.length) heading += ", one tile after another";
  const note = joinWithDots(
    item.fed_tiles && `${plural(item.fed_tiles, "tile")} of ${item.fed_size.join("×")}`,
    `${item.placeholder} → ${plural(item.tokens, "token")}`,
  );
  return h("div", h("h4", heading), h("p.note", note), tilesView(item, selection));
}

/** The card of a request's media, or null if it has none. */
export function mediaView({ items }, selection) {
  if (!items.length) return null;
  const rows = items.map((item) =>
    h(".grid", sentColumn(item, selection), fedColumn(item, selection)),
  );
  return card("Media", plural(items.length, "item"), rows);
}
