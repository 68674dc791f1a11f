// A template's source, with the lines that ran and the place that wrote the selection.

import { card } from "./components.js";
import { h } from "./dom.js";
import { floorIndex } from "./lists.js";
import { textPane } from "./pane.js";
import { codePoints, lineStarts, showInvisibles } from "./text.js";

const LINE_NUMBER_COLUMNS = 5;

function branchSummary(branches) {
  const ranCount = branches.filter((branch) => branch.ran).length;
  const summary = `${ranCount} of ${branches.length} branches ran`;
  if (ranCount === branches.length) return summary;
  return `${summary}; a ring marks the rest`;
}

/** The card that shows the template which rendered a prompt. Lines count from 1. */
export function templateView(prompt, selection, map) {
  const lines = prompt.template_source.split("\n").map((line) => `${line}\n`);
  const starts = lineStarts(lines);
  const chars = codePoints(lines.join(""));
  const linesRun = new Set(prompt.lines_run);
  const skippedBranches = prompt.branches.filter((branch) => !branch.ran);
  const skippedLines = new Set(skippedBranches.map((branch) => branch.line));
  let place = {};

  function pick(line) {
    if (line >= 1 && line <= lines.length) selection.choose("line", { line });
  }

  /** The offset in the source of what wrote the selected span, or null for a whole line. */
  function markedOffset() {
    const { key, span, line } = place;
    if (!span || key === "line" || span.line !== line) return null;
    return starts[line - 1] + span.column - 1;
  }

  function sourceText(start, end) {
    return showInvisibles(chars.slice(start, end).replace("\n", ""));
  }

  function markedText(start, end) {
    const offset = markedOffset();
    if (offset === null || offset < start || offset >= end) return sourceText(start, end);
    const mark = h("mark", sourceText(offset, offset + 1));
    return [sourceText(start, offset), mark, sourceText(offset + 1, end)];
  }

  function gutter(line, isFirstRow) {
    const isSkipped = skippedLines.has(line);
    const title = isSkipped && "A branch here did not run";
    const label = isSkipped ? `○${line}` : String(line);
    return h("span.gutter", { class: linesRun.has(line) && "ran", title }, isFirstRow && label);
  }

  function drawRow(start, end) {
    const line = floorIndex(lines.length, (index) => starts[index], start) + 1;
    const classes = [place.line === line && "chosen", !linesRun.has(line) && "idle"];
    return h(
      "span.line",
      { "data-pick": line, class: classes },
      gutter(line, start === starts[line - 1]),
      markedText(start, end),
    );
  }

  const pane = textPane(chars, {
    label: "Template source",
    gutterColumns: LINE_NUMBER_COLUMNS,
    drawRow,
    onpick: pick,
    onmove: (step) => pick((place.line ?? 0) + step),
  });
  selection.watch((selected) => {
    place = map.locate(selected);
    if (place.line) {
      pane.show(markedOffset() ?? starts[place.line - 1]);
    } else {
      pane.show(null);
    }
  });
  return card("Template", `${prompt.template_name} · ${branchSummary(prompt.branches)}`, pane.node);
}
