// The small elements that many views are made of.

import { h, isPresent } from "./dom.js";
import { formatNumber } from "./text.js";

/** A button. */
export function button(label, onclick, attributes = {}) {
  return h("button.button", { type: "button", onclick, ...attributes }, label);
}

/** A box with a title, an optional note beside the title, and a body. */
export function card(title, note, ...body) {
  const header = h("header", h("h3", title), note && h("span.note", note));
  return h("section.card", { "aria-label": title }, header, body);
}

/** A named part of a view, to which a click on a finding can scroll. */
export function panel(name, ...body) {
  return h(".stack", { "data-panel": name }, body);
}

/** A value under its label, or null if there is no value. */
export function fact(label, value) {
  if (!isPresent(value)) return null;
  return h("span.fact", h("span.note", label), h("b", String(value)));
}

/** A label on the colour that the stylesheet gives to the class `colour`. */
export function swatch(colour, label) {
  return h("span.swatch", { class: colour }, label);
}

/** An image from a data URL, or null: a saved trace must not make the page fetch anything. */
export function picture(url, alt) {
  if (!/^data:image\//.test(url)) return null;
  return h("img", { src: url, alt });
}

/** The terms and descriptions of a `dl`, from `[name, value]` pairs. */
export function definitions(entries) {
  return entries.map(([name, value]) => [h("dt", name), h("dd", value)]);
}

function tableCell(value) {
  if (typeof value === "number") return h("td.number", formatNumber(value));
  return h("td", {}, value);
}

/** A table that scrolls sideways. Numbers are formatted, and aligned to the right. */
export function table(headings, rows) {
  const headingCells = headings.map((heading, column) => {
    const isNumeric = typeof rows[0]?.[column] === "number";
    return h("th", { class: isNumeric && "number" }, heading);
  });
  const bodyRows = rows.map((row) => h("tr", row.map(tableCell)));
  return h(".scroll", h("table", h("thead", h("tr", headingCells)), h("tbody", bodyRows)));
}
