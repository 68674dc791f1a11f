// A template's source, with the lines that ran and the place that wrote the selection.

import { card, withActions } from "./components.js";
import { h } from "./dom.js";
import { lexJinja } from "./lex-jinja.js";
import { floorIndex } from "./lists.js";
import { characterClasses, colouredRuns, drawRun } from "./paint.js";
import { textPane } from "./pane.js";
import { templateMarks, templateSelection } from "./template-places.js";
import { codePoints, lineStarts, showInvisibles } from "./text.js";
import { clickedOffset } from "./text-pointing.js";
import { fileName, transferButtons } from "./transfer.js";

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
  const source = lines.join("");
  const chars = codePoints(source);
  const { tokens } = lexJinja(source);
  // The pane counts code points, and the lexer UTF-16 units.
  const unitsBefore = (offset) => chars.slice(0, offset).length;
  const linesRun = new Set(prompt.lines_run);
  const skippedBranches = prompt.branches.filter((branch) => !branch.ran);
  const skippedLines = new Set(skippedBranches.map((branch) => branch.line));
  let marks = {};
  let classes = [];

  function pick(line) {
    if (line >= 1 && line <= lines.length) selection.choose("line", { line });
  }

  function pickClicked(line, event) {
    const offset = event.target.closest(".wb-gutter") ? null : clickedOffset(event);
    if (offset === null) {
      pick(line);
    } else {
      selection.choose("line", templateSelection(source, unitsBefore(offset)));
    }
  }

  function colouredText(start, end) {
    const runs = colouredRuns(source, classes, unitsBefore(start), unitsBefore(end));
    return runs.map(([names, text]) => drawRun([names, showInvisibles(text.replace("\n", ""))]));
  }

  function gutter(line, isFirstRow) {
    const isSkipped = skippedLines.has(line);
    const title = isSkipped && "A branch here did not run";
    const label = isSkipped ? `○${line}` : String(line);
    const names = [linesRun.has(line) && "ran", line === marks.numberedLine && "numbered"];
    return h("span.gutter", { class: names, title, "data-label": isFirstRow && label });
  }

  function drawRow(start, end) {
    const line = floorIndex(lines.length, (index) => starts[index], start) + 1;
    const lineClasses = [marks.line === line && "chosen", !linesRun.has(line) && "idle"];
    return h(
      "span.line",
      { "data-pick": line, class: lineClasses },
      gutter(line, start === starts[line - 1]),
      colouredText(start, end),
    );
  }

  const pane = textPane(chars, {
    label: "Template source",
    gutterColumns: LINE_NUMBER_COLUMNS,
    drawRow,
    onpick: pickClicked,
    onmove: (step) => pick((marks.numberedLine ?? 0) + step),
  });
  selection.watch((selected) => {
    marks = templateMarks(source, map.locate(selected));
    const ranges = marks.range ? [{ ...marks.range, name: "expression" }] : [];
    classes = characterClasses(source.length, tokens, ranges);
    pane.show(marks.numberedLine ? codePoints(source.slice(0, marks.offset)).length : null);
  });
  const transfer = transferButtons("the template", {
    name: () => fileName(prompt.template_name, "template.jinja"),
    text: () => prompt.template_source,
  });
  const note = `${prompt.template_name} · ${branchSummary(prompt.branches)}`;
  return withActions(card("Template", note, pane.node), transfer);
}
