// A scrolling flow of characters or tokens. Only the rows near the screen are in the DOM.

import { fill, h, isPresent } from "./dom.js";
import { floorIndex } from "./lists.js";
import { charColumns } from "./text.js";

// These follow the stylesheet's `.wb-pane`, `.wb-row` and `.wb-token`.
const ROW_PIXELS = 20;
const COLUMN_PIXELS = 7.3;
const VERTICAL_PADDING_PIXELS = 10;
const PADDING_AND_SCROLLBAR_PIXELS = 28;
const TOKEN_MARGIN_COLUMNS = 0.6;

const FEWEST_COLUMNS = 10;
const LONGEST_WORD_COLUMNS = 20;
const SPARE_ROWS = 4;
const ARROW_STEPS = { ArrowLeft: -1, ArrowRight: 1 };
const LIST_ARROW_STEPS = { ...ARROW_STEPS, ArrowUp: -1, ArrowDown: 1 };

/** The index of each row's first item. A short word that doesn't fit moves whole to the next. */
function wrapRows({ count, columnsOf, breaksAfter, isSpace }, rowColumns) {
  const rowStarts = [0];
  let usedColumns = 0;
  let wordStart = 0;
  let wordColumns = 0;
  for (let index = 0; index < count; index++) {
    const columns = columnsOf(index);
    if (usedColumns && usedColumns + columns > rowColumns) {
      const isShortWord = wordColumns < Math.min(usedColumns, LONGEST_WORD_COLUMNS);
      if (isShortWord && wordStart > rowStarts.at(-1)) {
        rowStarts.push(wordStart);
        usedColumns = wordColumns;
      } else {
        rowStarts.push(index);
        usedColumns = 0;
      }
    }
    usedColumns += columns;
    wordColumns += columns;
    if (isSpace(index)) {
      wordStart = index + 1;
      wordColumns = 0;
    }
    if (breaksAfter(index) && index + 1 < count) {
      rowStarts.push(index + 1);
      usedColumns = 0;
    }
  }
  return rowStarts;
}

function listenForPicks(node, { onpick, onmove, steps = ARROW_STEPS }) {
  node.addEventListener("click", (event) => {
    const target = event.target.closest("[data-pick]");
    // A drag that selects text ends in a click too.
    if (target && getSelection().isCollapsed) onpick?.(Number(target.dataset.pick), event);
  });
  node.addEventListener("keydown", (event) => {
    const step = steps[event.key];
    if (!step || !onmove) return;
    event.preventDefault();
    event.stopPropagation();
    onmove(step);
  });
}

/** A pane of `items`, as `wrapRows` takes them. `textPane` describes the options and the result. */
function scrollingPane(items, { label, drawRow, gutterColumns = 0, rows = 14, ...listeners }) {
  const flow = h(".flow");
  const ownHeight = rows * ROW_PIXELS + VERTICAL_PADDING_PIXELS;
  const style = `max-height:var(--wb-pane-height,${ownHeight}px)`;
  const node = h(".pane", { tabindex: 0, role: "group", "aria-label": label, style }, flow);
  let rowStarts = [0];
  let rowColumns = 0; // Until the pane is on screen, its width is unknown.
  let drawnHeight = 0;
  let shownIndex = null;

  function layOut() {
    const textPixels = node.offsetWidth - PADDING_AND_SCROLLBAR_PIXELS;
    const textWidth = Math.floor(textPixels / COLUMN_PIXELS) - gutterColumns;
    const fittingColumns = Math.max(textWidth, FEWEST_COLUMNS);
    if (!node.offsetWidth || fittingColumns === rowColumns) {
      if (node.clientHeight > drawnHeight) draw();
      return;
    }
    rowColumns = fittingColumns;
    rowStarts = wrapRows(items, rowColumns);
    flow.style.height = `${rowStarts.length * ROW_PIXELS}px`;
    show(shownIndex);
  }

  function draw() {
    if (!rowColumns || !items.count) return;
    const topRow = Math.floor(node.scrollTop / ROW_PIXELS);
    const firstRow = Math.max(topRow - SPARE_ROWS, 0);
    const shownRows = Math.ceil(node.clientHeight / ROW_PIXELS);
    const drawnRows = Math.max(shownRows, rows) + 2 * SPARE_ROWS;
    const lastRow = Math.min(firstRow + drawnRows, rowStarts.length - 1);
    const rowElements = [];
    for (let row = firstRow; row <= lastRow; row++) {
      const content = drawRow(rowStarts[row], rowStarts[row + 1] ?? items.count);
      const attributes = { style: `top:${row * ROW_PIXELS}px`, "data-start": rowStarts[row] };
      rowElements.push(h(".row", attributes, content));
    }
    drawnHeight = node.clientHeight;
    fill(flow, rowElements);
  }

  function scrollToItem(index) {
    const top = floorIndex(rowStarts.length, (row) => rowStarts[row], index) * ROW_PIXELS;
    const lowestVisibleTop = node.scrollTop + node.clientHeight - 1.5 * ROW_PIXELS;
    if (top < node.scrollTop || top > lowestVisibleTop) {
      node.scrollTop = top - node.clientHeight / 3;
    }
  }

  function show(index) {
    shownIndex = index;
    if (isPresent(index)) scrollToItem(index);
    draw();
  }

  function takePlace({ detail: scrollTop }) {
    layOut();
    if (isPresent(shownIndex)) return;
    node.scrollTop = scrollTop;
    draw();
  }

  node.addEventListener("scroll", draw);
  node.addEventListener("wb-place", takePlace);
  listenForPicks(node, listeners);
  new ResizeObserver(() => requestAnimationFrame(layOut)).observe(node);
  return { node, show };
}

/** Replace an element's children. With `keepsScroll`, a pane starts where its namesake was. */
export function fillPanes(element, children, { keepsScroll }) {
  const panes = () => [...element.querySelectorAll(".wb-pane")];
  const tops = new Map(keepsScroll ? panes().map((pane) => [pane.ariaLabel, pane.scrollTop]) : []);
  fill(element, children);
  // This also lays them out at once, so that the page does not shrink and jump meanwhile.
  for (const pane of panes()) {
    pane.dispatchEvent(new CustomEvent("wb-place", { detail: tops.get(pane.ariaLabel) ?? 0 }));
  }
}

/**
 * A pane of the characters that `codePoints` gives, as `{ node, show }`.
 *
 * `show(index)` draws it again, and scrolls to that character if one is given. The options are:
 *   label                 its name, for screen readers
 *   drawRow(start, end)   gives the content of the row that has these characters
 *   rows                  its greatest height
 *   gutterColumns         the width that `drawRow` adds to each row
 *   onpick(value, event)  gets the `data-pick` attribute of an element that is clicked
 *   onmove(step)          gets -1 for the left arrow key and 1 for the right one
 */
export function textPane(chars, options) {
  const items = {
    count: chars.length,
    columnsOf: (index) => charColumns(chars.at(index)),
    breaksAfter: (index) => chars.at(index) === "\n",
    isSpace: (index) => chars.at(index) === " ",
  };
  return scrollingPane(items, options);
}

/**
 * A pane of `count` tokens, like `textPane`.
 *
 * Given a token's index, `drawToken` gives its element, `columnsOf` the width of its text,
 * `breaksAfter` whether it ends a line, and `holdsOn` whether it should share a row with the next.
 */
export function tokenPane({
  count,
  columnsOf,
  breaksAfter,
  holdsOn,
  drawToken,
  label,
  rows,
  onpick,
  onmove,
}) {
  const items = {
    count,
    columnsOf: (index) => columnsOf(index) + TOKEN_MARGIN_COLUMNS,
    breaksAfter,
    isSpace: (index) => !holdsOn?.(index),
  };

  function drawRow(start, end) {
    const tokens = [];
    for (let index = start; index < end; index++) tokens.push(drawToken(index));
    return tokens;
  }

  return scrollingPane(items, { drawRow, label, rows, onpick, onmove });
}

/** A pane with a row for each of `count` items, like `textPane`. `drawRow` gets an item's index. */
export function listPane(count, options) {
  const items = { count, columnsOf: () => 1, breaksAfter: () => true, isSpace: () => false };
  return scrollingPane(items, { ...options, steps: LIST_ARROW_STEPS });
}
