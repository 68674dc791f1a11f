// Two prompts side by side, with their differences and the findings of each.

import { button, card, withActions } from "./components.js";
import { fill, h, isPresent } from "./dom.js";
import { findingsView } from "./findings.js";
import { floorIndex } from "./lists.js";
import { tokenPane } from "./pane.js";
import { selectionStore } from "./selection.js";
import { joinWithDots, plural } from "./text.js";
import { tokenTexts } from "./token-text.js";
import { fileName, transferButtons } from "./transfer.js";

const MOST_NAMED_IDS = 6;

function describeChanges({ changes, same_text: isSameText, other_ids: otherIds, ...diff }) {
  if (diff.is_unchecked) return "Not compared";
  if (!changes.length) return diff.findings ? "No difference in what is shown" : "No difference";
  const count = plural(changes.length, "difference");
  return joinWithDots(
    isSameText ? `${count}, though the text is the same` : count,
    otherIds && `other ids for ${plural(otherIds, "token")} that both sides have`,
  );
}

/** The index of the `[start, end]` range that holds a piece, or null. */
function rangeHolding(ranges, pieceIndex) {
  const found = floorIndex(ranges.length, (index) => ranges[index][0], pieceIndex);
  const [start, end] = ranges[found] ?? [0, 0];
  return start <= pieceIndex && pieceIndex < end ? found : null;
}

/** The piece at which a finding's place lies, or -1. */
function pieceAt({ ids, starts, lines }, { token, offset, line }) {
  if (ids && isPresent(token)) return Math.min(token, ids.length - 1);
  if (isPresent(offset)) return floorIndex(starts.length, (index) => starts[index], offset);
  return isPresent(line) ? lines.indexOf(line) : -1;
}

/** Both sides have the same request, so what both found in reading it is said once. */
function sharedFindings({ left, right }) {
  const onTheRight = new Set(right.findings.map((finding) => finding.message));
  return left.findings.filter(
    ({ stage, message }) => stage === "request" && onTheRight.has(message),
  );
}

/** One side, as `{ node, lineOf(change), idsOf(change), show(change) }`. */
function diffSide(diff, name, { colour, shared, goToChange, stepBy }) {
  const side = diff[name];
  const { pieces, ids, lines } = side;
  const ranges = diff.changes.map((change) => change[name]);
  const texts = tokenTexts(
    (index) => pieces[index],
    (index) => side.partial_spellings?.[ids?.[index]],
  );
  let chosenChange = -1;
  let foundPiece = -1;

  function drawToken(index) {
    const change = rangeHolding(ranges, index);
    const isChosen = foundPiece < 0 ? change === chosenChange : index === foundPiece;
    const classes = [change === null ? "own" : colour, isChosen && "chosen"];
    const title = joinWithDots(ids && `id ${ids[index]}`, lines[index] && `line ${lines[index]}`);
    return texts.draw(index, { "data-pick": change, class: classes, title });
  }

  const pane = tokenPane({
    ...texts,
    label: `${name} side`,
    rows: 20,
    count: pieces.length,
    drawToken,
    onpick: goToChange,
    onmove: stepBy,
  });

  function showFinding(selected) {
    foundPiece = pieceAt(side, selected);
    pane.show(foundPiece < 0 ? null : foundPiece);
  }

  function show(change) {
    chosenChange = change;
    foundPiece = -1;
    pane.show(ranges[change][0]);
  }

  function idsOf(change) {
    const changed = ids.slice(...ranges[change]);
    const more = changed.length > MOST_NAMED_IDS ? " …" : "";
    return `[${changed.slice(0, MOST_NAMED_IDS).join(", ")}${more}]`;
  }

  // A finding's place is in this side's prompt and template, not in those of any other view.
  const sharedMessages = new Set(shared.map((finding) => finding.message));
  const ownFindings = side.findings.filter((finding) => !sharedMessages.has(finding.message));
  const findings = findingsView(ownFindings, selectionStore({}, showFinding), { quiet: true });
  const hasOtherTokenizer = side.tokenizer && side.tokenizer !== side.name;
  const note = joinWithDots(
    plural(pieces.length, ids ? "token" : "piece"),
    hasOtherTokenizer && side.tokenizer,
  );
  const transfer = transferButtons(`the ${name} text`, {
    name: () => fileName(side.name, `${name}.txt`),
    text: () => side.text,
  });
  const node = withActions(card(side.name, note, pane.node, findings), transfer);
  return { node, lineOf: (change) => lines[ranges[change][0]], idsOf, show };
}

/** The two sides of a diff, with buttons that step through its changes. */
export function diffView(diff, selection) {
  const status = h("span.note");
  const shared = sharedFindings(diff);
  const stepBy = (step) => goToChange(chosenChange + step);
  const left = diffSide(diff, "left", { colour: "removed", shared, goToChange, stepBy });
  const right = diffSide(diff, "right", { colour: "added", shared, goToChange, stepBy });
  let chosenChange = -1;

  function goToChange(change) {
    if (!diff.changes[change]) return;
    chosenChange = change;
    const position = `Difference ${change + 1} of ${diff.changes.length}`;
    const lines = [left.lineOf(change), right.lineOf(change)];
    const linesText = `template line ${lines.map((line) => line ?? "–").join(" against ")}`;
    const hasIds = diff.left.ids && diff.right.ids;
    const idsText = hasIds && `ids ${left.idsOf(change)} against ${right.idsOf(change)}`;
    fill(status, joinWithDots(position, lines.some(isPresent) && linesText, idsText));
    left.show(change);
    right.show(change);
  }

  goToChange(0);
  const buttons = [button("Previous", () => stepBy(-1)), button("Next", () => stepBy(1))];
  return [
    h(".controls", h("b", describeChanges(diff)), diff.changes.length > 0 && buttons, status),
    findingsView(shared, selection, { quiet: true }),
    h(".grid", left.node, right.node),
  ];
}
