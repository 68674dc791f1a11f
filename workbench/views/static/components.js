// The small elements that many views are made of.

import { h, isPresent } from "./dom.js";
import { formatNumber } from "./text.js";

// Outlines in a square of 16 units.
const ICON_PATHS = {
  copy: "M5.5 5.5h8v8h-8zM2.5 10.5v-8h8",
  download: "M8 2v8.5M4.5 7 8 10.5 11.5 7M2.5 13.5h11",
  remove: "M4 4l8 8M12 4l-8 8",
  search: "M7 2.5a4.5 4.5 0 1 0 0 9a4.5 4.5 0 0 0 0-9M10.3 10.3 14 14",
};

/** A button. */
export function button(label, onclick, attributes = {}) {
  return h("button.button", { type: "button", onclick, ...attributes }, label);
}

/** A button that shows only an icon. Its label is its tooltip. */
export function iconButton(icon, label, onclick) {
  const drawing = h("svg", { viewBox: "0 0 16 16" }, h("path", { d: ICON_PATHS[icon] }));
  return button(drawing, onclick, { class: "icon", "aria-label": label, title: label });
}

/** Add buttons to the end of a card's header or of a row of controls, and return the element. */
export function withActions(element, ...buttons) {
  const isRow = element.matches(".wb-controls, .wb-facts");
  const row = isRow ? element : element.querySelector("header");
  row.append(h("span.actions", buttons));
  return element;
}

/** A box with a title, an optional note beside the title, and a body. */
export function card(title, note, ...body) {
  const header = h(
    "header",
    h("h3", title),
    note && h("span.note", { title: typeof note === "string" && note }, note),
  );
  return h("section.card", { "aria-label": title }, header, body);
}

/** A named part of a view, to which a click on a finding can scroll. */
export function panel(name, ...body) {
  return h(".stack", { "data-panel": name }, body);
}

/** The part of a view that need not be on the first screen, where the view fills a pane. */
export function below(...body) {
  return h(".stack.below", body);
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
