// Tokens as the text that they spell, and as a table of ids.

import { card, withActions } from "./components.js";
import { h } from "./dom.js";
import { floorIndex } from "./lists.js";
import { listPane, textPane } from "./pane.js";
import { codePoints, plural, showInvisibles } from "./text.js";
import { copyAsText } from "./text-pointing.js";
import { fileName, transferButtons } from "./transfer.js";

const DETAIL_ROWS = 10;

/** The card of the tokens' text. `reader` is what `tokenReader` gives for them. */
export function decodedTextCard(tokens, selection, reader) {
  const { starts, text } = tokens;
  const chars = codePoints(text);
  let chosenRange = null;

  function drawRow(start, end) {
    const parts = [];
    for (let offset = start; offset < end; ) {
      const index = floorIndex(starts.length, (position) => starts[position], offset);
      const next = Math.min(Math.max(starts[index + 1] ?? end, offset + 1), end);
      const isChosen = offset < chosenRange?.end && next > chosenRange.start;
      const attributes = { "data-pick": index, class: isChosen && "chosen" };
      parts.push(h("span.piece", attributes, showInvisibles(chars.slice(offset, next))));
      offset = next;
    }
    return parts;
  }

  const options = { label: "Decoded", rows: DETAIL_ROWS, drawRow, onpick: reader.pick };
  const pane = textPane(chars, options);
  copyAsText(pane.node, chars);
  selection.watch((selected) => {
    const { first, chosen } = reader.locate(selected);
    chosenRange = null;
    if (chosen !== null) {
      const start = starts[chosen];
      chosenRange = { start, end: Math.max(starts[chosen + 1] ?? chars.length, start + 1) };
    }
    pane.show(starts[first] ?? null);
  });
  const transfer = transferButtons("the text", {
    name: () => fileName(tokens.tokenizer, "text.txt"),
    text: () => text,
  });
  return withActions(card("Text", plural(chars.length, "character"), pane.node), transfer);
}

function idCells(role, texts) {
  return texts.map((text) => h("span", { role, title: text }, text));
}

/** The card of a table with a row for each token. */
export function idTableCard(tokens, selection, reader) {
  const { ids } = tokens;
  let chosenIndex = null;

  function drawRow(index) {
    const { role } = reader.originOf(index);
    const training = reader.trainingOf(index);
    const cells = idCells("cell", [
      String(index),
      String(ids[index]),
      reader.texts.describe(index),
      reader.bytesOf(index),
      role,
      training === "not trained" ? "–" : training,
    ]);
    const classes = [index === chosenIndex && "chosen"];
    const attributes = { role: "row", "aria-rowindex": index + 2, "data-pick": index };
    return h("span.line.id-row", { ...attributes, class: classes }, cells);
  }

  const pane = listPane(ids.length, {
    label: "Rows of ids",
    rows: DETAIL_ROWS - 1,
    drawRow,
    onpick: reader.pick,
    onmove: (step) => reader.pick((chosenIndex ?? -1) + step),
  });
  pane.node.setAttribute("role", "rowgroup");
  selection.watch((selected) => {
    const { first, chosen } = reader.locate(selected);
    chosenIndex = chosen;
    pane.show(first);
  });
  const maskHeadings = tokens.mask_method ? ["Role", "Mask"] : ["", ""];
  const headings = idCells("columnheader", ["#", "Id", "Text", "Bytes", ...maskHeadings]);
  const head = h(".id-row.id-head", { role: "row" }, headings);
  const grid = h(".stack.ids", { role: "table", "aria-rowcount": ids.length + 1 }, head, pane.node);
  return card("Ids", null, grid);
}
