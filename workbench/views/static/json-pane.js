// A JSON value, one field a line.

import { card, withActions } from "./components.js";
import { h } from "./dom.js";
import { jsonEntries, writeJson } from "./json.js";
import { lexJson } from "./lex-json.js";
import { floorIndex } from "./lists.js";
import { characterClasses, colouredRuns, drawRun } from "./paint.js";
import { textPane } from "./pane.js";
import { childPath, isWithin, parentPath } from "./paths.js";
import { codePoints, lineStarts, shorten } from "./text.js";
import { transferButtons } from "./transfer.js";

const LONGEST_STRING_CHARS = 2000;
const LONGEST_DATA_URL_CHARS = 40;

function shortJson(value) {
  if (typeof value !== "string") return writeJson(value);
  const isDataUrl = /^data:[^,]*;base64,/.test(value);
  return writeJson(shorten(value, isDataUrl ? LONGEST_DATA_URL_CHARS : LONGEST_STRING_CHARS));
}

/** The lines of a value's indented JSON, each as `{ text, path }`. */
function jsonLines(root) {
  const lines = [];

  function addLines(value, { path, indent, keyText, comma }) {
    const entries = jsonEntries(value);
    if (!entries.length) {
      lines.push({ text: `${indent}${keyText}${shortJson(value)}${comma}\n`, path });
      return;
    }
    const isList = Array.isArray(value);
    const [opening, closing] = isList ? "[]" : "{}";
    lines.push({ text: `${indent}${keyText}${opening}\n`, path });
    for (const [index, [key, item]] of entries.entries()) {
      addLines(item, {
        path: childPath(path, key, isList),
        indent: `${indent}  `,
        keyText: isList ? "" : `${JSON.stringify(key)}: `,
        comma: index + 1 < entries.length ? "," : "",
      });
    }
    lines.push({ text: `${indent}${closing}${comma}\n`, path });
  }

  addLines(root, { path: "", indent: "", keyText: "", comma: "" });
  return lines;
}

/** A pane of JSON. Given a selection and a source map, its fields are linked to the prompt. */
export function jsonPane(label, value, selection, map) {
  const lines = jsonLines(value);
  const texts = lines.map((line) => line.text);
  const starts = lineStarts(texts);
  const chars = codePoints(texts.join(""));
  let chosenPath = null;
  let pickedIndex = -1;

  function pick(index) {
    if (!lines[index] || !selection) return;
    pickedIndex = index;
    selection.choose("path", { path: lines[index].path });
  }

  function drawRow(start, end) {
    const index = floorIndex(lines.length, (line) => starts[line], start);
    const isChosen = chosenPath && isWithin(lines[index].path, chosenPath);
    const text = texts[index].slice(0, -1);
    const classes = characterClasses(text.length, lexJson(text).tokens);
    const unitsBefore = (offset) =>
      Math.min(chars.slice(starts[index], offset).length, text.length);
    const runs = colouredRuns(text, classes, unitsBefore(start), unitsBefore(end));
    return h("span.line", { "data-pick": index, class: isChosen && "chosen" }, runs.map(drawRun));
  }

  function firstLineOf(path) {
    return lines.findIndex((line) => line.path === path);
  }

  const pane = textPane(chars, {
    label,
    drawRow,
    onpick: pick,
    onmove: (step) => pick(pickedIndex + step),
  });
  selection?.watch((selected) => {
    chosenPath = map.locate(selected).path;
    // Decoded arguments have paths below the string that the request holds.
    while (chosenPath && firstLineOf(chosenPath) < 0) chosenPath = parentPath(chosenPath);
    pane.show(chosenPath ? starts[firstLineOf(chosenPath)] : null);
  });
  return pane.node;
}

/** The card of a `jsonPane` of this value, all of which can be copied, or saved as `name`. */
export function jsonCard(title, note, pane, { value, name }) {
  const text = () => writeJson(value, 2);
  const transfer = transferButtons(name, { name: () => name, text });
  return withActions(card(title, note, pane), transfer);
}
