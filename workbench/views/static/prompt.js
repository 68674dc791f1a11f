// A prompt's text, coloured by where each span came from.

import { card } from "./components.js";
import { fill, h } from "./dom.js";
import { clipRanges, floorIndex } from "./lists.js";
import { textPane } from "./pane.js";
import { roleColour, roleLegend } from "./roles.js";
import { codePoints, joinWithDots, plural, showInvisibles } from "./text.js";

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

/** The card that shows a prompt. A click on its text selects the span there. */
export function promptView(prompt, selection, map) {
  const chars = codePoints(prompt.text);
  const spans = map.spans;
  const masks = prompt.assistant_spans;
  const detail = h(".detail", { "aria-live": "polite" });
  let place = map.locate({});

  function pick(span) {
    if (span) selection.choose("offset", { offset: span.start, line: span.line, path: span.path });
  }

  function promptText(start, end) {
    return showInvisibles(chars.slice(start, end));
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
    onpick: (index) => pick(spans[index]),
    onmove: (step) => pick(spans[spans.indexOf(place.span) + step]),
  });
  selection.watch((selected) => {
    place = map.locate(selected);
    fill(detail, describePlace(place));
    pane.show(place.offset);
  });
  const note = joinWithDots(plural(chars.length, "character"), describeMask(prompt));
  return card("Prompt", note, pane.node, detail, roleLegend());
}
