// Two prompts side by side, with their differences.

import { button, card } from "./components.js";
import { fill, h } from "./dom.js";
import { findingsView } from "./findings.js";
import { floorIndex } from "./lists.js";
import { tokenPane } from "./pane.js";
import { joinWithDots, plural, showWhitespace, textColumns } from "./text.js";

function describeChanges({ changes, same_text: isSameText }) {
  if (!changes.length) return "No difference";
  const count = plural(changes.length, "difference");
  return isSameText ? `${count}, though the text is the same` : count;
}

/** The index of the `[start, end]` range that holds a piece, or null. */
function rangeHolding(ranges, pieceIndex) {
  const found = floorIndex(ranges.length, (index) => ranges[index][0], pieceIndex);
  const [start, end] = ranges[found] ?? [0, 0];
  return start <= pieceIndex && pieceIndex < end ? found : null;
}

/** The two sides of a diff, with buttons that step through its changes. */
export function diffView(diff, selection) {
  const status = h("span.note");
  let chosenChange = -1;

  function sideView(name, changedColour) {
    const { pieces, ids, lines } = diff[name];
    const ranges = diff.changes.map((change) => change[name]);

    function drawToken(index) {
      const change = rangeHolding(ranges, index);
      const classes = [
        change === null ? "own" : changedColour,
        change === chosenChange && "chosen",
      ];
      const title = joinWithDots(ids && `id ${ids[index]}`, lines[index] && `line ${lines[index]}`);
      const text = showWhitespace(pieces[index]);
      return h("span.token", { "data-pick": change, class: classes, title }, text);
    }

    const pane = tokenPane({
      label: `${name} side`,
      rows: 20,
      count: pieces.length,
      columnsOf: (index) => textColumns(pieces[index]),
      breaksAfter: (index) => pieces[index].endsWith("\n"),
      drawToken,
      onpick: goToChange,
      onmove: (step) => goToChange(chosenChange + step),
    });
    return {
      node: card(diff[name].name, plural(pieces.length, ids ? "token" : "piece"), pane.node),
      lineOf: (change) => lines[ranges[change][0]] ?? "–",
      show: (change) => pane.show(ranges[change][0]),
    };
  }

  const left = sideView("left", "removed");
  const right = sideView("right", "added");

  function goToChange(change) {
    if (!diff.changes[change]) return;
    chosenChange = change;
    const position = `Difference ${change + 1} of ${diff.changes.length}`;
    const lines = `template line ${left.lineOf(change)} against ${right.lineOf(change)}`;
    fill(status, joinWithDots(position, lines));
    left.show(change);
    right.show(change);
  }

  goToChange(0);
  const buttons = [
    button("Previous", () => goToChange(chosenChange - 1)),
    button("Next", () => goToChange(chosenChange + 1)),
  ];
  // Both sides have the same request, so what was found in reading it is said once.
  const requestFindings = diff.left.findings.filter((finding) => finding.stage === "request");
  return [
    findingsView(requestFindings, selection, { quiet: true }),
    h(".controls", h("b", describeChanges(diff)), diff.changes.length > 0 && buttons, status),
    h(".grid", left.node, right.node),
  ];
}
