// A scrolling flow of characters or tokens. Only the rows on screen are in the DOM.

import { fill, floorIndex, h } from "./dom.js";

const ROW_PIXELS = 20;
const CHAR_PIXELS = 7.3;
const LONGEST_WORD = 20;

export const columnsOf = (char) => (char < "\u1100" ? 1 : char.length > 1 ? 3 : 2);

// `paint(start, end, row)` gives the nodes of one row. `onmove(delta)` gets the arrow keys.
export function pane({
  label,
  count,
  width,
  breaksAfter,
  isSpace = () => false,
  paint,
  gutter = 0,
  rows = 14,
  onmove,
  onpick,
}) {
  const content = h(".flow");
  const node = h(
    ".pane",
    { tabindex: 0, role: "group", "aria-label": label, style: `max-height:${rows * ROW_PIXELS + 10}px` },
    content,
  );
  let [starts, columns, wanted] = [[0], 0, null];

  function layout() {
    const fitting = Math.max(Math.floor((node.offsetWidth - 28) / CHAR_PIXELS) - gutter, 10);
    if (!node.offsetWidth || fitting === columns) return draw();
    [starts, columns] = [[0], fitting];
    // A row ends before the word that would not fit, unless that word is very long.
    let [used, wordStart, wordWidth] = [0, 0, 0];
    for (let index = 0; index < count; index++) {
      const own = width(index);
      if (used && used + own > columns) {
        const keepsWord = wordWidth < Math.min(used, LONGEST_WORD) && wordStart > starts.at(-1);
        starts.push(keepsWord ? wordStart : index);
        used = keepsWord ? wordWidth : 0;
      }
      [used, wordWidth] = [used + own, wordWidth + own];
      if (isSpace(index)) [wordStart, wordWidth] = [index + 1, 0];
      if (breaksAfter(index) && index + 1 < count) {
        starts.push(index + 1);
        used = 0;
      }
    }
    content.style.height = `${starts.length * ROW_PIXELS}px`;
    show(wanted);
  }

  function draw() {
    if (!columns) return;
    const first = Math.max(Math.floor(node.scrollTop / ROW_PIXELS) - 4, 0);
    fill(
      content,
      starts.slice(first, first + rows + 9).map((start, at) => {
        const row = first + at;
        return h(".row", { style: `top:${row * ROW_PIXELS}px` }, paint(start, starts[row + 1] ?? count, row));
      }),
    );
  }

  function show(index) {
    wanted = index ?? null;
    const top = wanted === null ? node.scrollTop : floorIndex(starts.length, (row) => starts[row], wanted) * ROW_PIXELS;
    if (top < node.scrollTop || top > node.scrollTop + node.clientHeight - 1.5 * ROW_PIXELS)
      node.scrollTop = top - node.clientHeight / 3;
    draw();
  }

  node.addEventListener("scroll", draw);
  node.addEventListener("click", (event) => {
    const target = event.target.closest("[data-at]");
    if (target && getSelection().isCollapsed) onpick?.(Number(target.dataset.at));
  });
  node.addEventListener("keydown", (event) => {
    const delta = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!delta || !onmove) return;
    event.preventDefault();
    event.stopPropagation();
    onmove(delta);
  });
  new ResizeObserver(() => requestAnimationFrame(layout)).observe(node);
  return { node, show };
}

export function textPane(chars, options) {
  return pane({
    count: chars.length,
    width: (at) => columnsOf(chars.at(at)),
    breaksAfter: (at) => chars.at(at) === "\n",
    isSpace: (at) => chars.at(at) === " ",
    ...options,
  });
}

// The parts of sorted, touching ranges that lie in one row: [index of the range, start, end].
export function* rangesIn(count, startOf, endOf, start, end) {
  for (let index = floorIndex(count, startOf, start); index < count && startOf(index) < end; index++) {
    yield [index, Math.max(startOf(index), start), Math.min(endOf(index), end)];
  }
}
