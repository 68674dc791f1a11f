// The results of replaying an output: under many chunkings, or through another parser.

import { card, table } from "./components.js";
import { h } from "./dom.js";
import { sum } from "./lists.js";
import { describeDeltas, messageView } from "./message.js";
import { joinWithDots, plural, showWhitespace } from "./text.js";

const ROWS_BEFORE_DIVERGENCE = 30;
const MOST_COMPARED_ROWS = 400;

function counterexampleCard(counterexample, index) {
  const { chunking, description, chunks, culprits, expected, found, raised } = counterexample;
  const chunkElements = chunks.map((text, chunkIndex) => {
    const colour = culprits.includes(chunkIndex) ? "removed" : "own";
    return h("span.token", { class: colour }, showWhitespace(text) || "∅");
  });
  const title = counterexample.is_minimal === false ? "Case" : "Minimal case";
  const outcome = raised ? h("pre", raised) : messageView(found);
  return card(
    `${title} ${index + 1}`,
    `found by: ${chunking}`,
    h("p", description),
    h(".wrap", chunkElements),
    h(
      ".grid",
      h("div", h("h4", "At one token a chunk"), messageView(expected)),
      h("div", h("h4", "Cut like this"), outcome),
    ),
  );
}

function chunkingsCard({ parser, format, runs, failures, findings, left_out: leftOut = {} }) {
  const total = plural(sum(Object.values(runs)), "chunking");
  const columns = { Runs: runs, Differed: failures };
  if (Object.keys(leftOut).length > 0) columns["Left out"] = leftOut;
  const rows = Object.keys({ ...runs, ...leftOut }).map((kind) => [
    kind,
    ...Object.values(columns).map((counts) => counts[kind] ?? 0),
  ]);
  return card(
    "Replay check",
    `${parser} · format ${format}`,
    findings.length === 0 && h(".clean", `✓ The same message under all ${total}`),
    table(["Chunking", ...Object.keys(columns)], rows),
  );
}

function spelledOutCard(message) {
  return card(
    "If the markers were spelled in ordinary tokens",
    "not part of the check: this should differ",
    messageView(message),
  );
}

/** The cards of a replay check: the chunkings that were tried, and each one that differed. */
export function replayCheckView(check) {
  return [
    chunkingsCard(check),
    check.counterexamples.map(counterexampleCard),
    check.spelled_out && spelledOutCard(check.spelled_out),
  ];
}

function deltasCard({ parser, rows, first_divergence: divergence }) {
  const firstIndex = Math.max((divergence ?? 0) - ROWS_BEFORE_DIVERGENCE, 0);
  const shownRows = rows.slice(firstIndex, firstIndex + MOST_COMPARED_ROWS);
  const tableRows = shownRows.map((row, position) => {
    const index = firstIndex + position;
    const texts = [showWhitespace(row.text), describeDeltas(row.ours), describeDeltas(row.theirs)];
    const cells = texts.map((text) =>
      h("code", { class: index === divergence && "removed" }, text),
    );
    return [index, ...cells];
  });
  const verdict = divergence === null ? "no divergence" : `first divergence at chunk ${divergence}`;
  const note = joinWithDots(verdict, `${shownRows.length} of ${plural(rows.length, "chunk")}`);
  return card("Delta by delta", note, table(["#", "Chunk", "Ours", parser], tableRows));
}

/** Our message beside another parser's, and the deltas that each sent for each chunk. */
export function parserComparisonView(comparison) {
  const { parser, ours, theirs, raised } = comparison;
  const ourCard = card("Our message", null, messageView(ours));
  const theirCard = card(`${parser}'s message`, raised, messageView(theirs));
  return [h(".grid", ourCard, theirCard), deltasCard(comparison)];
}
