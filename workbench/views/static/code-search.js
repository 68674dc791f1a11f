// The search bar of a code editor.

import { button } from "./components.js";
import { fill, h } from "./dom.js";
import { formatNumber } from "./text.js";

const MOST_MATCHES = 2000;

function findMatches(text, query) {
  const matches = [];
  if (!query) return matches;
  const pattern = new RegExp(query.replace(/[$()*+.?[\\\]^{|}]/g, "\\$&"), "gi");
  for (const { 0: found, index: start } of text.matchAll(pattern)) {
    if (matches.push({ start, end: start + found.length }) === MOST_MATCHES) break;
  }
  return matches;
}

/**
 * The bar that searches a textarea, whatever the case, as `{ node, open, marks }`.
 *
 * `marks()` gives the matches to paint. `onchange(match)` says that they have changed, with the
 * match to scroll to if there is one.
 */
export function searchBar(area, onchange) {
  const input = h("input", { type: "search", "aria-label": "Find", placeholder: "Find" });
  const count = h("span.note", { role: "status" });
  const node = h(
    ".controls.search",
    { hidden: true, onkeydown: onKeyDown },
    input,
    count,
    button("↑", () => step(-1), { "aria-label": "Previous match", class: "small" }),
    button("↓", () => step(1), { "aria-label": "Next match", class: "small" }),
    button("✕", close, { "aria-label": "Close the search", class: "small" }),
  );
  let matches = [];
  let current = 0;

  function marks() {
    matches = node.hidden ? [] : findMatches(area.value, input.value);
    current = Math.min(current, Math.max(matches.length - 1, 0));
    const more = matches.length === MOST_MATCHES ? "+" : "";
    const position = `${formatNumber(current + 1)} of ${formatNumber(matches.length)}${more}`;
    fill(count, input.value && (matches.length ? position : "No match"));
    return matches.map((match, index) => {
      return { ...match, name: index === current ? "match.current" : "match" };
    });
  }

  function searchFromCaret() {
    matches = findMatches(area.value, input.value);
    const next = matches.findIndex((match) => match.start >= area.selectionStart);
    current = Math.max(next, 0);
    onchange(matches[current]);
  }

  function step(direction) {
    if (!matches.length) return;
    current = (current + direction + matches.length) % matches.length;
    onchange(matches[current]);
  }

  function open() {
    const selected = area.value.slice(area.selectionStart, area.selectionEnd);
    if (selected && !selected.includes("\n")) input.value = selected;
    node.hidden = false;
    input.focus();
    input.select();
    searchFromCaret();
  }

  function close() {
    const match = matches[current];
    node.hidden = true;
    if (match) area.setSelectionRange(match.start, match.end);
    area.focus({ preventScroll: true });
    onchange(match);
  }

  function onKeyDown(event) {
    if (event.key === "Escape") close();
    const isPlainEnter = event.key === "Enter" && !event.ctrlKey && !event.metaKey;
    if (isPlainEnter && event.target === input) step(event.shiftKey ? -1 : 1);
  }

  input.addEventListener("input", searchFromCaret);
  return { node, open, marks };
}
