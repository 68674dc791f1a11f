// A check of many cases against their snapshot.

import { card, table } from "./components.js";
import { h } from "./dom.js";
import { joinWithDots, plural } from "./text.js";

const DIFF_COLOURS = { "-": "removed", "+": "added" };
const MOST_SHOWN_DIFFS = 100;
const MOST_LISTED_CASES = 1000;

function caseDiffCard({ name, diff }) {
  const lines = diff.map((line) => {
    const text = h("span.piece", { class: DIFF_COLOURS[line[0]] }, line);
    return [line[0] === "@" ? h("b", line) : text, "\n"];
  });
  return card(name, "changed", h("pre", lines));
}

/** The diff of each case that changed, and a table of all. */
export function snapshotCheckView({ snapshot, source, cases, is_updated: isUpdated }) {
  const changed = cases.filter(({ diff }) => diff.length > 0);
  const rows = cases
    .slice(0, MOST_LISTED_CASES)
    .map(({ name, status, findings }) => [
      name,
      status,
      findings.map(({ code }) => code).join(", "),
    ]);
  const note = joinWithDots(
    snapshot,
    `from a ${source}`,
    isUpdated && "updated",
    rows.length < cases.length && `the first ${plural(rows.length, "case")}`,
  );
  return [
    changed.slice(0, MOST_SHOWN_DIFFS).map(caseDiffCard),
    card("Cases", note, table(["Case", "Status", "Findings"], rows)),
  ];
}
