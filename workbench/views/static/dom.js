// Small helpers. Users' text only ever becomes text nodes or attribute values, never markup.

const SVG_TAGS = new Set(["svg", "g", "path", "rect", "line", "text", "title", "defs", "marker"]);

export function h(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag || "div");
  if (attributes?.constructor !== Object) [attributes, children] = [{}, [attributes, ...children]];
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (name === "class") classes.push(...[value].flat().filter(Boolean));
    else if (value !== null && value !== undefined && value !== false) node.setAttribute(name, value);
  }
  if (classes.length) node.setAttribute("class", classes.map((name) => `wb-${name}`).join(" "));
  return fill(node, children);
}

export function fill(node, ...children) {
  node.replaceChildren(
    ...children.flat(Infinity).filter((child) => child !== null && child !== undefined && child !== false),
  );
  return node;
}

export const button = (label, onclick, more = {}) => h("button.button", { type: "button", onclick, ...more }, label);
export const card = (title, note, ...body) =>
  h("section.card", { "aria-label": title }, h("header", h("h3", title), note && h("span.note", note)), body);
export const fact = (label, value) =>
  value === null || value === undefined ? null : h("span.fact", h("span.note", label), h("b", String(value)));
export const swatch = (kind, label) => h("span.swatch", { class: kind }, label);
// A saved trace is untrusted, and must not make the page fetch anything.
export const picture = (url, alt) => (/^data:image\//.test(url) ? h("img", { src: url, alt }) : null);

export function table(head, rows) {
  const cell = (value) =>
    h("td", { class: typeof value === "number" && "number" }, typeof value === "number" ? number(value) : value);
  const title = (name, column) => h("th", { class: typeof rows[0]?.[column] === "number" && "number" }, name);
  return h(
    ".scroll",
    h(
      "table",
      h("thead", h("tr", head.map(title))),
      h(
        "tbody",
        rows.map((row) => h("tr", row.map(cell))),
      ),
    ),
  );
}

export function number(value) {
  const size = Math.abs(value);
  return value.toLocaleString("en", { maximumFractionDigits: size >= 100 ? 0 : size >= 1 ? 1 : 3 });
}

export const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

export function visible(text, spaces = true) {
  const shown = text.replace(
    /[\0-\x1f\x7f]/g,
    (char) => ({ "\n": "↵", "\t": "⇥", "\x7f": "␡" })[char] ?? String.fromCharCode(0x2400 + char.charCodeAt(0)),
  );
  return shown
    .replace(/[\u00a0\u200b\u200e\u200f\u2028-\u202e\u2066-\u2069\ufeff]/g, "⍽")
    .replaceAll(" ", spaces ? "·" : " ");
}

// Python's offsets count code points, and JavaScript's count UTF-16 units.
export function codePoints(text) {
  const chars = /[\ud800-\udfff]/.test(text) ? Array.from(text) : text;
  return {
    length: chars.length,
    at: (index) => chars[index],
    slice: (a, b) => (chars === text ? text.slice(a, b) : chars.slice(a, b).join("")),
  };
}

// The last index whose key is at most `value`.
export function floorIndex(length, keyOf, value) {
  let [low, high] = [0, length - 1];
  while (low < high) {
    const middle = (low + high + 1) >> 1;
    if (keyOf(middle) <= value) low = middle;
    else high = middle - 1;
  }
  return low;
}

export function bars(rows, unit, { stacked = false } = {}) {
  const total = rows.reduce((sum, [, value]) => sum + value, 0);
  const scale = (stacked ? total : Math.max(...rows.map(([, value]) => value))) || 1;
  let before = 0;
  return h(
    ".bars",
    rows.map(([label, value, kind]) => {
      const style = `margin-left:${(100 * before) / scale}%;width:${(100 * value) / scale}%`;
      before += stacked ? value : 0;
      const share = stacked ? ` · ${Math.round((100 * value) / scale)}%` : "";
      return [
        h("span", label),
        h("span.track", h("span.bar", { style, class: kind })),
        h("span.number", `${number(value)} ${unit}${share}`),
      ];
    }),
  );
}
