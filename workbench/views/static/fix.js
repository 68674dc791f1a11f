// A mended template: its diff, which the app can accept, what is fixed and left, and the proof.

import { changedRanges } from "./changes.js";
import { button, card, fact, table, withActions } from "./components.js";
import { h } from "./dom.js";
import { badge } from "./findings.js";
import { joinWithDots, plural } from "./text.js";
import { fileName, transferButtons } from "./transfer.js";

const MOST_LISTED_BRANCHES = 40;

/** The diff's lines in runs of one kind: "-", "+", or anything else. */
function diffRuns(diff) {
  const runs = [];
  let isInHunk = false;
  const lines = diff.split("\n").slice(0, -1);
  for (const [index, line] of lines.entries()) {
    if (line.startsWith("--- ") && lines[index + 2]?.startsWith("@@")) isInHunk = false;
    if (line.startsWith("@@")) isInHunk = true;
    if (line.startsWith("\\")) continue; // "No newline at end of file"
    const sign = isInHunk ? line[0] : "@";
    if (runs.at(-1)?.sign !== sign) runs.push({ sign, lines: [] });
    runs.at(-1).lines.push(line);
  }
  return runs;
}

/** Added lines, with what is new in them marked. In a template of one line that is all one sees. */
function markedAddition(added, removed) {
  const text = added.join("\n");
  if (!removed) return text;
  const before = removed.map((line) => `+${line.slice(1)}`).join("\n");
  const characters = [...text];
  const pieces = [];
  let position = 0;
  for (const { start, end } of changedRanges(before, text)) {
    pieces.push(characters.slice(position, start).join(""));
    pieces.push(h("b.new-text", characters.slice(start, end).join("")));
    position = end;
  }
  return [pieces, characters.slice(position).join("")];
}

function fixDiffText(diff) {
  const runs = diffRuns(diff);
  const blocks = runs.map(({ sign, lines }, index) => {
    if (sign === "-") return h(".diff-run.removed", lines.join("\n"));
    if (sign !== "+") return h(".diff-run", { class: sign === "@" && "note" }, lines.join("\n"));
    const removed = runs[index - 1]?.sign === "-" && runs[index - 1].lines;
    return h(".diff-run.added", markedAddition(lines, removed));
  });
  return h("pre", { tabindex: 0 }, blocks);
}

function fixDiffCard(fix, act) {
  if (!fix.edits.length) {
    return card("No edits", null, h("p.note", "The template stays as it is."));
  }
  const reasons = new Set(fix.edits.flatMap((edit) => edit.reason.split(/(?<=\.) /)));
  const accept = act && button("Accept", () => act("accept"), { class: "primary" });
  const element = card(
    "Diff",
    plural(fix.edits.length, "edit"),
    h(".controls", accept, h("span", [...reasons].join(" "))),
    fixDiffText(fix.diff),
  );
  const file = { name: () => fileName(fix.template, "patch.diff"), text: () => fix.diff };
  return withActions(element, transferButtons("the diff", file));
}

function mendedFindingsCard(title, note, findings, lastHeading, lastOf) {
  if (!findings.length) return null;
  const rows = findings.map((finding) => [
    badge(finding.severity, finding.code),
    finding.line,
    finding.message,
    lastOf(finding),
  ]);
  return card(title, note, table(["Finding", "Line", "What", lastHeading], rows));
}

function fixProofCard({ summary, unreached, engines, notes, own }) {
  const places = unreached
    .slice(0, MOST_LISTED_BRANCHES)
    .map(({ template, line, column, kind }) => {
      const source = template === "default" ? "" : ` of ${template}`;
      return `${kind} at ${line}:${column}${source}`;
    });
  if (unreached.length > places.length) places.push("and more");
  return card(
    "Proof",
    own > 0 && `with ${plural(own, "request")} of your own`,
    h("p", summary),
    places.length > 0 && h("p.note", `Never reached: ${places.join(", ")}.`),
    engines.length > 0 && h("p.note", `Also compared in ${engines.join(", and in ")}.`),
    notes.map((note) => h(".notice", note)),
  );
}

function mendedSourceRow(title, ending, text, template) {
  const file = { name: () => fileName(template, ending), text: () => text };
  return withActions(h(".controls", h("span", title)), transferButtons(title.toLowerCase(), file));
}

function mendedFilesCard({ template, sources, serving_sources: servingSources, edits }) {
  if (!edits.length) return null;
  const rows = Object.entries(sources).map(([name, text]) => {
    const label = name === "default" ? "template" : `${name} template`;
    const stem = name === "default" ? "mended" : name;
    const serving = servingSources[name];
    const servingTitle = `The ${label} without generation tags, for Rust routers`;
    return [
      mendedSourceRow(`The mended ${label}`, `${stem}.jinja`, text, template),
      serving && mendedSourceRow(servingTitle, `${stem}.serving.jinja`, serving, template),
    ];
  });
  return card("Files", null, rows);
}

/** The cards of a fix. With `act`, the host can accept it. */
export function fixView(fix, act) {
  const { fixed, left, proof } = fix;
  const counts = joinWithDots(`${fixed.length} fixed`, `${left.length} left`);
  return [
    h(
      ".facts",
      fact("Template", fix.template),
      fact("Findings", counts),
      fact("Tried on", plural(proof.conversations, "conversation")),
    ),
    fixDiffCard(fix, act),
    mendedFindingsCard("Fixed", "by the original's lines", fixed, "Mend", ({ mend }) => mend),
    mendedFindingsCard("Left", "by the new lines", left, "Why", ({ reason }) => reason),
    fixProofCard(proof),
    mendedFilesCard(fix),
  ];
}
