// A prompt's text, coloured by where each span came from.

import { button, card, withActions } from "./components.js";
import { fill, h } from "./dom.js";
import { clipRanges, floorIndex } from "./lists.js";
import { textPane } from "./pane.js";
import { roleColour, roleLegend } from "./roles.js";
import { codePoints, joinWithDots, plural, showInvisibles } from "./text.js";
import { clickedOffset, copyAsText } from "./text-pointing.js";
import { fileName, transferButtons } from "./transfer.js";

function describePlace({ key, span, line, path }) {
  if (span) {
    return joinWithDots(
      span.path ?? "The template's own text",
      `written at line ${span.line}, column ${span.column}`,
      `characters ${span.start}–${span.end}`,
    );
  }
  if (key === "line") return `Line ${line} wrote nothing.`;
  if (key === "path") return `${path} is not in the prompt.`;
  return "Click any text to see where it came from.";
}

function describeMask(prompt) {
  if (!prompt.assistant_spans.length) return null;
  if (prompt.mask_method === "inferred") return "mask from the source map (inferred)";
  return `mask from ${prompt.mask_method}`;
}

/** The button that goes from one change to the next, or null if there is none. */
function changesButton(changes, show) {
  if (!changes.length) return null;
  let shown = 0;
  const showNext = () => show(changes[shown++ % changes.length].start);
  const attributes = { class: "small", title: "Go to what the last edit changed" };
  return button(plural(changes.length, "change"), showNext, attributes);
}

/**
 * The card that shows a prompt. A click on its text selects the character there.
 *
 * `changes` are ranges to mark, as `changedRanges` gives them. `subject` names the prompt's file.
 */
export function promptView(prompt, selection, map, { changes = [], subject } = {}) {
  const chars = codePoints(prompt.text);
  const spans = map.spans;
  const masks = prompt.assistant_spans;
  const detail = h(".detail", { "aria-live": "polite" });
  let place = map.locate({});

  function pick(span, offset) {
    if (!span) return;
    selection.choose("offset", { offset: offset ?? span.start, line: span.line, path: span.path });
  }

  /** The text, with what is new in it marked, and with a tick where something was removed. */
  function promptText(start, end) {
    const parts = [];
    let done = start;
    const shownText = (until) => showInvisibles(chars.slice(done, until));
    for (const change of changes) {
      const isRemoval = change.start === change.end;
      const isHere = isRemoval ? start <= change.start : start < change.end;
      const isAtEnd = isRemoval && change.start === end && end === chars.length;
      if (start === end || !isHere || (change.start >= end && !isAtEnd)) continue;
      parts.push(shownText(Math.max(change.start, start)));
      done = Math.max(change.start, start);
      parts.push(
        h(isRemoval ? "del.removal" : "ins.changed", shownText(Math.min(change.end, end))),
      );
      done = Math.min(change.end, end);
    }
    return [...parts, shownText(end)];
  }

  /** The text with its trained parts underlined: a span may be only partly in the mask. */
  function maskedText(start, end) {
    const lastMask = floorIndex(masks.length, (index) => masks[index][0], end - 1);
    const [maskStart, maskEnd] = masks[lastMask] ?? [0, 0];
    const trainedStart = Math.max(maskStart, start);
    const trainedEnd = Math.min(maskEnd, end);
    if (trainedStart >= trainedEnd) return promptText(start, end);
    return [
      start < trainedStart && maskedText(start, trainedStart),
      h("span.masked", promptText(trainedStart, trainedEnd)),
      promptText(trainedEnd, end),
    ];
  }

  function drawSpanPart({ index, start, end }) {
    const span = spans[index];
    const title = `${span.path ?? "template text"} · line ${span.line}, column ${span.column}`;
    const colour = roleColour(map.roles[span.message], span.path);
    const classes = [colour, place.includes(span) && "chosen"];
    return h("span.piece", { "data-pick": index, title, class: classes }, maskedText(start, end));
  }

  const pane = textPane(chars, {
    label: "Prompt text",
    drawRow: (start, end) => clipRanges(spans, start, end).map(drawSpanPart),
    onpick: (index, event) => pick(spans[index], clickedOffset(event)),
    onmove: (step) => pick(spans[spans.indexOf(place.span) + step]),
  });
  copyAsText(pane.node, chars);
  selection.watch((selected) => {
    place = map.locate(selected);
    fill(detail, describePlace(place));
    detail.classList.toggle("wb-hint", !place.key);
    pane.show(place.offset);
  });
  const note = joinWithDots(plural(chars.length, "character"), describeMask(prompt));
  const transfer = transferButtons("the prompt", {
    name: () => fileName(subject ?? prompt.template_name, "prompt.txt"),
    text: () => prompt.text,
  });
  const node = card("Prompt", note, pane.node, detail, roleLegend());
  return withActions(node, changesButton(changes, pane.show), transfer);
}
