// What a model wrote, against what its server sent to the client.

import { card, swatch, table } from "./components.js";
import { h } from "./dom.js";
import { clipRanges } from "./lists.js";
import { messageView } from "./message.js";
import { textPane } from "./pane.js";
import { codePoints, joinWithDots, plural, showInvisibles, showWhitespace } from "./text.js";
import { copyAsText } from "./text-pointing.js";

const CHANGE_COLOURS = { lost: "discarded", leaked: "warning", moved: "reasoning" };
const LONGEST_CHANGE_CHARS = 160;
const RAW_ROWS = 6;

function changeColour({ kind }) {
  return CHANGE_COLOURS[kind] ?? "removed";
}

/** Touching ranges that cover the raw output. Those that were changed have their `change`. */
function changeRanges(changes, length) {
  const ranges = [];
  let position = 0;
  for (const change of changes) {
    const start = Math.max(change.start, position);
    if (change.end <= start) continue;
    if (start > position) ranges.push({ start: position, end: start });
    ranges.push({ start, end: change.end, change });
    position = change.end;
  }
  return [...ranges, { start: position, end: length }];
}

function rawOutputPane({ raw, changes }) {
  const chars = codePoints(raw);
  const ranges = changeRanges(changes, chars.length);

  function drawPart({ index, start, end }) {
    const { change } = ranges[index];
    const text = showInvisibles(chars.slice(start, end));
    if (!change) return h("span", text);
    const title = `${change.kind}: ${change.field}`;
    return h("span.piece", { class: changeColour(change), title }, text);
  }

  const pane = textPane(chars, {
    label: "Raw output",
    rows: RAW_ROWS,
    drawRow: (start, end) => clipRanges(ranges, start, end).map(drawPart),
  });
  copyAsText(pane.node, chars);
  pane.show(Math.min(changes[0].start, chars.length - 1));
  return pane.node;
}

function changedText(text) {
  if (!text) return h("span.note", "nothing");
  const cut = text.length > LONGEST_CHANGE_CHARS ? "…" : "";
  return h("code.exact", showWhitespace(text.slice(0, LONGEST_CHANGE_CHARS)) + cut);
}

function changeRow(change) {
  const { kind, field, wrote, got, blame } = change;
  const arrived = got === wrote ? h("span.note", "the same, in this field") : changedText(got);
  return [
    swatch(changeColour(change), kind),
    field,
    changedText(wrote),
    arrived,
    blame ?? "unknown",
  ];
}

/** The ids are the server's to choose, so they are no part of the comparison. */
function withoutIds(message) {
  return { ...message, tool_calls: message.tool_calls.map((call) => ({ ...call, id: "" })) };
}

/** The card of a parse's `served`. If nothing was changed, it is one line. */
export function servedView(served) {
  const { source, format, expected, received, changes } = served;
  if (!changes.length) {
    const origin = source === "logprobs" ? "what the logprobs spell" : "the raw output";
    return h(".clean", `✓ The server changed nothing in ${origin}`);
  }
  const note = joinWithDots(
    plural(changes.length, "change"),
    `read as ${format}`,
    source === "logprobs" && "the raw output is what the logprobs spell",
  );
  const headings = ["What happened", "Field", "The model wrote", "The client got", "At fault"];
  const root = card(
    "Raw output against the answer",
    note,
    rawOutputPane(served),
    table(headings, changes.map(changeRow)),
    h(
      ".grid",
      h("div", h("h4", "What the format reads"), messageView(withoutIds(expected))),
      h("div", h("h4", "What the client got"), messageView(withoutIds(received))),
    ),
  );
  root.classList.add("wb-served");
  return root;
}
